//! The campaign file: what it refuses, the jobs that it stands for, and their keys.

mod regions;

use std::{collections::HashSet, fs};

use anyhow::Result;
use auditor::{
    analysis::Outputs,
    campaign::{Campaign, Job, Plan, Sample},
    import::Engine,
    numeric::Interval,
};

use crate::support::{Finished, SMALL_CAMPAIGN, Scratch, assert_contains, auditor, npy, project, refusal};

/// The small campaign, with some of its text replaced.
fn edited(scratch: &Scratch, edits: &[(&str, &str)]) -> Result<Plan> {
    let text = edits.iter().fold(SMALL_CAMPAIGN.to_owned(), |text, (from, to)| {
        assert_contains(&text, from);
        text.replace(from, to)
    });
    Plan::load(Campaign::read(&scratch.write("campaign.toml", text))?)
}

/// Each file's `# error:` lines are parts of the message that it must get.
#[test]
fn each_invalid_campaign_is_refused_with_its_cause_and_place() {
    let scratch = Scratch::new();
    let files = fs::read_dir(project("tests/fixtures/invalid")).unwrap().map(|entry| entry.unwrap().path());
    let mut faults = Vec::new();
    for path in files.filter(|path| path.extension().is_some_and(|extension| extension == "toml")) {
        let run = Finished::of(auditor().arg("run").arg(&path).arg("--output").arg(scratch.path("out")));
        let text = fs::read_to_string(&path).unwrap();
        let parts: Vec<_> = text.lines().filter_map(|line| line.strip_prefix("# error: ")).collect();
        let is_placed = run.stderr.starts_with(&format!("error: {}:", path.display()));
        if run.status != Some(2)
            || !is_placed
            || parts.is_empty()
            || !parts.iter().all(|part| run.stderr.contains(part))
        {
            faults.push(format!("expected {parts:?}, got {}", run.stderr));
        }
    }
    assert!(faults.is_empty(), "{}", faults.concat());
    assert!(!scratch.path("out/audit.sqlite").exists());
}

#[test]
fn deep_and_large_campaigns_are_refused() {
    let scratch = Scratch::new();
    let read = |text: String| refusal(Campaign::read(&scratch.write("a.toml", text)));
    assert_contains(&read(format!("a = {}", "[".repeat(500_000))), "recurs");
    assert_contains(&read("#".repeat(2 << 20)), "the limit is 1.0 MiB");
}

#[test]
fn the_shipped_campaigns_are_valid() {
    for name in ["demo", "vgg16"] {
        let campaign = Campaign::read(&project(&format!("configs/{name}.toml"))).unwrap();
        assert!(campaign.output.ends_with(format!("reports/{name}")));
    }
}

#[test]
fn a_campaign_saved_on_windows_has_the_same_jobs() {
    let scratch = Scratch::with_demo_files();
    let clean = edited(&scratch, &[]).unwrap();
    scratch.write("mes modèles/élagué 1.pth", fs::read(scratch.path("pruned.pth")).unwrap());
    let layers = fs::read_to_string(scratch.path("layers.toml")).unwrap();
    scratch.write("layers.toml", format!("\u{feff}{}", layers.replace('\n', "\r\n")));
    let edits = [
        ("\n[input]", "\u{feff}[input]"),
        ("fbgemm-avx2", "FBGEMM-AVX2"),
        ("= 1.0", "= 1\noutputs = \"Logits\""),
        ("\"pruned.pth\"", r"'mes modèles\élagué 1.pth'"),
        ("\n", "\r\n"),
    ];
    let saved = edited(&scratch, &edits).unwrap();
    assert_eq!((saved.keys(), saved.settings(1)), (clean.keys(), clean.settings(1)));
    assert_eq!(saved.campaign.output, scratch.path("campaign"));
}

#[test]
fn keys_follow_the_question_and_nothing_else() {
    let scratch = Scratch::with_demo_files();
    let keys = |edit| edited(&scratch, &[edit]).unwrap().keys();
    let base = keys(("", ""));
    assert_eq!(base.iter().collect::<HashSet<_>>().len(), 4);
    for edit in [
        ("name = \"", "name = \"new "),
        ("mean = 0.5", "mean = [0.5, 0.5, 0.5]"),
        ("= 1.0", "= 2.0\nsame_class = true\n[search]\nseconds = 1\ntolerance = 1\nmemory = '1 GB'\nstop = 'verdict'"),
    ] {
        assert_eq!(keys(edit), base, "{edit:?}");
    }
    for (edit, changed) in [
        (("fbgemm-avx2", "qnnpack"), 2),
        (("pruned.pth", "half.safetensors"), 2),
        (("0-1", "1-2"), 2),
        (("float.pth", "half.safetensors"), 4),
        (("std = 0.5", "std = 0.51"), 4),
        (("radius = 0.05", "radius = 0.06"), 4),
        (("radius = 0.05", "levels = 1"), 4),
        (("channels = [0]", "channels = [1]"), 4),
        (("size = [1, 1]", "size = [1, 2]"), 4),
        (("size = [1, 1]", "size = [1, 1]\nat = [0, 1]"), 4),
        (("= 1.0", "= 1.0\noutputs = 'probabilities'"), 4),
        (("= 1.0", "= 1.0\n[search]\nmethod = 'star'"), 4),
    ] {
        assert_eq!(keys(edit).iter().filter(|key| !base.contains(key)).count(), changed, "{edit:?}");
    }
}

