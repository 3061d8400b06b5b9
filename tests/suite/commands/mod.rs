//! `check`, `init`, `compare`, `bounds`, `demo` and the helpers for editors, through the binary.

mod init;
mod input_order;

use std::{fs, process::Stdio};

use safetensors::{Dtype, tensor::TensorView};
use serde_json::json;

use crate::support::{Finished, SMALL_CAMPAIGN, Scratch, assert_contains, auditor, float_bytes};

/// Runs a command line that needs no quoting.
fn run(scratch: &Scratch, line: &str) -> Finished {
    scratch.run(line.split(' '))
}

/// `original` is x₀ + 2x₁, and `variant` is x₀ + x₁.
fn linear_pair() -> Scratch {
    let scratch = Scratch::new();
    for (name, weights) in [("original", [1.0, 2.0]), ("variant", [1.0, 1.0])] {
        let weights = float_bytes(weights);
        let tensors = [("fc.weight", TensorView::new(Dtype::F32, vec![1, 2], &weights).unwrap())];
        scratch.write(name, safetensors::serialize(tensors, None).unwrap());
    }
    scratch.write("layers.toml", "layers = [{ linear = 'fc' }]");
    scratch.write("box.vnnlib", "(assert (= X_0 0.5))\n(assert (>= X_1 -1))\n(assert (<= X_1 3))");
    scratch
}

const COMPARE: &str = "compare original variant --layers layers.toml --vnnlib box.vnnlib";

#[test]
fn compare_finds_the_exact_discrepancy_and_exits_by_the_verdict() {
    let scratch = linear_pair();
    let job = run(&scratch, &format!("{COMPARE} --json")).expect_status(0).json();
    for end in ["witnessed", "proved"] {
        assert!((job["discrepancy"][end].as_f64().unwrap() - 3.0).abs() < 1e-9, "{job}");
    }
    assert_eq!(job["verdict"], "pass");
    assert_eq!([&job["witness"]["indices"], &job["witness"]["values"]], [&json!([1]), &json!([3.0])]);
    assert_contains(&run(&scratch, &format!("{COMPARE} --max-discrepancy 2.9")).expect_status(1).stdout, "fail: ");
    scratch.write("box.vnnlib", "(assert (= X_0 0.5))");
    run(&scratch, COMPARE).expect_status(2);
}

#[test]
fn compare_audits_each_box_of_a_union_and_nothing_between_them() {
    let scratch = linear_pair();
    scratch.write("box.vnnlib", "(assert (= X_0 0)) (assert (or (<= 0 X_1 1) (< -4 X_1 -2)))");
    let job = run(&scratch, &format!("{COMPARE} --json")).expect_status(0).json();
    let witnessed = job["difference"]["witnessed"][0].as_array().unwrap();
    assert!((witnessed[0].as_f64().unwrap() + 4.0).abs() < 1e-6 && (witnessed[1].as_f64().unwrap() - 1.0).abs() < 1e-6);
    assert_eq!(job["witness"]["values"][0].as_f64().unwrap() as f32, (-4f32).next_up());
    assert_eq!(job["original"], json!([-6.0]));
    let shown = run(&scratch, &format!("{COMPARE} --max-discrepancy 2 --stop verdict")).expect_status(1).stdout;
    assert_contains(&shown, "measured allowance");
}

#[test]
fn a_table_with_a_column_too_few_or_too_many_is_blamed() {
    let scratch = linear_pair();
    for (rows, cause) in
        [("7,9\n", "a.csv has 2 columns, which are read as a label and 1 value"), ("0,7,9,9\n", "is an index")]
    {
        scratch.write("a.csv", rows);
        let line = "bounds original --layers layers.toml --images a.csv --radius 0";
        assert_contains(&run(&scratch, line).expect_status(2).stderr, cause);
    }
}

#[test]
fn compare_says_why_it_stopped_and_that_the_solvers_bound_is_no_proof() {
    let scratch = linear_pair();
    let shown = run(&scratch, &format!("{COMPARE} --method milp")).expect_status(0).stdout;
    assert_contains(&shown, "Unchecked: the MILP solver's bound is 3.000, which is no proof.");
    assert_contains(&shown, "Stopped: the ranges closed to within the tolerance");
}

