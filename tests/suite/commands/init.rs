//! What `init` guesses and measures.

use std::fs;

use safetensors::{Dtype, tensor::TensorView};

use super::run;
use crate::support::{Scratch, assert_contains, float_bytes, npy, project};

#[test]
fn a_draft_needs_no_edit_but_the_engine() {
    let scratch = Scratch::with_demo_files();
    let line = "init float.pth qat.pth student.pth --images pictures --output draft.toml";
    assert_contains(&run(&scratch, line).expect_status(0).stderr, "choose the `engine` of qat.pth");
    assert_contains(&run(&scratch, line).expect_status(2).stderr, "exists already");
    assert_contains(&run(&scratch, "check draft.toml").expect_status(2).stderr, "set `engine`");
    let draft = fs::read_to_string(scratch.path("draft.toml")).unwrap();
    assert_contains(&draft, "file = \"float.pth\"");
    let campaign = auditor::campaign::Campaign::read(&scratch.write("draft.toml", draft.replace("# engine", "engine")));
    let campaign = campaign.unwrap();
    for (entry, file) in [(&campaign.original, "layers.toml"), (&campaign.variants[1].model, "student.layers.toml")] {
        assert_eq!(entry.spec.layers, auditor::import::LayerList::read_file(&scratch.path(file)).ok());
    }
    assert_contains(&run(&scratch, "check draft.toml --trial 0").expect_status(0).stdout, "96 jobs");
    // The student strays furthest, so it sets the threshold.
    let worst: f64 = draft.rsplit(" and reaches ").next().unwrap().split(".\n").next().unwrap().parse().unwrap();
    let require = campaign.variants[0].require;
    assert!(require.same_class && require.margin > 0.0, "{draft}");
    assert!((1.49..1.7).contains(&(require.max_discrepancy.unwrap() / worst)), "{draft}");
}

#[test]
fn init_frames_photos_and_says_how_to_export_a_model_that_it_cannot_describe() {
    let scratch = Scratch::with_demo_files();
    let photos = project("tests/fixtures/images/photos");
    for shape in ["--shape 3,32,32 ", ""] {
        let line = format!("init float.pth pruned.pth --layers layers.toml {shape}--images");
        let draft = scratch.run(line.split(' ').chain(photos.to_str())).expect_status(0).stdout;
        assert_contains(&draft, "resize = 32\ncrop = 32\n");
        scratch.write("draft.toml", draft);
        run(&scratch, "check draft.toml --trial 0").expect_status(0);
    }
    let weights = float_bytes([1.0; 7]);
    let tensors = [("attention.weight", TensorView::new(Dtype::F32, vec![1, 7], &weights).unwrap())];
    scratch.write("odd", safetensors::serialize(tensors, None).unwrap());
    let refusal = run(&scratch, "init odd odd --images pictures").expect_status(2).stderr;
    assert_contains(&refusal, "torch.export.export(model.eval(), (torch.zeros(1, 3, 32, 32),))");
    for (name, width) in [("large/0.png", 300), ("large/1.png", 260)] {
        image::RgbImage::new(width, 200).save(scratch.write(name, "")).unwrap();
    }
    assert_contains(&run(&scratch, "init odd odd --images large").expect_status(2).stderr, "zeros(1, 3, 224, 224)");
}

#[test]
fn init_recognises_floats_that_were_made_of_pixels() {
    let scratch = Scratch::with_demo_files();
    for (step, expected) in [(1.0, "raw = true"), (0.013, "\nradius = 0.05")] {
        let values = (0..3072).map(|index| step * (index % 256) as f32);
        scratch.write("floats.npy", npy("<f4", "(1, 3, 32, 32)", &float_bytes(values)));
        let draft =
            run(&scratch, "init float.pth pruned.pth --layers layers.toml --images floats.npy").expect_status(0);
        assert_contains(&draft.stdout, expected);
        assert_eq!(draft.stdout.contains("brightness"), step == 1.0);
    }
}

#[test]
fn a_draft_leaves_room_for_the_allowance() {
    let scratch = Scratch::with_demo_files();
    let line = "init float.pth half.safetensors --layers layers.toml --images pictures/ship/0.png --output a.toml";
    run(&scratch, line).expect_status(0);
    run(&scratch, "run a.toml").expect_status(0);
    let job = run(&scratch, "show a.toml --json").json();
    assert!(job["allowance"].as_f64().unwrap() > 2.0 * job["discrepancy"]["proved"].as_f64().unwrap());
}

#[test]
fn init_finds_that_a_model_takes_raw_pixels() {
    let scratch = Scratch::new();
    // Class 1 leads where the mean of the sixteen inputs is over 128.
    let (weights, bias) = (float_bytes([[0.0; 16], [1.0 / 16.0; 16]].concat()), float_bytes([128.0, 0.0]));
    let tensors = [("fc.weight", vec![2, 16], &weights), ("fc.bias", vec![2], &bias)];
    let tensors = tensors.map(|(name, shape, data)| (name, TensorView::new(Dtype::F32, shape, data).unwrap()));
    scratch.write("model", safetensors::serialize(tensors, None).unwrap());
    scratch.write("layers.toml", "layers = ['flatten', { linear = 'fc' }]");
    let row = |level: u8| format!("{}{}\n", u8::from(level > 128), format!(",{level}").repeat(16));
    scratch.write("images.csv", (1..=255).step_by(8).map(row).collect::<String>());
    let draft = run(&scratch, "init model model --layers layers.toml --images images.csv").expect_status(0).stdout;
    assert_contains(&draft, "raw pixels from 0 to 255, which scores 100%");
    assert_contains(&draft, "\nraw = true\n");
}