#[test]
fn a_variant_overrides_the_requirement_and_is_audited_under_each_engine() {
    let own = "[\"fbgemm-avx2\", \"qnnpack\"]\nmax_discrepancy = 3\nsame_class = false\noutputs = 'probabilities'";
    let edits = [("\"fbgemm-avx2\"", own), ("= 1.0", "= 1.0\nsame_class = true\nshare = 0.9")];
    let plan = edited(&Scratch::with_demo_files(), &edits).unwrap();
    let found: Vec<_> =
        plan.variants.iter().map(|v| (&*v.label, v.engine(), v.require.max_discrepancy, v.share)).collect();
    let expected = [
        ("qat (fbgemm-avx2)", Some(Engine::FbgemmAvx2), Some(3.0), Some(0.9)),
        ("qat (qnnpack)", Some(Engine::Qnnpack), Some(3.0), Some(0.9)),
        ("pruned", None, Some(1.0), Some(0.9)),
    ];
    assert_eq!(found, expected);
    let rest =
        [1, 2].map(|variant| plan.settings(variant).require).map(|require| (require.same_class, require.outputs));
    assert_eq!(rest, [(false, Outputs::Probabilities), (true, Outputs::Logits)]);
}

#[test]
fn a_sweep_places_a_region_all_over_the_image() {
    let scratch = Scratch::with_demo_files();
    let swept =
        |sweep: &str| edited(&scratch, &[("size = [1, 1]", &format!("size = [2, 12]\nsweep = {sweep}"))]).unwrap();
    assert_eq!(swept("'all'").regions.len(), 31 * 21);
    let plan = swept("{ stride = 20 }");
    let names: Vec<_> = plan.regions.iter().map(|patch| &*patch.name).collect();
    assert_eq!(names, ["corner@0,0", "corner@0,20", "corner@20,0", "corner@20,20"]);
    assert_eq!(plan.job(11), Job { image: 1, region: 1, variant: 1 });
    assert!(plan.jobs().enumerate().all(|(number, job)| plan.number(job) == Some(number)));
    assert_eq!(plan.image(0).unwrap().region(3).axes.last().unwrap().index(), Some(21 * 32 + 31));
    let [first, again, other] = [1, 1, 2].map(|seed| swept(&format!("{{ sample = 5, seed = {seed} }}")).regions);
    assert!(first.len() == 5 && first == again && first != other);
}

#[test]
fn regions_stay_within_valid_pixels() {
    let scratch = Scratch::with_demo_files();
    scratch.write("edges.npy", npy("|u1", "(2, 3072)", &[[1; 3072], [255; 3072]].concat()));
    let source = ("\"pictures\"", "\"edges.npy\"");
    let plan = edited(&scratch, &[source]).unwrap();
    assert_eq!(
        plan.image(1).unwrap().region(0).axes[0].range,
        Interval::new(Interval::point(1.0).widen(0.05).low, 1.0)
    );
    let plan = edited(&scratch, &[source, ("radius = 0.05", "levels = 2")]).unwrap();
    let levels = [0, 1].map(|image| plan.image(image).unwrap().region(0).axes[0].levels.clone().unwrap().to_vec());
    let value = |pixel: u8| (f32::from(pixel) / 255.0 - 0.5) / 0.5;
    assert_eq!(levels, [[0, 1, 2, 3].map(value).to_vec(), [253, 254, 255].map(value).to_vec()]);
}

#[test]
fn accuracy_near_chance_stops_a_campaign_unless_it_is_expected() {
    let scratch = Scratch::with_demo_files();
    let (source, wrong_mean) =
        (("\"pictures\"", "['pictures', 'pictures', 'pictures']"), ("mean = 0.5", "mean = 127.5"));
    let plan = edited(&scratch, &[source]).unwrap();
    plan.verify().unwrap();
    let first_labels = Sample::new(&plan.dataset, 4).labels().unwrap();
    assert_eq!(first_labels.iter().collect::<HashSet<_>>().len(), 4);
    let message = refusal(edited(&scratch, &[source, wrong_mean]).unwrap().verify());
    for part in ["campaign.toml:10:1: the original", "layer list", "channel order", "With mean = 0.5 and std = 0.5"] {
        assert_contains(&message, part);
    }
    let only_original = ("[original]", "[original]\nallow_chance = true");
    assert_contains(
        &refusal(edited(&scratch, &[source, wrong_mean, only_original]).unwrap().verify()),
        "variant `qat`",
    );
    edited(&scratch, &[source, wrong_mean, ("[images]", "[images]\nallow_chance = true")]).unwrap().verify().unwrap();
}

#[test]
fn outputs_recorded_by_pytorch_agree_only_with_their_own_model() {
    let scratch = Scratch::with_demo_files();
    scratch.write("outputs.npy", fs::read(project("tests/fixtures/images/demo_float_outputs.npy")).unwrap());
    let recorded = ("[original]", "[original]\nrecorded = 'outputs.npy'");
    edited(&scratch, &[recorded]).unwrap().verify().unwrap();
    let pruned = ("float.pth", "pruned.pth");
    assert_contains(&refusal(edited(&scratch, &[recorded, pruned]).unwrap().verify()), "disagrees with its recorded");
    // Rounding the weights to 16 bits moves the outputs about as far as running in 16 bits does.
    let half = ("float.pth", "half.safetensors");
    edited(&scratch, &[recorded, half]).unwrap().verify().unwrap();
    let widened = ("[original]", "[original]\nengine = 'float32'");
    assert_contains(&refusal(edited(&scratch, &[recorded, half, widened]).unwrap().verify()), "disagrees with its");
    let lenient = ("[original]", "[original]\nrecorded_tolerance = 0.1");
    edited(&scratch, &[recorded, half, widened, lenient]).unwrap().verify().unwrap();
}
