//! The store: what goes in comes out, in this version and in every later one.

use std::{fs, path::Path};

use auditor::{
    analysis::{Agreement, Checkpoint, LayerSets, Obstacle, Outcome, Requirement, Stop, Stopped, Verdict, Witness},
    campaign::Key,
    numeric::Interval,
    store::{Effort, Entry, ImageEntry, JobEntry, Listing, Reader, Sharing, VariantEntry, Writer},
};

use crate::{
    audit::{Audit, block_on, sql},
    support::{Scratch, assert_contains, project},
};

const FORMAT_1: &str = "tests/fixtures/database/format-1.sqlite";

const EFFORT: Effort = Effort {
    seconds: 60.0,
    tolerance: 1e-3,
    memory: 4 << 30,
    stop: Stop::Verdict,
    max_discrepancy: Some(1.0),
    same_class: true,
};

fn outcome(witnessed: f64, proved: f64, agreement: Agreement) -> Outcome {
    Outcome {
        original: vec![0.1 + 0.2, 1e300],
        variant: vec![5e-324, -7.0],
        variant_range: vec![Interval::new(-1.0, 1.0), Interval::ALL],
        proved: vec![Interval::new(-0.1 / 3.0, 0.125), Interval::new(-proved, proved)],
        witnessed: vec![Interval::point(0.1), Interval::new(0.0, witnessed)],
        witness: Witness { indices: vec![0, 3071], values: vec![-0.93, witnessed as f32], ..Witness::default() },
        witnessed_discrepancy: witnessed,
        agreement,
        allowance: 0.0,
        curve: None,
        sampled: None,
        unchecked_bound: Some(2.5),
        stopped: Stopped::Time,
        obstacle: Some(Obstacle::Cells { log10_count: 10.5 }),
        sets: 41,
        layers: vec![LayerSets { layer: "variant relu".into(), unstable: 1, alive: 2, split: 3, dropped: 4 }],
        seconds: 0.02,
    }
}

/// One entry for each image but the last, under three requirements.
fn sample() -> (Listing, Vec<(Key, Entry)>) {
    let refuted = Agreement::Refuted {
        witness: Witness { indices: vec![1], values: vec![0.5], ..Witness::default() },
        original: 1,
        variant: 0,
    };
    let ended = |outcome| Entry { finished: true, ..Entry::unfinished(outcome, EFFORT) };
    let unbounded = outcome(0.5, f64::INFINITY, Agreement::Unknown);
    let entries = [
        ended(outcome(0.5, 1.0, Agreement::Proved)),
        ended(outcome(0.5, 0.75, Agreement::Unknown)),
        ended(outcome(0.5, 0.75, refuted)),
        ended(outcome(1.0, 1.5, Agreement::Proved)),
        ended(outcome(1.25, 1.5, Agreement::Proved)),
        Entry { checkpoint: Some(Checkpoint(vec![1, 2, 3])), ..Entry::unfinished(unbounded, EFFORT) },
        Entry::failed("the solver failed".into(), EFFORT),
    ];
    let variant = |name: &str, max_discrepancy, same_class| VariantEntry {
        name: name.into(),
        label: name.into(),
        engine: Some("qnnpack".into()),
        file: "model.pth".into(),
        require: Requirement { max_discrepancy, same_class, ..Requirement::default() },
        share: Some(0.5),
    };
    let key = |image: usize| Key([image as u8; 32]);
    let jobs = |image| (0..3).map(move |variant| JobEntry { image, region: 0, variant, key: key(image) });
    let listing = Listing {
        original_file: "float.pth".into(),
        variants: vec![variant("'; --", Some(1.0), false), variant("b", Some(1.0), true), variant("c", None, false)],
        regions: vec!["corner".into()],
        images: (0..=entries.len()).map(|image| ImageEntry { number: 10 * image, label: Some(image % 2) }).collect(),
        classes: vec!["cat".into(), "dog".into()],
        jobs: (0..=entries.len()).flat_map(jobs).collect(),
    };
    (listing, (0..).map(key).zip(entries).collect())
}

async fn write_sample(path: &Path) -> Writer {
    let (listing, entries) = sample();
    let mut writer = Writer::open(path, Sharing::WithReaders).await.unwrap();
    writer.list(&listing).await.unwrap();
    writer.commit(entries).await.unwrap();
    writer
}

fn save_sample(path: &Path) {
    block_on(async { write_sample(path).await.close().await.unwrap() });
}

async fn assert_holds_sample(path: &Path) {
    let (listing, entries) = sample();
    let mut reader = Reader::open(path, None).await.unwrap();
    let snapshot = reader.snapshot().await.unwrap();
    assert_eq!(*snapshot.listing, listing);
    let mut writer = Writer::open(path, Sharing::WithReaders).await.unwrap();
    for (image, (key, entry)) in entries.into_iter().enumerate() {
        assert_eq!(snapshot.records[3 * image], Some(entry.record()));
        assert_eq!(reader.outcome(3 * image).await.unwrap(), entry.outcome);
        assert_eq!(writer.checkpoint(&key).await.unwrap(), entry.checkpoint);
    }
}

