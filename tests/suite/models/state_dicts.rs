//! State dicts and their layer lists.

use std::fs;

use auditor::{
    graph::{Precision, Shape},
    import::{self, Arithmetic, Engine, LayerList, ModelSpec},
};
use safetensors::{Dtype, tensor::TensorView};

use super::{IMAGE, assert_refused, fixture, outputs, parse, spec};
use crate::support::{Scratch, project};

/// The float model, with one change to its layer list.
fn edited(file: &str, from: &str, to: &str) -> ModelSpec {
    let text = fs::read_to_string(fixture("mobile.toml")).unwrap();
    assert!(text.contains(from));
    ModelSpec { layers: Some(parse(&text.replace(from, to)).unwrap()), ..spec(file, None) }
}

/// Float64 tensors that each hold one number throughout.
fn safetensors(scratch: &Scratch, tensors: &[(&str, &[usize], f64)]) -> ModelSpec {
    let bytes: Vec<_> =
        tensors.iter().map(|(_, shape, value)| value.to_le_bytes().repeat(shape.iter().product())).collect();
    let views = tensors
        .iter()
        .zip(&bytes)
        .map(|(&(name, shape, _), bytes)| (name, TensorView::new(Dtype::F64, shape.into(), bytes).unwrap()));
    let file = scratch.write("model.safetensors", safetensors::serialize(views, None).unwrap());
    ModelSpec { file, layers: parse(r#"layers = [{ linear = "fc" }, "softmax"]"#).ok(), ..ModelSpec::default() }
}

#[test]
fn a_list_that_does_not_fit_the_tensors_is_refused_with_its_place() {
    for (from, to, cause) in [
        (r#"{ linear = "7" },"#, "", "unused: `7.weight`, `7.bias`"),
        (r#"conv = "2""#, r#"conv = "3""#, "no tensor `3.weight`"),
        (", ceil_mode = true", "", r#"at { linear = "7" }, on an input of 8"#),
        (", groups = 8", "", "with groups = 1 does not fit 8 channels"),
        (r#""relu""#, r#""flatten""#, "it needs an image"),
        (r#""relu""#, r#""softmax""#, "only be the last layer"),
    ] {
        assert_refused(&edited("legacy.pth", from, to), cause);
    }
    assert_refused(
        &edited("whole_module.pth", "padding = 2, dilation = 2", "padding = 1"),
        "the pickled Conv2d `0` is { conv = \"0\", padding = 2, dilation = 2 }",
    );
    assert_refused(&spec("legacy.pth", None), "give `layers`");
}

#[test]
fn what_a_file_leaves_open_must_be_given() {
    let converted = spec("mobile_fx.pth", Some("mobile.toml"));
    assert_refused(&converted, "set `engine` to one of fbgemm-avx2");
    assert_refused(&ModelSpec { engine: Some(Engine::OnnxruntimeAvx2), ..converted }, "cannot run it");
    let prepared =
        ModelSpec { engine: Some(Engine::Simulated), ..spec("residual_prepared.pth", Some("projected.toml")) };
    assert_refused(&prepared, "set `activation_range`, probably to [0, 255]");
    assert_refused(&ModelSpec { activation_range: Some([0, 15]), ..prepared }, "over the codes [0, 255]");
    let two = spec("two_models.pth", Some("mobile.toml"));
    assert_refused(&two, "set `key` to one of `model`, `ema`");
    assert_refused(&ModelSpec { key: Some("best".into()), ..two }, "no state dict under the key `best`");
    assert_refused(&spec("dynamic.pth", Some("mobile.toml")), "Dynamic quantization");
}

#[test]
fn weights_are_read_exactly_or_not_at_all() {
    let scratch = Scratch::new();
    let with = |weight| safetensors(&scratch, &[("net.fc.weight", &[1, 2], weight), ("net.fc.bias", &[1], 1.0)]);
    let model = import::load(&with(0.25)).unwrap();
    assert_eq!((outputs(&model, &[2.0, 4.0]), model.softmax_stripped), (vec![2.5], true));
    assert_refused(&with(0.1), "float64");
    assert_refused(&with(f64::NAN), "`net.fc.weight`: it holds NaN");
    let twins = safetensors(&scratch, &[("ema.fc.weight", &[1, 2], 1.0), ("net.fc.weight", &[1, 2], 2.0)]);
    assert_refused(&twins, "set `key` to one of `ema`, `net`");
    assert_eq!(outputs(&import::load(&ModelSpec { key: Some("net".into()), ..twins }).unwrap(), &[1.0, 1.0]), [4.0]);
}

#[test]
fn a_half_precision_model_runs_in_its_own_type_unless_it_is_widened() {
    let half = ModelSpec { key: Some("ema".into()), ..spec("two_models.pth", Some("mobile.toml")) };
    let widened = import::load(&ModelSpec { engine: Some(Engine::Float32), ..half.clone() }).unwrap();
    let half = import::load(&half).unwrap();
    assert_eq!((half.arithmetic, widened.arithmetic), (Arithmetic::Narrow(Precision::Float16), Arithmetic::Widened));
    assert!(half.graph.nodes().iter().all(|node| node.precision == Precision::Float16));
    assert!(widened.graph.nodes().iter().all(|node| node.precision == Precision::Float32));
    assert_ne!(half.digest, widened.digest);
}

#[test]
fn the_name_of_a_runtime_leads_to_its_engines() {
    for (name, engine) in
        [("x86", "fbgemm-avx2"), ("FBGEMM", "fbgemm-vnni"), ("onednn", "onednn-avx2"), ("ort", "onnxruntime-vnni")]
    {
        let message = name.parse::<Engine>().unwrap_err().to_string();
        assert!(message.contains(engine) && message.contains("/proc/cpuinfo"), "{message}");
    }
}

#[test]
fn a_torchao_tensor_that_quantizes_its_input_is_refused() {
    assert_refused(&super::small("torchao_dynamic.pth", r#""flatten""#, 2), "dynamic quantization");
}

#[test]
fn masked_weights_count_as_zeros() {
    let model = import::load(&spec("residual_pruned_masks.pth", Some("padded.toml"))).unwrap();
    assert_eq!((model.parameters, model.zeros), (112 + 288 + 584 + 45, 288));
}

#[test]
fn flat_images_fit_a_convolution() {
    let flat = ModelSpec { input: Some(Shape::vector(IMAGE.len())), ..spec("legacy.pth", Some("mobile.toml")) };
    assert_eq!(import::load(&flat).unwrap().graph.input_shape(), IMAGE);
}

#[test]
fn a_layer_list_survives_being_written() {
    for name in ["mobile.toml", "padded.toml", "projected.toml"] {
        let list = LayerList::read_file(&fixture(name)).unwrap();
        assert_eq!(parse(&list.to_toml()).unwrap(), list);
    }
    let branching = r#"layers = [{ pad = [1, 2], value = 0.5 }, { upsample = [1, 2] }, { channel_shuffle = 2 },
        { concat = [[], [{ split = [1, 3], part = 1 }, { multiply = ["gelu_tanh"], mul = "m" }]], cat = "c" }]"#;
    assert_eq!(parse(&parse(branching).unwrap().to_toml()).unwrap(), parse(branching).unwrap());
    for (layer, cause) in [
        (r#"{ split = 2 }"#, "split needs `part`"),
        (r#"{ linear = "fc", stride = 2 }"#, "`stride` is not an option"),
        (r#"{ conv = "c", paddin = 1 }"#, "unknown field `paddin`"),
        (r#"{ conv = "c", stride = -1 }"#, "a whole number"),
        (r#"{ stride = 1 }"#, "a layer needs one of"),
        (r#""mish""#, "unknown variant `mish`"),
    ] {
        let message = parse(&format!("layers = [\n{layer}]")).unwrap_err().to_string();
        assert!(message.contains(cause) && message.contains("line 2"), "{message}");
    }
}

#[test]
fn the_first_guess_is_right_for_the_demo() {
    for (file, layers) in [
        ("float.pth", "layers"),
        ("half.safetensors", "layers"),
        ("qat.pth", "layers"),
        ("student.pth", "student.layers"),
    ] {
        let guesses = import::guess_layers(&project("configs/demo").join(file), None, Shape::new(3, 32, 32)).unwrap();
        assert_eq!(
            guesses[0],
            LayerList::read_file(&project(&format!("configs/demo/{layers}.toml"))).unwrap(),
            "{file}"
        );
    }
}

#[test]
fn a_residual_block_is_guessed_from_its_names() {
    let scratch = Scratch::new();
    let tensors: [(&str, &[usize], f64); 7] = [
        ("conv1.weight", &[4, 3, 3, 3], 1.0),
        ("layer1.0.conv1.weight", &[4, 4, 3, 3], 1.0),
        ("layer1.0.conv2.weight", &[4, 4, 3, 3], 1.0),
        ("layer2.0.conv1.weight", &[8, 4, 3, 3], 1.0),
        ("layer2.0.conv2.weight", &[8, 8, 3, 3], 1.0),
        ("layer2.0.shortcut.0.weight", &[8, 4, 1, 1], 1.0),
        ("fc.weight", &[5, 8], 1.0),
    ];
    let expected = r#"layers = [
      { conv = "conv1", padding = 1 }, "relu",
      { residual = [{ conv = "layer1.0.conv1", padding = 1 }, "relu", { conv = "layer1.0.conv2", padding = 1 }] },
      "relu",
      { residual = [
        { conv = "layer2.0.conv1", stride = 2, padding = 1 }, "relu", { conv = "layer2.0.conv2", padding = 1 },
      ], shortcut = [{ conv = "layer2.0.shortcut.0", stride = 2 }] },
      "relu", "global_avg_pool", "flatten", { linear = "fc" },
    ]"#;
    let guesses = import::guess_layers(&safetensors(&scratch, &tensors).file, None, IMAGE).unwrap();
    assert_eq!(guesses[0], parse(expected).unwrap());
}
