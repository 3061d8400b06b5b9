//! The ONNX and TFLite files of `scripts/runtimes/record_fixtures.py`, against what their runtimes gave.

use std::{fs, panic, path::PathBuf};

use auditor::{
    graph::{Activation, Op, Shape},
    import::{self, Engine, Model, ModelSpec, Outputs},
};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use serde::Deserialize;

use super::{assert_refused, damage::mutated, outputs};
use crate::support::{Scratch, project};

const IMAGE: Shape = Shape::new(4, 5, 7);

#[derive(Deserialize)]
struct Run {
    file: String,
    engine: Option<Engine>,
    /// A weighted sum of the outputs, for each input.
    sums: Vec<f64>,
    /// How many convolutions and matrix products ONNX Runtime ran on integers.
    integer_layers: Option<usize>,
}

fn fixture(name: &str) -> PathBuf {
    project("tests/fixtures/drawn").join(name)
}

fn runs() -> Vec<Run> {
    serde_json::from_slice(&fs::read(fixture("recorded.json")).unwrap()).unwrap()
}

fn spec(file: &str, engine: Option<Engine>) -> ModelSpec {
    ModelSpec {
        file: fixture(file),
        engine,
        input: Some(IMAGE),
        outputs: Outputs::Probabilities,
        ..ModelSpec::default()
    }
}

fn image(index: usize) -> Vec<f32> {
    let places = index * IMAGE.len()..(index + 1) * IMAGE.len();
    places.map(|place| (place * place * 31 % 257) as f32 / 64.0 - 2.0).collect()
}

fn count(model: &Model, is_counted: impl Fn(&Op) -> bool) -> usize {
    model.graph.nodes().iter().filter(|node| is_counted(&node.op)).count()
}

#[test]
fn every_file_computes_what_its_runtime_does() {
    // The smallest step of an output is 1/256, so one wrong code shows.
    const TOLERANCE: f64 = 1e-3;
    for run in runs() {
        let model = import::load(&spec(&run.file, run.engine)).unwrap();
        for (index, expected) in run.sums.iter().enumerate() {
            let outputs = outputs(&model, &image(index));
            let sum: f64 = outputs.iter().enumerate().map(|(place, output)| (place % 7 + 1) as f64 * output).sum();
            assert!((sum - expected).abs() < TOLERANCE, "{} on {:?}: {sum} is not {expected}", run.file, run.engine);
        }
    }
}

#[test]
fn the_layers_on_integers_are_those_that_onnx_runtime_fuses() {
    for (run, expected) in runs().iter().filter_map(|run| Some((run, run.integer_layers?))) {
        let model = import::load(&spec(&run.file, run.engine)).unwrap();
        assert_eq!(count(&model, |op| matches!(op, Op::IntConv(_))), expected, "{}", run.file);
    }
}

#[test]
fn a_gate_of_its_own_input_is_one_activation() {
    let model = import::load(&spec("blocks_13.onnx", None)).unwrap();
    for activation in [Activation::Silu, Activation::HardSwish, Activation::Gelu] {
        assert!(count(&model, |op| *op == Op::Activation(activation)) > 0, "{activation:?}");
    }
    assert_eq!(count(&model, |op| *op == Op::Multiply), 1);
    let model = import::load(&spec("silu.tflite", Some(Engine::LitertXnnpack))).unwrap();
    assert_eq!(count(&model, |op| matches!(op, Op::Table(table) if table.arity() == 2)), 0);
}

#[test]
fn a_quantized_softmax_is_kept_only_for_probabilities() {
    for (file, engine) in
        [("final_softmax.onnx", Engine::OnnxruntimeVnni), ("network_11.tflite", Engine::LitertBuiltin)]
    {
        let load = |outputs| import::load(&ModelSpec { outputs, ..spec(file, Some(engine)) }).unwrap();
        let (logits, probabilities) = (load(Outputs::Logits), load(Outputs::Probabilities));
        assert!(logits.softmax_stripped && !logits.graph.gives_probabilities() && logits.float_layers().is_empty());
        assert!(!probabilities.softmax_stripped && probabilities.graph.gives_probabilities());
        assert_ne!(logits.digest, probabilities.digest);
    }
}

#[test]
fn a_tflite_file_says_what_it_needs() {
    let needs = |file| import::needs(&fixture(file), None).unwrap();
    assert_eq!(needs("network_2.tflite"), import::Needs { input: Some(IMAGE), ..Default::default() });
    assert_eq!(needs("residual.tflite").engines[0], Engine::LitertXnnpack);
    assert_refused(&spec("network_0.tflite", None), "set `engine` to one of litert-xnnpack");
    assert_eq!(import::load(&spec("network_2.tflite", None)).unwrap().input_order[..5], [0, 35, 70, 105, 1]);
}

#[test]
fn the_release_of_litert_is_asked_for_only_where_it_matters() {
    let graph = |engine| import::load(&spec("residual.tflite", Some(engine))).unwrap().graph;
    assert!(graph(Engine::LitertXnnpack) == graph(Engine::LitertXnnpack24));
    assert!(graph(Engine::LitertXnnpack) == graph(Engine::LitertXnnpack25));
    assert_refused(&spec("branches.tflite", Some(Engine::LitertXnnpack)), "set `engine` to litert-xnnpack-2.5");
    assert_eq!(import::needs(&fixture("branches.tflite"), None).unwrap().engines[0], Engine::LitertXnnpack25);
}

#[test]
fn what_litert_computes_in_another_way_is_refused_by_cause() {
    for (file, cause) in [
        ("refused_dynamic.tflite", "Dynamic quantization"),
        ("refused_uint8.tflite", "computes on uint8"),
        ("refused_int16.tflite", "is int16"),
        (
            "refused_operator.tflite",
            "at operator 0 (RSQRT), which makes `tensor1`: the operator RSQRT is not supported",
        ),
    ] {
        assert_refused(&spec(file, Some(Engine::LitertXnnpack)), cause);
    }
    let (scratch, bytes) = (Scratch::new(), fs::read(fixture("network_2.tflite")).unwrap());
    for length in [12, bytes.len() / 2, bytes.len() - 8] {
        assert_refused(&ModelSpec { file: scratch.write("cut", &bytes[..length]), ..spec("", None) }, "truncated");
    }
}

/// `FUZZ_ROUNDS` sets how many changed copies of each file are read.
#[test]
fn no_changed_file_causes_a_panic() {
    let rounds = std::env::var("FUZZ_ROUNDS").map_or(25, |rounds| rounds.parse().unwrap());
    let (scratch, mut loaded) = (Scratch::new(), 0);
    for (index, run) in runs().iter().enumerate() {
        let original = fs::read(fixture(&run.file)).unwrap();
        let spec = ModelSpec { file: scratch.path("model"), ..spec("", run.engine) };
        for seed in 0..rounds {
            scratch.write("model", mutated(original.clone(), &mut ChaCha8Rng::seed_from_u64(seed << 8 | index as u64)));
            let result = panic::catch_unwind(|| {
                _ = import::needs(&spec.file, None);
                import::load(&spec).map(|model| outputs(&model, &image(0))).is_ok()
            });
            loaded +=
                usize::from(result.unwrap_or_else(|_| panic!("{} on {:?} with seed {seed}", run.file, run.engine)));
        }
    }
    assert!(loaded > 0);
}
