//! `report` and `show`, through the real binary.

use std::fs;

use auditor::{
    campaign::{Campaign, Plan},
    dataset::Array,
    eval::Trace,
};
use serde_json::{Value, json};

use crate::support::{SMALL_CAMPAIGN, Scratch, assert_contains, float_bytes, npy};

struct Audit(Scratch);

impl Audit {
    fn run(campaign: &str) -> Self {
        Self::run_in(Scratch::with_demo_files(), campaign)
    }

    fn run_in(scratch: Scratch, campaign: &str) -> Self {
        scratch.write("audit.toml", campaign);
        let finished = scratch.run(["run", "audit.toml"]);
        assert_ne!(finished.status, Some(2), "{finished:?}");
        Self(scratch)
    }

    /// The standard output of a command that succeeds.
    #[track_caller]
    fn print(&self, words: &str) -> String {
        self.0.run(words.split(' ').chain(["audit.toml"])).expect_status(0).stdout
    }

    fn json(&self, words: &str) -> Value {
        serde_json::from_str(&self.print(words)).unwrap()
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.0.path("audit").join(file)).unwrap()
    }

    #[track_caller]
    fn markdown(&self) -> String {
        self.print("report");
        self.read("report.md")
    }

    fn files(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.0.path("audit").join(folder)).unwrap();
        entries.map(|entry| format!("{folder}/{}", entry.unwrap().file_name().display())).collect()
    }

    fn floats(&self, file: &str) -> Vec<f32> {
        Array::read(&self.0.path("audit").join(file)).unwrap().into_floats().unwrap()
    }
}

/// The small campaign, in which every job fails.
fn strict() -> String {
    SMALL_CAMPAIGN.replace("= 1.0", "= 0.001")
}

#[test]
fn the_smallest_variant_that_passes_comes_first_and_every_link_leads_to_a_file() {
    let audit = Audit::run(&SMALL_CAMPAIGN.replace("= 1.0", "= 100.0"));
    let page = audit.markdown();
    assert_contains(&page, "Of the 2 variants that pass, qat is the smallest");
    for part in ["bit for bit as fbgemm-avx2", "real arithmetic", "100% (2 of 2) | 34.2% to 100%", "Clamps"] {
        assert_contains(&page, part);
    }
    assert_contains(&page, audit.json("report --format json")["original"]["sha256"].as_str().unwrap());
    let mut links: Vec<_> = page.split("](").skip(1).map(|rest| rest.split(')').next().unwrap()).collect();
    let mut files = [audit.files("report-figures"), audit.files("report-witnesses")].concat();
    links.sort();
    files.sort();
    assert_eq!(links, files);
}