#[test]
fn a_closed_pipe_changes_no_exit_status() {
    let scratch = linear_pair();
    for (line, status) in [(&*format!("{COMPARE} --max-discrepancy 1"), 1), ("schema", 0), ("completions bash", 0)] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = auditor();
        command.current_dir(scratch.path("")).args(line.split(' ')).stdout(Stdio::from(writer));
        assert_eq!(Finished::of(&mut command).expect_status(status).stderr, "");
    }
}

#[test]
fn bounds_gives_each_method_the_width_of_the_clipped_box() {
    let scratch = linear_pair();
    scratch.write("images.csv", "0,128,128\n0,128,0\n");
    let line = "bounds original variant --layers layers.toml --images images.csv --radius 0.1 0";
    let rows = run(&scratch, &format!("{line} --json")).expect_status(0).json();
    let rows = rows["rows"].as_array().unwrap();
    assert_eq!(rows.len(), 2 * 2 * 6);
    for row in rows {
        let factor = if row["model"] == "original" { 5.0 } else { 3.5 };
        let expected = factor * row["radius"].as_f64().unwrap();
        assert!((row["mean_width"].as_f64().unwrap() - expected).abs() < 1e-6, "{row}");
    }
    let table = run(&scratch, &format!("{line} --method affine --select 0")).expect_status(0).stdout;
    assert_eq!((table.matches("affine").count(), table.matches("0.6000").count()), (2, 1), "{table}");
}

#[test]
fn check_shows_layers_accuracy_and_jobs() {
    let scratch = Scratch::with_demo_files();
    scratch.write("outputs.npy", include_bytes!("../../fixtures/images/demo_float_outputs.npy"));
    let campaign = SMALL_CAMPAIGN.replace("[original]", "[original]\nrecorded = 'outputs.npy'");
    scratch.write("a.toml", campaign.replace("name = \"qat\"", "name = \"q\\u001b[2J\""));
    let shown = run(&scratch, "check a.toml").expect_status(0).stdout;
    for part in ["conv1_1  conv 3×3 padding 1, relu", "80,394", "100%", "2 images × 1 region × 2 variants = 4 jobs"]
    {
        assert_contains(&shown, part);
    }
    assert_contains(&shown, "Estimated time: about ");
    assert_eq!(shown.matches("its recorded outputs matched on").count(), 1, "{shown}");
    assert!(!shown.contains('\u{1b}') && !scratch.path("a").exists());
}

#[test]
fn an_error_cannot_steer_the_terminal() {
    let scratch = Scratch::new();
    scratch.write("a.toml", "\"\\u001b[2J\" = 1");
    assert_contains(&run(&scratch, "check a.toml").expect_status(2).stderr, r"a.toml:1:1: unknown key `\u{1b}[2J`");
}

#[test]
fn the_demo_succeeds_with_a_pass_and_a_fail_and_keeps_edited_files() {
    let scratch = Scratch::new();
    let demo = include_str!("../../../configs/demo.toml");
    let edited = demo.replace("[images]", "[images]\nsample = 2");
    let campaign = scratch.write("tour/configs/demo.toml", &edited);
    run(&scratch, "demo tour").expect_status(0);
    assert_eq!(fs::read_to_string(campaign).unwrap(), edited);
    assert!(scratch.path("tour/reports/demo/report.md").exists());
    assert!(scratch.path("tour/reports/demo/repair/qat.pth").exists());
    let jobs = run(&scratch, "report tour/configs/demo.toml --format json").json();
    let verdicts: Vec<_> =
        jobs["jobs"].as_array().unwrap().iter().map(|job| job["verdict"].as_str().unwrap()).collect();
    assert!(verdicts.contains(&"pass") && verdicts.contains(&"fail") && !verdicts.contains(&"undecided"));
}

#[test]
fn the_schema_and_the_completions_describe_the_program() {
    let scratch = Scratch::new();
    let schema = run(&scratch, "schema").expect_status(0).json();
    assert_eq!(schema["required"], json!(["images", "original", "variant", "region"]));
    assert_eq!(schema["definitions"]["Variant"]["additionalProperties"], false);
    assert_eq!(schema["definitions"]["Variant"]["required"], json!(["file"]));
    assert_contains(&run(&scratch, "completions zsh").expect_status(0).stdout, "--vnnlib");
}
