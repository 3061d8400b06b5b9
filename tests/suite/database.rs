//! The store: what goes in comes out, in this version and in every later one.

use std::{fs, path::Path};

use auditor::{
    analysis::{
        Agreement, Checkpoint, FactorCurve, LayerSets, Obstacle, Outcome, Requirement, Sampled, Segment, Stop, Stopped,
        Verdict, Witness,
    },
    campaign::Key,
    numeric::Interval,
    store::{Effort, Entry, ImageEntry, JobEntry, Listing, Reader, Sharing, VariantEntry, Writer},
};

use crate::{
    audit::{Audit, block_on, sql},
    support::{Scratch, assert_contains, project},
};

const FORMAT_1: &str = "tests/fixtures/database/format-1.sqlite";
/// What version 0.1.0 wrote for [`Audit::small`], whose four jobs it passed.
const FORMAT_1_RUN: &str = "tests/fixtures/database/format-1-run.sqlite";
const FORMAT_2: &str = "tests/fixtures/database/format-2.sqlite";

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
        witness_error: 0.0,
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

type Sample = (Listing, Vec<(Key, Entry)>);

/// What the fixture of format 1 holds: one entry for each image but the last, under three requirements.
fn first_sample() -> Sample {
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

/// The same jobs, with a value for all that format 2 adds.
fn sample() -> Sample {
    let (mut listing, mut entries) = first_sample();
    listing.variants[1].require.margin = 2.0;
    let segment = |low, high, proved| Segment {
        factors: Interval::new(low, high),
        witnessed: 0.5,
        proved,
        same_class: Some(true),
    };
    let segments = vec![segment(0.5, 0.75, f64::INFINITY), segment(0.75, 1.25, 0.75), segment(1.25, 1.5, 1.5)];
    for (image, (_, entry)) in entries.iter_mut().enumerate() {
        let Some(outcome) = &mut entry.outcome else { continue };
        outcome.allowance = [0.0, 0.125, -0.0, 1e-9, f64::INFINITY, 0.0][image];
        outcome.witness_error = [0.0, 0.0, 0.0, f64::INFINITY, 0.125, 0.0][image];
        outcome.witness.coordinates = vec![1.07];
        if let Agreement::Refuted { witness, .. } = &mut outcome.agreement {
            witness.coordinates = vec![0.93];
        }
        if image == 3 {
            outcome.curve = Some(FactorCurve { anchor: 1.0, segments: segments.clone() });
            outcome.sampled = Some(Sampled { require: listing.variants[1].require, draws: 200, broken: 3 });
        }
    }
    (listing, entries)
}

async fn write_sample(path: &Path, (listing, entries): Sample) -> Writer {
    let mut writer = Writer::open(path, Sharing::WithReaders).await.unwrap();
    writer.list(&listing).await.unwrap();
    writer.commit(entries).await.unwrap();
    writer
}

fn save_sample(path: &Path, sample: Sample) {
    block_on(async { write_sample(path, sample).await.close().await.unwrap() });
}

async fn assert_holds(path: &Path, (listing, entries): Sample) {
    let mut reader = Reader::open(path, None).await.unwrap();
    let snapshot = reader.snapshot().await.unwrap();
    assert_eq!(*snapshot.listing, listing);
    let mut writer = Writer::open(path, Sharing::WithReaders).await.unwrap();
    for (image, (key, entry)) in entries.into_iter().enumerate() {
        for job in 3 * image..3 * image + 3 {
            assert_eq!(snapshot.records[job], Some(entry.synopsis().record(listing.requirement(job))));
        }
        assert_eq!(reader.outcome(3 * image).await.unwrap(), entry.outcome);
        assert_eq!(writer.checkpoint(&key).await.unwrap(), entry.checkpoint);
    }
}

#[test]
fn every_value_comes_back_exactly() {
    let scratch = Scratch::new();
    save_sample(&scratch.path("audit.sqlite"), sample());
    // This copy becomes the fixture of a new format.
    fs::copy(scratch.path("audit.sqlite"), Path::new(env!("CARGO_TARGET_TMPDIR")).join("sample.sqlite")).unwrap();
    block_on(assert_holds(&scratch.path("audit.sqlite"), sample()));
}

#[test]
fn a_database_of_the_second_format_opens_whole() {
    let scratch = Scratch::new();
    block_on(assert_holds(&scratch.write("audit.sqlite", fs::read(project(FORMAT_2)).unwrap()), sample()));
}

#[test]
fn a_database_of_the_first_format_opens_whole() {
    let (scratch, (listing, mut entries)) = (Scratch::new(), first_sample());
    for (_, entry) in &mut entries {
        entry.outdated = true;
        entry.outcome.iter_mut().for_each(|outcome| outcome.allowance = f64::INFINITY);
    }
    let path = scratch.write("audit.sqlite", fs::read(project(FORMAT_1)).unwrap());
    block_on(assert_holds(&path, (listing, entries)));
    let verdicts = sql::<(String, i64)>(&path, "SELECT verdict, count(*) FROM jobs GROUP BY verdict");
    assert_eq!(verdicts, [("error".into(), 3), ("pending".into(), 3), ("undecided".into(), 18)]);
}

#[test]
fn each_command_keeps_the_results_of_the_first_format_and_passes_none() {
    for command in ["report", "report --format json", "report --format junit", "watch", "show", "merge", "run"] {
        let audit = Audit::small();
        let path = audit.scratch.write("out/audit.sqlite", fs::read(project(FORMAT_1_RUN)).unwrap());
        assert_eq!(audit.count("out", "SELECT sum(pass) FROM variant_summary"), 4);
        const STORED: &str = "SELECT key, ranges, details FROM results WHERE revision <= 4 ORDER BY key";
        let before = sql::<(Vec<u8>, String, Vec<u8>)>(&path, STORED);
        let (rest, output) = match command {
            "merge" => ("out --output merged", "merged"),
            _ => ("campaign.toml --output out", "out"),
        };
        let finished = audit.scratch.run(command.split(' ').chain(rest.split(' ')));
        let finished = finished.expect_status(if command == "show" { 2 } else { 0 });
        assert_contains(&format!("{}{}", finished.stdout, finished.stderr), "Results of an earlier auditor: 4.");
        assert_eq!(sql::<(Vec<u8>, String, Vec<u8>)>(&audit.scratch.path(output).join("audit.sqlite"), STORED), before);
        let passes = audit.count(output, "SELECT sum(pass) FROM variant_summary");
        if command == "run" {
            assert_contains(&finished.stdout, "ran 4 jobs");
            assert_eq!((passes, audit.count(output, "SELECT count(*) FROM results")), (4, 8));
            audit.scratch.write("before/audit.sqlite", fs::read(project(FORMAT_1_RUN)).unwrap());
            let against = audit.scratch.run("report campaign.toml --output out --against before".split(' '));
            assert_contains(&against.expect_status(0).stdout, "undecided → pass; jobs: 0 worse, 0 better, 2 the same");
        } else {
            assert!(passes == 0 && audit.jobs(output).is_empty(), "{command}");
        }
    }
}

/// Every mixture of the evidence that a verdict rests on, with sums that only just miss the threshold.
fn evidence_sample() -> Sample {
    let (mut listing, _) = sample();
    let class_alone = Requirement { same_class: true, ..Requirement::default() };
    listing.variants.push(VariantEntry { require: class_alone, ..listing.variants[0].clone() });
    let refuted = Agreement::Refuted { witness: Witness::default(), original: 1, variant: 0 };
    let mut entries = Vec::new();
    for (witnessed, proved) in [(0.5, 0.75), (0.5, 1.0), (1.0, 1.5), (1.25, 1.5), (0.5, f64::INFINITY)] {
        for agreement in [Agreement::Unknown, Agreement::Proved, refuted.clone()] {
            for allowance in [0.0, 1e-30, 0.25, f64::INFINITY] {
                for witness_error in [0.0, 0.25f64.next_down(), f64::INFINITY] {
                    for stopped in [Stopped::Tolerance, Stopped::Time] {
                        let outcome = outcome(witnessed, proved, agreement.clone());
                        entries
                            .push(Entry::unfinished(Outcome { allowance, witness_error, stopped, ..outcome }, EFFORT));
                    }
                }
            }
        }
    }
    let key = |image: usize| Key([(image as u16).to_le_bytes(); 16].as_flattened().try_into().unwrap());
    let jobs = |image| (0..4).map(move |variant| JobEntry { image, region: 0, variant, key: key(image) });
    listing.images = (0..entries.len()).map(|number| ImageEntry { number, label: None }).collect();
    listing.jobs = (0..entries.len()).flat_map(jobs).collect();
    (listing, (0..).map(key).zip(entries).collect())
}

#[test]
fn outcomes_records_and_sql_give_the_same_verdicts() {
    let scratch = Scratch::new();
    let (path, (listing, entries)) = (scratch.path("audit.sqlite"), evidence_sample());
    save_sample(&path, evidence_sample());
    let snapshot = block_on(async { Reader::open(&path, None).await?.snapshot().await }).unwrap();
    let words: Vec<(String,)> = sql(&path, "SELECT verdict FROM jobs ORDER BY job");
    assert_eq!(words.len(), 4 * entries.len());
    for (job, (word,)) in words.iter().enumerate() {
        let verdict = entries[job / 4].1.outcome.as_ref().unwrap().verdict(listing.requirement(job));
        assert_eq!(snapshot.verdict(job), Some(verdict));
        assert_eq!(serde_json::to_value(verdict).unwrap(), **word, "job {job}");
    }
    assert!(
        [Verdict::Pass, Verdict::Fail]
            .iter()
            .all(|&verdict| (0..words.len()).any(|job| snapshot.verdict(job) == Some(verdict)))
    );
}

#[test]
fn the_views_show_what_is_stored() {
    let scratch = Scratch::new();
    let path = scratch.path("audit.sqlite");
    save_sample(&path, sample());
    let counts = sql::<(i64, i64, i64, i64, i64)>(
        &path,
        "SELECT pass, fail, undecided, error, pending FROM variant_summary ORDER BY variant",
    );
    assert_eq!(counts, [(3, 1, 2, 1, 1), (1, 2, 3, 1, 1), (0, 0, 6, 1, 1)]);
    assert_eq!(sql::<(i64,)>(&path, "SELECT image FROM failures"), [(40,), (40,), (20,)]);
    assert_eq!(sql::<(i64,)>(&path, "SELECT count(*) FROM open_jobs"), [(17,)]);
    let ranges = sql::<(String, f64, f64, f64)>(
        &path,
        "SELECT class_name, proved_low, witnessed_high, proved_high FROM class_ranges WHERE job = 15 AND class = 1",
    );
    assert_eq!(ranges, [("dog".to_owned(), f64::NEG_INFINITY, 0.5, f64::INFINITY)]);
    let factors = sql::<(f64, f64, f64, Option<i64>)>(
        &path,
        "SELECT allowance, holds_low, holds_high, sampled_broken FROM jobs WHERE image = 30 ORDER BY job",
    );
    assert_eq!(factors, [None, Some(3), None].map(|broken| (1e-9, 0.75, 1.25, broken)));
}

#[test]
fn no_flipped_bit_of_a_row_changes_what_is_served() {
    let scratch = Scratch::new();
    let (path, (listing, mut entries)) = (scratch.path("audit.sqlite"), sample());
    entries = vec![entries.remove(3)];
    save_sample(&path, (listing.clone(), entries.clone()));
    let (sound, (key, entry)) = (fs::read(&path).unwrap(), &entries[0]);
    // The row lies alone at the end of its page, from its key on.
    let is_row =
        |at: &usize| sound[*at..].starts_with(&key.0) && sound[*at..][..80].windows(7).any(|word| word == b"verdict");
    let start = (0..sound.len() - 80).find(is_row).unwrap();
    let row = start..start.next_multiple_of(8192);
    assert!(row.len() > 300);
    block_on(async {
        for place in row {
            let mut flipped = sound.clone();
            flipped[place] ^= 1 << (place % 8);
            fs::write(&path, flipped).unwrap();
            let mut reader = Reader::open(&path, Some(listing.clone().into())).await.unwrap();
            let snapshot = reader.snapshot().await.unwrap();
            assert!(snapshot.records[9].is_none() && snapshot.notices()[0].starts_with("Damaged"), "byte {place}");
            // Only the key has a second copy, in the index.
            assert!(reader.outcome(9).await.unwrap().is_none_or(|outcome| Some(outcome) == entry.outcome));
            reader.close().await.unwrap();
        }
    });
}

#[test]
fn a_damaged_result_is_named_kept_out_of_a_merge_and_audited_anew() {
    const DAMAGE: [&str; 3] = [
        "UPDATE results SET proved = proved / 2 WHERE key = (SELECT key FROM job_keys WHERE id = 1)",
        "UPDATE results SET details = x'00' WHERE key = (SELECT key FROM job_keys WHERE id = 1)",
        "UPDATE results SET stopped = 'what' WHERE key = (SELECT key FROM job_keys WHERE id = 1)",
    ];
    const NAMED: &str = "Damaged results, which are left out: 1 (pruned, image 0, corner).";
    let audit = Audit::small();
    audit.jobs_run(0);
    let sound = audit.results("out");
    for (round, damage) in DAMAGE.into_iter().enumerate() {
        sql::<()>(&audit.scratch.path("out/audit.sqlite"), damage);
        assert_contains(
            &audit.scratch.run("report campaign.toml --output out".split(' ')).expect_status(0).stdout,
            NAMED,
        );
        assert_eq!(audit.jobs("out").len(), 3);
        let merged =
            audit.scratch.run(["merge", "out", "--output", &format!("merged-{round}")]).expect_status(0).stdout;
        assert!(merged.contains(NAMED) && merged.contains("Results added: 3"), "{merged}");
        let rerun = audit.run("out", &[]).expect_status(0).stdout;
        assert!(rerun.contains(NAMED) && rerun.contains("ran 1 job "), "{rerun}");
        assert_eq!(audit.results("out"), sound);
    }
}

#[test]
fn a_broken_file_gets_the_same_advice_from_run_and_report() {
    let (audit, mut bytes) = (Audit::small(), fs::read(project(FORMAT_2)).unwrap());
    let schema = bytes.windows(20).position(|words| words == b"CREATE TABLE results").unwrap();
    bytes[schema + 8] ^= 1;
    audit.scratch.write("out/audit.sqlite", bytes);
    for command in ["run", "report"] {
        let refusal = audit.scratch.run([command, "campaign.toml", "--output", "out"]).expect_status(2);
        assert_contains(&refusal.stderr, "move it away and run again");
    }
}

#[test]
fn a_damaged_checkpoint_is_not_resumed() {
    let scratch = Scratch::new();
    let path = scratch.path("audit.sqlite");
    save_sample(&path, sample());
    sql::<()>(&path, "UPDATE checkpoints SET open_sets = x'010202'");
    let checkpoint = block_on(async { Writer::open(&path, Sharing::Private).await?.checkpoint(&Key([5; 32])).await });
    assert_eq!(checkpoint.unwrap(), None);
}

#[test]
fn a_stored_range_never_loosens_and_a_reader_sees_each_change_once() {
    let scratch = Scratch::new();
    let (path, key) = (scratch.path("audit.sqlite"), Key([0; 32]));
    block_on(async {
        let mut writer = write_sample(&path, sample()).await;
        let mut reader = Reader::open(&path, None).await.unwrap();
        reader.snapshot().await.unwrap();
        let looser = Entry::unfinished(outcome(0.75, 9.0, Agreement::Unknown), EFFORT);
        for entry in [looser, Entry::failed("a panic".into(), EFFORT)] {
            let record =
                writer.commit(vec![(key, entry.clone())]).await.unwrap().remove(0).1.record(&Requirement::default());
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
