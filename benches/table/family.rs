//! The networks of the benchmark, each with its variants and its images.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::random::{self, Network};

#[derive(Clone)]
pub struct Variant {
    pub name: &'static str,
    pub file: PathBuf,
    pub engine: Option<&'static str>,
}

#[derive(Clone)]
pub struct Images {
    pub source: PathBuf,
    /// The index of the first image that is audited.
    pub first: usize,
    pub mean: f64,
    pub std: f64,
    /// Whether the models were trained on other classes.
    pub is_foreign: bool,
}

#[derive(Clone)]
pub struct Family {
    pub name: &'static str,
    pub original: PathBuf,
    /// ONNX needs none.
    pub layers: Option<PathBuf>,
    pub variants: Vec<Variant>,
    pub images: Images,
}

/// A variant's name, file and engine.
type Entry = (&'static str, &'static str, Option<&'static str>);

const PRUNED: Entry = ("pruned", "pruned.pth", None);
const QAT: Entry = ("qat", "qat.pth", Some("fbgemm-avx2"));

impl Family {
    fn in_folder(name: &'static str, folder: &Path, original: &str, variants: &[Entry], images: &Images) -> Self {
        let variants = variants.iter().map(|&(name, file, engine)| Variant { name, file: folder.join(file), engine });
        let (original, layers) = (folder.join(original), Some(folder.join("layers.toml")));
        Self { name, original, layers, variants: variants.collect(), images: images.clone() }
    }
}

/// What a fresh checkout has or can write.
pub struct Generated {
    pub demo: Family,
    pub dense_3x50: Family,
    pub dense_4x1024: Family,
    pub residual: Family,
    pub depthwise: Family,
}

impl Generated {
    pub fn write(folder: &Path) -> Result<Self> {
        let folder = folder.join("inputs");
        std::fs::create_dir_all(&folder)?;
        let colour = Images { source: folder.join("colour.npy"), first: 0, mean: 0.5, std: 0.5, is_foreign: false };
        let grey = Images { source: folder.join("grey.npy"), first: 0, mean: 0.0, std: 1.0, is_foreign: false };
        random::write_images(&colour.source, [10_000, 3, 32, 32])?;
        random::write_images(&grey.source, [1000, 1, 28, 28])?;
        let random = |name, network: Network, images| -> Result<Family> {
            let (folder, variants) = (folder.join(name), [("pruned", "pruned.safetensors", None)]);
            network.write(&folder)?;
            Ok(Family::in_folder(name, &folder, "float.safetensors", &variants, images))
        };
        let demo = Path::new(env!("CARGO_MANIFEST_DIR")).join("configs/demo");
        let variants = [("half", "half.safetensors", None), PRUNED, QAT];
        Ok(Self {
            demo: Family::in_folder("demo", &demo, "float.pth", &variants, &colour),
            dense_3x50: random("random-3x50", Network::dense(&[784, 50, 50, 10]), &grey)?,
            dense_4x1024: random("random-4x1024", Network::dense(&[784, 1024, 1024, 1024, 10]), &grey)?,
            residual: random("random-residual", Network::residual(), &colour)?,
            depthwise: random("random-depthwise", Network::depthwise(), &colour)?,
        })
    }
}

/// What `AUDITOR_BENCH_DATA` holds. A missing file fails only the rows that need it.
pub struct Trained {
    pub vgg16: Family,
    pub resnet20: Family,
    pub resnet18: Family,
    pub depthwise: Family,
    pub mnist: Family,
    /// The same, with a pruned copy that the peer's script writes.
    pub mnist_pair: Family,
}

impl Trained {
    pub fn find(data: &Path, scratch: &Path) -> Self {
        // The first 5,000 images train the ResNet and the depthwise network, and served for tuning.
        let cifar = Images { source: data.join("test_10000.bin"), first: 5000, mean: 0.5, std: 0.5, is_foreign: false };
        let family =
            |name, variants: &[Entry]| Family::in_folder(name, &data.join(name), "float.pth", variants, &cifar);
        let int8 = ("int8", "int8.pth", Some("fbgemm-avx2"));
        let original = data.join("mnist_relu_3_50.onnx");
        let mnist = |name, file| Family {
            name: "mnist-3x50",
            original: original.clone(),
            layers: None,
            variants: vec![Variant { name, file, engine: None }],
            images: Images { source: data.join("mnist_test.csv"), first: 0, mean: 0.0, std: 1.0, is_foreign: false },
        };
        Self {
            vgg16: family("vgg16", &[QAT, PRUNED, ("ptq", "ptq.onnx", Some("onnxruntime-avx2"))]),
            resnet20: family("resnet20", &[PRUNED, int8]),
            resnet18: Family { images: Images { is_foreign: true, ..cifar.clone() }, ..family("resnet18", &[PRUNED]) },
            depthwise: family("depthwise", &[PRUNED, int8]),
            mnist: mnist("itself", original.clone()),
            mnist_pair: mnist("pruned", scratch.join("inputs/mnist_pruned.onnx")),
        }
    }
}