#[test]
fn an_unfinished_campaign_says_so_and_passes_nothing() {
    let campaign = SMALL_CAMPAIGN.replace("= 1.0", "= 100.0");
    let audit = Audit::run(&campaign);
    audit.0.write("audit.toml", campaign.replace("0-1", "0-4"));
    let page = audit.markdown();
    assert_contains(&page, "No variant is proved to pass yet");
    assert_contains(&page, "6 of 10 jobs still to run");
    assert_contains(&audit.print("report --format junit"), r#"tests="12" failures="2" errors="0" skipped="6""#);

    audit.0.write("audit.toml", campaign.replace("0.05", "0.06"));
    assert_contains(&audit.markdown(), "Results that no longer apply: 4");
    assert!(audit.files("report-figures").is_empty() && audit.files("report-witnesses").is_empty());
}

#[test]
fn a_report_that_fails_leaves_the_last_one_whole() {
    let audit = Audit::run(SMALL_CAMPAIGN);
    audit.markdown();
    audit.0.write("audit/report-figures/notes.txt", "mine");
    let state = || {
        let mut files = [audit.files("."), audit.files("report-figures"), audit.files("report-witnesses")].concat();
        files.sort();
        files.into_iter().map(|file| (fs::read(audit.0.path("audit").join(&file)).ok(), file)).collect::<Vec<_>>()
    };
    // One of the new files cannot be put in its place.
    let blocked = audit.0.path("audit/report-witnesses/2-sparse.csv");
    fs::create_dir(&blocked).unwrap();
    audit.0.write("audit.toml", SMALL_CAMPAIGN.replace("\"pruned\"", "\"sparse\""));
    let before = state();
    assert_contains(&audit.0.run(["report", "audit.toml"]).expect_status(2).stderr, "2-sparse.csv");
    assert!(state() == before);

    fs::remove_dir(blocked).unwrap();
    assert_contains(&audit.markdown(), "## sparse");
    assert!(state().iter().all(|(_, file)| !file.contains("pruned") && !file.contains("draft")));
    assert_eq!(audit.read("report-figures/notes.txt"), "mine");
}

#[test]
fn the_allowance_stands_beside_the_bound_in_every_output() {
    let audit = Audit::run(&SMALL_CAMPAIGN.replace("= 1.0", "= 100.0"));
    let job = audit.json("show --json");
    let allowance = job["allowance"].as_f64().unwrap();
    let worded = format!("measured allowance {}", auditor::text::at_most(allowance));
    for output in [audit.print("show"), audit.print("report --format junit"), audit.markdown()] {
        assert_contains(&output, &worded);
    }
    assert_contains(&audit.print("run"), "measured allowance");
    assert_contains(&audit.print("report --format csv"), &format!(",{},0.0,{},", job["allowance"], job["on_image"]));
    assert_contains(&audit.read("report-figures/1-qat.classes.svg"), "measured allowance");
}

#[test]
fn a_share_tolerates_failures_in_every_format() {
    let audit = Audit::run(&strict());
    let discrepancy =
        |image| audit.json(&format!("show --json --variant qat --image {image}"))["discrepancy"]["proved"].as_f64();
    let between = f64::midpoint(discrepancy(0).unwrap(), discrepancy(1).unwrap());
    let campaign = strict().replace("0.001", &format!("{between}\nshare = 0.5"));
    audit.0.write("audit.toml", campaign.replace("\"pruned.pth\"", "\"pruned.pth\"\nmax_discrepancy = 100"));
    audit.0.run(["run", "audit.toml"]).expect_status(0);
    assert_contains(&audit.markdown(), "| 1 pass, 1 fail |");
    assert_eq!(audit.json("report --format json")["variants"][0]["verdict"], "pass");
    assert_contains(&audit.print("report --format junit"), r#"tests="6" failures="0" errors="0" skipped="1""#);
}

#[test]
fn an_undecided_job_names_the_setting_to_change() {
    let audit = Audit::run(&format!(
        "{}[search]\nmethod = \"interval\"",
        SMALL_CAMPAIGN.replace("= 1.0", "= 20.0").replace("0.05", "2.0").replace("[1, 1]", "[4, 4]")
    ));
    for output in [audit.markdown(), audit.print("report --format csv"), audit.print("show")] {
        assert_contains(&output, "the method makes one pass");
        assert_contains(&output, "set `method = ");
    }
}

#[test]
fn exported_witnesses_replay() {
    let audit = Audit::run(&strict().replace("radius = 0.05", "levels = 3"));
    audit.markdown();
    let plan = Plan::load(Campaign::read(&audit.0.path("audit.toml")).unwrap()).unwrap();
    let [inputs, targets] =
        ["inputs", "targets"].map(|part| audit.floats(&format!("report-witnesses/1-qat.{part}.npy")));
    let index = audit.read("report-witnesses/1-qat.csv");
    assert_eq!((inputs.len(), targets.len(), index.lines().count()), (2 * 3072, 2 * 10, 3));
    for ((input, target), line) in inputs.chunks(3072).zip(targets.chunks(10)).zip(index.lines().skip(1)) {
        let cells: Vec<_> = line.split(',').collect();
        let trace = Trace::new(&plan.variants[0].model.graph, input);
        let gaps = trace.output().iter().zip(target).map(|(output, &target)| (output - f64::from(target)).abs());
        assert!((gaps.fold(0.0, f64::max) - cells[7].parse::<f64>().unwrap()).abs() < 1e-5, "{line}");

        let place = cells[0].parse::<usize>().unwrap() + 1;
        let picture = audit.0.path(&format!("audit/report-witnesses/1-qat.{place}.image-{}.corner.png", cells[1]));
        let read_back = auditor::dataset::Source::at(picture).load().unwrap();
        assert_eq!(read_back.input(0, plan.campaign.input.as_ref().unwrap()).unwrap(), input);
    }
    audit.print("report --witnesses 0");
    assert!(audit.files("report-witnesses").is_empty());
}

/// The pruned model under brightness and a stuck pixel, with a threshold that image 0 meets only in part.
fn lit() -> String {
    let regions = "name = \"light\"\nbrightness = [0.7, 1.3]\n[[region]]\nname = \"sensor\"\nstuck = true\n[require]";
    let (start, end) = (SMALL_CAMPAIGN.find("name = \"corner").unwrap(), SMALL_CAMPAIGN.find("\nmax_disc").unwrap());
    let campaign = [&SMALL_CAMPAIGN[..start], regions, &SMALL_CAMPAIGN[end..]].concat();
    campaign
        .replace("name = \"qat\"\nfile = \"qat.pth\"\nengine = \"fbgemm-avx2\"\n\n[[variant]]", "")
        .replace("0-1", "0")
        .replace("= 1.0", "= 0.86")
}

#[test]
fn a_factor_is_reported_with_its_witness_and_the_range_that_holds() {
    let audit = Audit::run(&lit());
    let job = audit.json("show --json --region light");
    let factor = job["witness"]["factors"]["brightness"].as_f64().unwrap();
    let [low, high]: [f64; 2] = serde_json::from_value(job["holds"].clone()).unwrap();
    assert!(job["verdict"] == "fail" && low < 1.0 && 1.0 < high && !(low..=high).contains(&factor), "{low} {high}");

    let plan = Plan::load(Campaign::read(&audit.0.path("audit.toml")).unwrap()).unwrap();
    let image = plan.image(0).unwrap();
    let (mut input, listed) = (image.input.clone(), |key: &str| job["witness"][key].as_array().unwrap().iter());
    for (index, value) in listed("indices").zip(listed("values")) {
        input[index.as_u64().unwrap() as usize] = value.as_f64().unwrap() as f32;
    }
    for (&value, &pixel) in input.iter().zip(image.bytes.as_ref().unwrap()) {
        assert!((f64::from(value) - (2.0 * (factor * f64::from(pixel) / 255.0).min(1.0) - 1.0)).abs() < 1e-6);
    }

    let page = audit.markdown();
    assert!(audit.floats("report-witnesses/1-pruned.inputs.npy").chunks(3072).any(|row| row == input));
    for part in ["| light | ❌\u{a0}0%, ", "| 0.925–1.075 |", "| pruned | 100% | ", "The witness: brightness "] {
        assert_contains(&page, part);
    }
    let files = audit.files("report-figures").join(" ");
    for file in ["1-light.curve.svg", "1-light.witness.png", "2-sensor.witness.png", "widening-1-light.svg"] {
        assert!(files.contains(file) && page.contains(file), "{file}");
    }
    assert!(audit.json("show --json --region sensor").get("holds").is_none());

    for (limit, holds) in [("= 100", json!([0.7, 1.3])), ("= 0.01", Value::Null)] {
        audit.0.write("audit.toml", lit().replace("= 0.86", limit));
        assert_eq!(audit.json("show --json --region light").get("holds"), Some(&holds));
    }
}

#[test]
fn samples_are_labelled_and_shown_only_under_their_own_requirement() {
    let campaign = SMALL_CAMPAIGN.replace("= 1.0", "= 20.0").replace("0.05", "2.0").replace("[1, 1]", "[4, 4]");
    let campaign = campaign + "[search]\nmethod = \"interval\"";
    let audit = Audit::run(&campaign);
    let sampled = audit.json("show --json")["sampled"].clone();
    let [draws, bound] = ["draws", "upper_bound"].map(|key| sampled[key].as_f64().unwrap());
    assert!(sampled["broken"] == 0 && ((1.0 - bound).powf(draws) - 0.05).abs() < 1e-9, "{sampled}");
    for output in [audit.markdown(), audit.print("show")] {
        assert_contains(&output, "This is sampled, and no proof");
    }
    audit.0.write("audit.toml", campaign.replace("= 20.0", "= 19.0"));
    assert!(audit.json("show --json").get("sampled").is_none() && !audit.print("show").contains("sampled"));
}

#[test]
fn against_lists_what_got_better_and_worse() {
    let audit = Audit::run(SMALL_CAMPAIGN);
    fs::rename(audit.0.path("audit"), audit.0.path("before")).unwrap();
    let swapped = SMALL_CAMPAIGN
        .replace("pruned.pth", "half.safetensors")
        .replace("\"qat.pth\"\nengine = \"fbgemm-avx2\"", "\"student.pth\"\nlayers = \"student.layers.toml\"");
    let audit = Audit::run_in(audit.0, &swapped);
    let lines = audit.print("report --against before");
    assert_contains(&lines, "fail; jobs: 2 worse, 0 better, 0 the same\npruned: ");
    assert_contains(&lines, "pass; jobs: 0 worse, 2 better, 0 the same");
    assert_contains(&audit.read("report.md"), "**Worse:** 2 jobs");
    assert_contains(&audit.print("report --against audit"), "0 worse, 0 better, 2 the same");
    assert_contains(&audit.0.run(["report", "audit.toml", "--against", "nowhere"]).expect_status(2).stderr, "nowhere");
}

#[test]
fn show_picks_the_worst_job_that_fits() {
    let audit = Audit::run(&strict());
    let report = audit.json("report --format json");
    let witnessed = |job: &&Value| job["discrepancy"]["witnessed"].as_f64().unwrap().to_bits();
    assert_eq!(Some(&audit.json("show --json")), report["jobs"].as_array().unwrap().iter().max_by_key(witnessed));
    let page = audit.print("show --variant qat --image 1 --region corner");
    for part in ["fail: qat, image 1 (", "truck", "conv2_1", "bit for bit"] {
        assert_contains(&page, part);
    }
    for (option, message) in
        [("--variant=int4", "the variants are qat, pruned"), ("--image=9", "does not select image 9")]
    {
        assert_contains(&audit.0.run(["show", "audit.toml", option]).expect_status(2).stderr, message);
    }
}

#[test]
fn a_hostile_name_stays_plain_text_everywhere() {
    let name = r#""a|b <script> =1+1\u001b[2J""#;
    let audit = Audit::run(&strict().replace("\"pruned\"", name).replace("\"corner\"", "\"=cmd|<script>\""));
    let terminal = ["run", "report --against audit", "show", "watch", "report --format csv"];
    let printed = terminal.map(|words| audit.0.run(words.split(' ').chain(["audit.toml"])).stdout);
    for output in &printed {
        assert_contains(output, r"a|b <script> =1+1\u{1b}[2J");
        assert!(!output.contains('\u{1b}'));
    }
    assert_contains(&printed[4], ",'=cmd|");
    assert_eq!(audit.json("report --format json")["jobs"][1]["variant"], "a|b <script> =1+1\u{1b}[2J");

    let page = audit.markdown();
    assert_contains(&page, r"| a\|b &lt;script&gt; =1+1\\u{1b}\[2J |");
    let figures = audit.files("report-figures").into_iter().map(|file| audit.read(&file));
    for markup in figures.chain([page, audit.print("report --format junit")]) {
        assert!(!markup.contains("<script") && !markup.contains('\u{1b}'), "{markup}");
    }
}

/// A dense layer `fc` of two inputs.
fn write_linear(scratch: &Scratch, file: &str, weights: &[f32]) {
    let tensor = json!({ "dtype": "F32", "shape": [weights.len() / 2, 2], "data_offsets": [0, 4 * weights.len()] });
    let (header, data) = (json!({ "fc.weight": tensor }).to_string(), float_bytes(weights.iter().copied()));
    scratch.write(file, [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &data].concat());
}

#[test]
fn of_a_thousand_classes_those_that_matter_are_shown() {
    let scratch = Scratch::new();
    let mut weights: Vec<f32> = (0..1000).flat_map(|class| [(class * 7 % 1000) as f32, 0.0]).collect();
    write_linear(&scratch, "a.safetensors", &weights);
    // The original's top class is 857. The variant differs a little in most classes, and much in 3.
    weights.iter_mut().skip(1).step_by(2).take(800).for_each(|weight| *weight = 0.25);
    weights[2 * 3] += 9.0;
    write_linear(&scratch, "b.safetensors", &weights);
    scratch.write("points.npy", npy("<f4", "(1, 2)", &float_bytes([1.0, 1.0])));
    let campaign = r#"
        images = { source = "points.npy" }
        original = { file = "a.safetensors", layers = [{ linear = "fc" }] }
        variant = [{ name = "b", file = "b.safetensors" }]
        region = [{ name = "point", radius = 0 }]
        require = { max_discrepancy = 1 }
    "#;
    let audit = Audit::run_in(scratch, campaign);
    let page = audit.markdown();
    let rows = page.lines().skip_while(|line| !line.starts_with("| Class |")).skip(2);
    let classes: Vec<_> = rows.map_while(|row| row.split(' ').nth(1)).collect();
    assert!(classes.len() == 20 && classes[..2] == ["857", "714"] && classes.contains(&"3"), "{classes:?}");
    let shown = audit.print("show");
    assert!(shown.lines().count() < 60 && shown.contains("\n  857 ") && shown.contains("\n  3 "), "{shown}");
}

#[test]
fn each_threshold_met_passes_its_share_of_the_images() {
    let campaign = SMALL_CAMPAIGN.replace("0-1", "0-23");
    let audit = Audit::run(&campaign);
    let met = audit.json("report --format json")["variants"][0]["thresholds_met"].clone();
    for (percent, images) in [("100", 24), ("95", 23)] {
        let threshold = met[percent].as_f64().unwrap();
        for (limit, passing) in [(threshold, images), (threshold.next_down(), images - 1)] {
            audit.0.write("audit.toml", campaign.replace("= 1.0", &format!("= {limit:?}")));
            assert_eq!(audit.json("report --format json")["variants"][0]["images"]["pass"], passing);
        }
    }
}

#[test]
fn a_pruned_model_is_smaller_only_when_compressed() {
    let dense =
        SMALL_CAMPAIGN.replace("\"qat.pth\"\nengine = \"fbgemm-avx2\"", "\"float.pth\"").replace("qat", "dense");
    let audit = Audit::run(&dense.replace("= 1.0", "= 100.0"));
    assert_contains(&audit.markdown(), "at 100% of the original's size. With all compressed, pruned is, at ");
}

#[test]
fn a_one_output_model_gets_its_band() {
    let scratch = Scratch::new();
    write_linear(&scratch, "a.safetensors", &[1.0, -2.0]);
    write_linear(&scratch, "b.safetensors", &[1.25, -2.0]);
    scratch.write("points.npy", npy("<f4", "(3, 2)", &float_bytes([0.0, 1.0, 2.0, 0.5, -1.0, 0.0])));
    let campaign = r#"
        images = { source = "points.npy" }
        original = { file = "a.safetensors", layers = [{ linear = "fc" }] }
        variant = [{ name = "b", file = "b.safetensors" }]
        region = [{ name = "box", radius = 0.5 }]
        require = { max_discrepancy = 0.5 }
    "#;
    let audit = Audit::run_in(scratch, campaign);
    assert_contains(&audit.markdown(), "| b | ❌\u{a0}fail | 0.5000 | 0.62");
    let (dots, legend) = (3 * 8, 1);
    assert_eq!(audit.read("report-figures/1-b.band.svg").matches("<circle").count(), dots + legend);
}