#[test]
fn every_value_comes_back_exactly() {
    let scratch = Scratch::new();
    save_sample(&scratch.path("audit.sqlite"));
    block_on(assert_holds_sample(&scratch.path("audit.sqlite")));
}

#[test]
fn a_database_of_the_first_format_opens_whole() {
    let scratch = Scratch::new();
    block_on(assert_holds_sample(&scratch.write("audit.sqlite", fs::read(project(FORMAT_1)).unwrap())));
}

#[test]
#[ignore = "writes the fixture, which must never change once its format is released"]
fn write_the_fixture() {
    let scratch = Scratch::new();
    save_sample(&scratch.path("audit.sqlite"));
    fs::copy(scratch.path("audit.sqlite"), project(FORMAT_1)).unwrap();
}

#[test]
fn outcomes_records_and_sql_give_the_same_verdicts() {
    let scratch = Scratch::new();
    let (path, (listing, entries)) = (scratch.path("audit.sqlite"), sample());
    save_sample(&path);
    let words: Vec<(String,)> = sql(&path, "SELECT verdict FROM jobs ORDER BY job");
    for (job, (word,)) in words.iter().enumerate().take(3 * entries.len()) {
        let (entry, require) = (&entries[job / 3].1, listing.requirement(job));
        let verdict = entry.outcome.as_ref().map_or(Verdict::Error, |outcome| outcome.verdict(require));
        assert_eq!(entry.record().verdict(require), verdict);
        assert_eq!(serde_json::to_value(verdict).unwrap(), **word, "job {job}");
    }
    let counts = sql::<(i64, i64, i64, i64, i64)>(
        &path,
        "SELECT pass, fail, undecided, error, pending FROM variant_summary ORDER BY variant",
    );
    assert_eq!(counts, [(3, 1, 2, 1, 1), (1, 2, 3, 1, 1), (5, 0, 1, 1, 1)]);
    assert_eq!(sql::<(i64,)>(&path, "SELECT image FROM failures"), [(40,), (40,), (20,)]);
    assert_eq!(sql::<(i64,)>(&path, "SELECT count(*) FROM open_jobs"), [(12,)]);
    let ranges = sql::<(String, f64, f64, f64)>(
        &path,
        "SELECT class_name, proved_low, witnessed_high, proved_high FROM class_ranges WHERE job = 15 AND class = 1",
    );
    assert_eq!(ranges, [("dog".to_owned(), f64::NEG_INFINITY, 0.5, f64::INFINITY)]);
}

#[test]
fn a_stored_range_never_loosens_and_a_reader_sees_each_change_once() {
    let scratch = Scratch::new();
    let (path, key) = (scratch.path("audit.sqlite"), Key([0; 32]));
    block_on(async {
        let mut writer = write_sample(&path).await;
        let mut reader = Reader::open(&path, None).await.unwrap();
        reader.snapshot().await.unwrap();
        let looser = Entry::unfinished(outcome(0.75, 9.0, Agreement::Unknown), EFFORT);
        for entry in [looser, Entry::failed("a panic".into(), EFFORT)] {
            let record = writer.commit(vec![(key, entry.clone())]).await.unwrap().remove(0).1;
            let summary = record.summary.unwrap();
            assert_eq!((summary.witnessed, summary.proved, summary.same_class), (0.75, 1.0, Some(true)));
            assert_eq!(record.error, entry.error);
            assert_eq!(reader.changes().await.unwrap(), [0, 1, 2].map(|job| (job, record.clone())));
            assert_eq!(reader.changes().await.unwrap(), []);
        }
    });
}

#[test]
fn a_newer_or_foreign_database_is_refused_untouched() {
    let audit = Audit::small();
    let changes = [
        ("PRAGMA user_version = 999", "newer version"),
        ("INSERT INTO _sqlx_migrations VALUES (999, 'later', 0, 1, x'00', 0)", "newer version"),
        ("PRAGMA application_id = 7", "another program"),
    ];
    for (change, cause) in changes {
        let path = audit.scratch.write("out/audit.sqlite", fs::read(project(FORMAT_1)).unwrap());
        sql::<()>(&path, change);
        let before = fs::read(&path).unwrap();
        let commands = [
            "run campaign.toml --output out",
            "report campaign.toml --output out --format json",
            "merge out --output new",
        ];
        for command in commands {
            assert_contains(&audit.scratch.run(command.split(' ')).expect_status(2).stderr, cause);
        }
        assert!(fs::read(&path).unwrap() == before);
    }
}
