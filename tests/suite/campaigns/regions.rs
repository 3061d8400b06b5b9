//! Regions of factors, directions and stuck pixels, and the margin: their sets, keys and refusals.

use std::collections::HashSet;

use anyhow::Result;
use auditor::{analysis::Factor, campaign::Plan, numeric::Interval};

use super::edited;
use crate::support::{Scratch, assert_contains, float_bytes, npy, refusal};

const CORNER: &str = "size = [1, 1]\nchannels = [0]\nradius = 0.05";
const DIRECTIONS: &str = "directions = 'basis.npy'\nradius = 0.5";

fn with_region(scratch: &Scratch, keys: &str) -> Result<Plan> {
    edited(scratch, &[(CORNER, keys)])
}

/// The input at these coordinates of the first region, less the image's own.
fn change_at(plan: &Plan, coordinates: &[f64]) -> Vec<f32> {
    let image = plan.image(0).unwrap();
    image.region(0).input_at(&image.input, coordinates).iter().zip(&image.input).map(|(to, from)| to - from).collect()
}

#[test]
fn factors_act_on_pixels_in_the_order_of_their_names_whatever_the_normalisation() {
    let scratch = Scratch::with_demo_files();
    let region = (CORNER, "sharpness = [0, 1]\nbrightness = [0.5, 1.5]");
    for (input, level) in [("mean = 0.5\nstd = 0.5", 2.0 / 255.0), ("raw = true", 1.0)] {
        let plan = edited(&scratch, &[region, ("mean = 0.5\nstd = 0.5", input)]).unwrap();
        let expected = [(Factor::Brightness, Interval::new(0.5, 1.5)), (Factor::Sharpness, Interval::new(0.0, 1.0))];
        assert_eq!(plan.regions[0].factors(), expected);
        for (change, pixel) in change_at(&plan, &[1.5, 1.0]).into_iter().zip(plan.image(0).unwrap().bytes.unwrap()) {
            let pixel = f32::from(pixel);
            assert!((change / level - ((1.5 * pixel).min(255.0) - pixel)).abs() < 1e-3, "{input}");
        }
    }
}

#[test]
fn directions_mean_the_same_in_each_usual_shape() {
    let scratch = Scratch::with_demo_files();
    scratch.write("grey.npy", npy("|u1", "(2, 3, 32, 32)", &[128; 6144]));
    let planar = |index: usize| index as f32 / 8192.0;
    let interleaved = |index: usize| planar(index % 3 * 1024 + index / 3);
    let forms: [(&str, &dyn Fn(usize) -> f32); 4] = [
        ("(1, 3, 32, 32)", &planar),
        ("(3, 32, 32)", &planar),
        ("(1, 3072)", &planar),
        ("(1, 32, 32, 3)", &interleaved),
    ];
    let mut keys = HashSet::new();
    for (shape, value) in forms {
        scratch.write("basis.npy", npy("<f4", shape, &float_bytes((0..3072).map(value))));
        let plan = edited(&scratch, &[(CORNER, DIRECTIONS), ("\"pictures\"", "'grey.npy'")]).unwrap();
        let changes = change_at(&plan, &[-0.5]);
        assert!(
            changes.iter().enumerate().all(|(index, change)| (change + planar(index) / 2.0).abs() < 1e-6),
            "{shape}"
        );
        keys.insert(plan.keys());
    }
    assert_eq!(keys.len(), 1);
}

#[test]
fn each_kind_of_region_and_each_margin_is_a_job_of_its_own() {
    let scratch = Scratch::with_demo_files();
    let mut keys = HashSet::new();
    let mut is_new = |plan: Result<Plan>| keys.insert(plan.unwrap().keys()[0]);
    for region in [
        "brightness = [0.9, 1.1]",
        "brightness = [0.9, 1.2]",
        "contrast = [0.9, 1.1]",
        "brightness = [0.9, 1.1]\ncontrast = [0.9, 1.1]",
        "stuck = true",
        "radius = 0.5",
    ] {
        assert!(is_new(with_region(&scratch, region)), "{region}");
    }
    for value in [1.0, 2.0] {
        scratch.write("basis.npy", npy("<f4", "(3072,)", &float_bytes([value; 3072])));
        assert!(is_new(with_region(&scratch, DIRECTIONS)));
    }
    let requiring = |keys: &str| edited(&scratch, &[("max_discrepancy = 1.0", keys)]);
    assert!(is_new(requiring("same_class = true")) && !is_new(requiring("same_class = false\nmargin = 2")));
    assert!(is_new(requiring("same_class = true\nmargin = 2")) && is_new(requiring("same_class = true\nmargin = 1")));
}

#[test]
fn a_variant_may_have_a_margin_of_its_own() {
    let edits = [("= 1.0", "= 1.0\nsame_class = true\nmargin = 2"), ("name = \"qat\"", "margin = 0.5")];
    let plan = edited(&Scratch::with_demo_files(), &edits).unwrap();
    assert_eq!([0, 1].map(|variant| plan.settings(variant).require.margin), [0.5, 2.0]);
}

#[test]
fn a_region_is_refused_on_images_where_it_has_no_meaning() {
    let scratch = Scratch::with_demo_files();
    scratch.write("grey.npy", npy("|u1", "(2, 32, 32)", &[9; 2048]));
    scratch.write("floats.npy", npy("<f4", "(2, 3072)", &float_bytes([0.5; 6144])));
    let (grey, floats) = (("\"pictures\"", "'grey.npy'"), ("\"pictures\"", "'floats.npy'"));
    let (light, no_input) = ((CORNER, "brightness = [0.9, 1.1]"), ("[input]\nmean = 0.5\nstd = 0.5", ""));
    edited(&scratch, &[floats, light]).unwrap();
    for (edits, cause) in [
        (&[grey, (CORNER, "saturation = [0, 1]")][..], "`saturation` needs colour, and these images are grey"),
        (
            &[floats, light, no_input],
            "`brightness` changes pixels, but these images are floats, and there is no [input]",
        ),
        (&[floats, (CORNER, "stuck = true"), no_input], "`stuck` changes pixels"),
        (&[floats, light, ("std = 0.5", "std = 2")], "image 0 holds 0.5, but under [input] black is -0.25"),
    ] {
        assert_contains(&refusal(edited(&scratch, edits)), cause);
    }
}

#[test]
fn a_picture_that_changes_under_a_loaded_plan_is_refused() {
    let scratch = Scratch::with_demo_files();
    let plan = edited(&scratch, &[]).unwrap();
    std::fs::copy(scratch.path("pictures/ship/0.png"), scratch.path("pictures/airplane/1.png")).unwrap();
    plan.image(0).unwrap();
    assert_contains(&refusal(plan.image(1)), "has changed since");
}
