//! Which layers a failing variant should keep in float.

use std::fs;

use auditor::campaign::{Campaign, Plan};

use super::demo;
use crate::support::{Scratch, assert_contains};

fn report(scratch: &Scratch, status: i32) -> String {
    scratch.run(["run", "campaign.toml"]).expect_status(status);
    scratch.run(["report", "campaign.toml"]).expect_status(0);
    fs::read_to_string(scratch.path("campaign/report.md")).unwrap()
}

/// Sets every fourth weight of a layer of the variant to zero.
fn prune(scratch: &Scratch, file: &str, name: &str) {
    let plan = Plan::load(Campaign::read(&scratch.path("campaign.toml")).unwrap()).unwrap();
    let layer = plan.variants[0].model.storage.layers.iter().find(|layer| layer.name == name).unwrap();
    let (place, mut bytes) = (&layer.operands.weights.as_ref().unwrap().place, fs::read(scratch.path(file)).unwrap());
    place.indices().into_iter().step_by(4).for_each(|index| place.set(&mut bytes, index, 0.0).unwrap());
    scratch.write(file, bytes);
}

#[test]
fn the_one_pruned_layer_takes_all_the_blame_and_costs_its_zeros() {
    let scratch = demo("file = 'holed.pth'", "max_discrepancy = 0.01");
    scratch.write("holed.pth", fs::read(scratch.path("float.pth")).unwrap());
    prune(&scratch, "holed.pth", "conv2_2");
    let page = report(&scratch, 1);
    // A quarter of 32 · 32 · 9 weights, at four bytes each.
    assert_contains(&page, " | 99.9% | 9.2 kB |");
    assert_contains(&page, "are 1 of 1, for 9.2 kB more: conv2_2.");
}

#[test]
fn a_damaged_integer_layer_is_found_behind_its_quantizers() {
    let scratch = demo("file = 'qat.pth'\nengine = 'fbgemm-avx2'", "max_discrepancy = 1.5");
    assert!(!report(&scratch, 0).contains("Layers to keep"));
    prune(&scratch, "qat.pth", "fc1");
    // Three more bytes for each of 64 · 768 weights.
    assert_contains(&report(&scratch, 1), "are 1 of 7, for 147.5 kB more: fc1.");
}

#[test]
fn with_every_layer_kept_an_integer_model_is_the_original() {
    let scratch = demo("file = 'qat.pth'\nengine = 'fbgemm-avx2'", "max_discrepancy = 1e-4");
    assert_contains(&report(&scratch, 1), "are 7 of 7");
}

#[test]
fn a_student_has_no_layers_to_keep() {
    let scratch = demo("file = 'student.pth'\nlayers = 'student.layers.toml'", "max_discrepancy = 0.01");
    assert!(!report(&scratch, 1).contains("Layers to keep"));
}
