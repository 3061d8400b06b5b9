//! Reading model files. `tests/fixtures/models` holds files and outputs from the real runtimes.

mod damage;
mod exported;
mod onnx;
mod pickled;
mod quantized;
mod recorded;
mod state_dicts;

use std::{collections::HashMap, fs, path::PathBuf};

use auditor::{
    eval::Trace,
    graph::Shape,
    import::{self, Engine, LayerList, Model, ModelSpec},
};
use serde::Deserialize;

use crate::support::project;

const IMAGE: Shape = Shape::new(3, 8, 8);

/// A run of a real runtime.
#[derive(Debug, Deserialize)]
struct Recorded {
    file: String,
    layers: Option<String>,
    engine: Option<Engine>,
    key: Option<String>,
    activation_range: Option<[i32; 2]>,
    outputs: Vec<Vec<f64>>,
}

impl Recorded {
    fn all() -> Vec<Self> {
        let read =
            |name| serde_json::from_slice::<Vec<Self>>(&fs::read(fixture(&format!("{name}.json"))).unwrap()).unwrap();
        ["pytorch-vnni", "pytorch-avx2", "onnxruntime-vnni", "onnxruntime-avx2", "pytorch/outputs"]
            .into_iter()
            .flat_map(read)
            .collect()
    }

    fn spec(&self) -> ModelSpec {
        let (engine, key, activation_range) = (self.engine, self.key.clone(), self.activation_range);
        ModelSpec { engine, key, activation_range, ..spec(&self.file, self.layers.as_deref()) }
    }
}

fn fixture(name: &str) -> PathBuf {
    project("tests/fixtures/models").join(name)
}

fn parse(text: &str) -> Result<LayerList, toml::de::Error> {
    Ok(toml::from_str::<HashMap<String, LayerList>>(text)?["layers"].clone())
}

/// `layers` names a fixture, or is the text of one.
fn spec(file: &str, layers: Option<&str>) -> ModelSpec {
    let layers = layers.map(|text| parse(text).unwrap_or_else(|_| LayerList::read_file(&fixture(text)).unwrap()));
    ModelSpec { file: fixture(file), layers, input: Some(IMAGE), ..ModelSpec::default() }
}

/// One of the files of `make_pytorch.py` that starts with a strided convolution and ends in the linear layer `last`.
fn small(file: &str, middle: &str, last: usize) -> ModelSpec {
    let layers = format!(r#"layers = [{{ conv = "0", stride = 4 }}, {middle}, {{ linear = "{last}" }}]"#);
    spec(&format!("pytorch/{file}"), Some(&layers))
}

/// The inputs of `recording.py`.
fn image(index: usize) -> Vec<f32> {
    let places = index * IMAGE.len()..(index + 1) * IMAGE.len();
    places.map(|place| (place * place * 31 % 257 % 256) as f32 / 128.0 - 1.0).collect()
}

fn outputs(model: &Model, input: &[f32]) -> Vec<f64> {
    Trace::new(&model.graph, input).output().to_vec()
}

#[track_caller]
fn assert_refused(spec: &ModelSpec, cause: &str) {
    let message = format!("{:#}", import::load(spec).map(|_| ()).expect_err(cause));
    assert!(message.contains(cause) && message.contains(spec.file.to_str().unwrap()), "{cause}: {message}");
}

#[test]
fn every_model_computes_what_its_runtime_does() {
    for run in Recorded::all() {
        let model = import::load(&run.spec()).unwrap();
        assert_eq!(model.arithmetic.engine(), run.engine);
        let tolerance = if run.engine.is_none() || run.file.contains("late_sigmoid") { 1e-5 } else { 0.0 };
        for (index, expected) in run.outputs.iter().enumerate() {
            let found = outputs(&model, &image(index));
            let agrees =
                found.len() == expected.len() && found.iter().zip(expected).all(|(a, b)| (a - b).abs() <= tolerance);
            assert!(agrees, "{} on {:?}: {found:?} is not {expected:?}", run.file, run.engine);
        }
    }
}

#[test]
fn the_recordings_tell_saturating_engines_from_their_twins() {
    let runs = Recorded::all();
    for saturating in Engine::ALL.into_iter().filter(|engine| engine.saturates()) {
        let twin: Engine = saturating.name().replace("avx2", "VNNI").parse().unwrap();
        let of = |engine| runs.iter().filter(move |run| run.engine == Some(engine));
        assert!(of(saturating).zip(of(twin)).any(|(a, b)| a.file == b.file && a.outputs != b.outputs), "{saturating}");
    }
}

#[test]
fn the_digest_changes_with_the_function_and_not_with_the_path() {
    let digest = |spec: &ModelSpec| import::load(spec).unwrap().digest;
    let runs = Recorded::all();
    let digests: std::collections::HashSet<_> = runs.iter().map(|run| digest(&run.spec())).collect();
    assert_eq!(digests.len(), runs.len());

    let scratch = crate::support::Scratch::new();
    let original = spec("mobile.onnx", None);
    let copy =
        ModelSpec { file: scratch.write("modèle 1.onnx", fs::read(&original.file).unwrap()), ..original.clone() };
    let mut data = fs::read(fixture("mobile.onnx.data")).unwrap();
    scratch.write("mobile.onnx.data", &data);
    assert_eq!(digest(&copy), digest(&ModelSpec { engine: Some(Engine::Qnnpack), ..original.clone() }));
    data[0] ^= 1;
    scratch.write("mobile.onnx.data", &data);
    assert_ne!(digest(&copy), digest(&original));
}

#[test]
fn a_file_says_what_it_needs() {
    let needs = |file| import::needs(&fixture(file), None).unwrap();
    assert_eq!(needs("keras.onnx"), import::Needs { input: Some(IMAGE), ..Default::default() });
    assert_eq!(needs("legacy.pth"), import::Needs { layers: true, ..Default::default() });
    assert_eq!(needs("residual_prepared.pth").activation_range, Some([0, 255]));
    let likeliest = ["residual_prepared.pth", "residual_eager.pth", "mobile_fx.pth", "keras_qdq.onnx"]
        .map(|file| needs(file).engines[0]);
    assert_eq!(likeliest, [Engine::Simulated, Engine::Qnnpack, Engine::FbgemmAvx2, Engine::OnnxruntimeAvx2]);
}
