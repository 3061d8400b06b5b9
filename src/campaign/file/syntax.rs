//! The campaign file as it is written. The comments here are the JSON schema's descriptions.

use std::{fmt, marker::PhantomData};

use clap::ValueEnum;
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::{
    Deserialize, Deserializer,
    de::{self, IntoDeserializer, value},
};

use crate::{
    analysis::{Method, Outputs, Stop},
    dataset::{Interpolation, Layout, Split},
    import::{Engine, LayerList},
};

/// The JSON schema of a campaign, in the draft that TOML editors read.
pub fn schema() -> serde_json::Value {
    SchemaSettings::draft07().into_generator().into_root_schema_for::<File>().to_value()
}

/// Which variants of a model are audited, on which images, over which regions. Paths are relative to this file.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
#[schemars(title = "auditor campaign")]
pub(super) struct File {
    /// The folder of the database and the report. Default: beside this file, named after it.
    pub output: Option<String>,
    pub input: Option<Input>,
    pub images: Images,
    pub original: Original,
    pub variant: Vec<Variant>,
    pub region: Vec<Region>,
    #[serde(default)]
    pub require: Require,
    #[serde(default)]
    pub search: Search,
}

/// The network is given (pixel / 255 - mean) / std, in float32. Required for 8-bit images.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct Input {
    /// Says that the network takes pixels from 0 to 255, which are then not divided by 255.
    #[serde(default)]
    pub raw: bool,
    /// One number, or one for each channel. Required unless `raw` is set, where it defaults to 0.
    pub mean: Option<OneOrMany<f64>>,
    /// One number, or one for each channel. Required unless `raw` is set, where it defaults to 1.
    pub std: Option<OneOrMany<f64>>,
}

/// The images, and which of them are audited.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct Images {
    /// A CIFAR-10 batch, folder or .tar.gz; a .npy, CSV, PNG or JPEG file; a folder of pictures; or a list of these.
    pub source: OneOrMany<String>,
    /// Inclusive ranges and single indices, such as "0-99, 250". Default: all.
    pub select: Option<OneOrMany<Scalar>>,
    /// Keeps only the images of these classes, by name or number.
    pub classes: Option<OneOrMany<Scalar>>,
    /// Keeps a random sample of this many.
    pub sample: Option<usize>,
    /// The sample's seed. Default: 0.
    pub seed: Option<u64>,
    /// The part of CIFAR-10's folder or archive. Default: "test".
    pub split: Option<Split>,
    /// Channels, rows and columns, where a CSV file or a flat array does not say.
    #[schemars(length(equal = 3))]
    pub shape: Option<Vec<usize>>,
    /// The order of the values in an array or a CSV row.
    pub layout: Option<Layout>,
    /// As torchvision's Resize: the length of the shorter side, or rows and columns.
    pub resize: Option<OneOrMany<usize>>,
    /// How `resize` makes its pixels. Default: "bilinear".
    #[serde(default, deserialize_with = "any_case")]
    pub interpolation: Option<Interpolation>,
    /// As torchvision's CenterCrop, after any `resize`: the side of a square, or rows and columns.
    pub crop: Option<OneOrMany<usize>>,
    /// A .npy file with a label for each image.
    pub labels: Option<String>,
    /// The names of the model's outputs in order: a list, a text file with one on each line, or "cifar10".
    pub class_names: Option<Either<String, Vec<String>>>,
    /// Says that every model is expected to score near chance on these images.
    #[serde(default)]
    pub allow_chance: bool,
}

/// Declares a table with a model's keys. `serde(flatten)` would lose unknown keys and their places.
macro_rules! model_table {
    ($(#[$doc:meta])* $name:ident { $($more:tt)* }) => {
        $(#[$doc])*
        #[derive(Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields, expecting = "a table")]
        pub(super) struct $name {
            /// A PyTorch checkpoint, or a .pt2, safetensors, ONNX or TFLite file.
            pub file: String,
            /// The structure of a state dict: a layer list, or a file that holds one. Default: the original's.
            pub layers: Option<Either<String, LayerList>>,
            /// The runtime whose integer arithmetic is meant. A variant may list several.
            pub engine: Option<OneOrMany<Engine>>,
            /// Which state dict to read, where a checkpoint holds several.
            pub key: Option<String>,
            /// The lowest and highest activation code of a fake-quant checkpoint.
            #[schemars(length(equal = 2))]
            pub activation_range: Option<Vec<i32>>,
            /// Says that this model is expected to score near chance.
            #[serde(default)]
            pub allow_chance: bool,
            /// A .npy file of the real runtime's outputs, a row for each image. Any disagreement is an error.
            pub recorded: Option<String>,
            /// How far an output may be from the recorded one. Default: 1e-4 of the largest, or more in 16 bits.
            pub recorded_tolerance: Option<f64>,
            $($more)*
        }

        impl $name {
            pub fn model(&self) -> Model<'_> {
                Model {
                    file: &self.file,
                    layers: self.layers.as_ref(),
                    engines: self.engine.as_ref().map(Either::as_slice),
                    key: self.key.as_deref(),
                    activation_range: self.activation_range.as_deref(),
                    allow_chance: self.allow_chance,
                    recorded: self.recorded.as_deref(),
                    recorded_tolerance: self.recorded_tolerance,
                }
            }
        }
    };
}

/// The keys that the original and the variants share.
pub(super) struct Model<'a> {
    pub file: &'a str,
    pub layers: Option<&'a Either<String, LayerList>>,
    pub engines: Option<&'a [Engine]>,
    pub key: Option<&'a str>,
    pub activation_range: Option<&'a [i32]>,
    pub allow_chance: bool,
    pub recorded: Option<&'a str>,
    pub recorded_tolerance: Option<f64>,
}

model_table! {
    /// The model that the variants are compared with.
    Original {}
}

model_table! {
    /// A compressed model. It may override any key of `require`.
    Variant {
        /// Default: the file's name.
        pub name: Option<String>,
        /// The largest absolute difference of any output that still passes.
        pub max_discrepancy: Option<f64>,
        /// Whether both models must give the same class everywhere.
        pub same_class: Option<bool>,
        /// `same_class` applies only where the original's top logit leads its second by this much.
        pub margin: Option<f64>,
        /// Which outputs are compared.
        #[serde(default, deserialize_with = "any_case")]
        pub outputs: Option<Outputs>,
        /// The share of images that must pass.
        pub share: Option<f64>,
    }
}

/// How an image may change: by factors, by a stuck pixel, along directions, or within a box.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct Region {
    /// Default: "region1", "region2" and so on.
    pub name: Option<String>,
    /// The lowest and highest factor, as in torchvision: 0 is black, and 1 the image.
    #[schemars(with = "Option<[f64; 2]>")]
    pub brightness: Option<OneOrMany<f64>>,
    /// The lowest and highest factor, as in torchvision: 0 is the mean grey, and 1 the image.
    #[schemars(with = "Option<[f64; 2]>")]
    pub contrast: Option<OneOrMany<f64>>,
    /// The lowest and highest factor, as in torchvision: 0 is the grey image, and 1 the image.
    #[schemars(with = "Option<[f64; 2]>")]
    pub saturation: Option<OneOrMany<f64>>,
    /// The lowest and highest factor, as in torchvision: 0 is a blur, and 1 the image.
    #[schemars(with = "Option<[f64; 2]>")]
    pub sharpness: Option<OneOrMany<f64>>,
    /// The image, and any one pixel of it with each channel at 0 or 255.
    #[serde(default)]
    pub stuck: bool,
    /// A .npy file of images in the network's input units. Any sum of them is added, each times a real within `radius`.
    pub directions: Option<String>,
    /// For a box: the row and column of its top-left pixel. Default: [0, 0].
    #[schemars(length(equal = 2))]
    pub at: Option<Vec<usize>>,
    /// Its rows and columns. Default: the whole image.
    #[schemars(length(equal = 2))]
    pub size: Option<Vec<usize>>,
    /// Default: all.
    pub channels: Option<OneOrMany<usize>>,
    /// In the network's input units, clipped to valid pixels where `input` is given.
    pub radius: Option<f64>,
    /// In place of a radius: whole 8-bit levels up and down.
    pub levels: Option<usize>,
    /// In place of `at`: "all" for every position, or a table with a stride or a sample.
    pub sweep: Option<Either<Everywhere, Sweep>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Everywhere {
    All,
}

/// The positions that a region takes.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "\"all\", or a table such as { stride = 4 }")]
pub(super) struct Sweep {
    /// The step between rows and between columns. Default: 1.
    pub stride: Option<usize>,
    /// Keeps a random sample of this many positions.
    pub sample: Option<usize>,
    /// The sample's seed. Default: 0.
    pub seed: Option<u64>,
}

/// What a variant must meet to pass.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct Require {
    /// The largest absolute difference of any output that still passes. With no requirement, a job passes once it closes.
    pub max_discrepancy: Option<f64>,
    /// Whether both models must give the same class everywhere. Default: false.
    pub same_class: Option<bool>,
    /// `same_class` applies only where the original's top logit leads its second by this much. Default: 0.
    pub margin: Option<f64>,
    /// Which outputs are compared. Default: "logits".
    #[serde(default, deserialize_with = "any_case")]
    pub outputs: Option<Outputs>,
    /// The share of images that must pass, above 0 and up to 1. Default: all.
    pub share: Option<f64>,
}

/// How hard each job works.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct Search {
    /// A job is done when each end of each class is proved to within this of a witnessed value. Default: 1e-3.
    pub tolerance: Option<f64>,
    /// Default: "tolerance".
    #[serde(default, deserialize_with = "any_case")]
    pub stop: Option<Stop>,
    /// The time limit of one job. Default: 60.
    pub seconds: Option<f64>,
    /// The limit for the whole process. Default: "4 GiB".
    pub memory: Option<String>,
    /// Default: "auto".
    #[serde(default, deserialize_with = "any_case")]
    pub method: Option<Method>,
}

/// A file that holds a layer list.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct LayersFile {
    pub layers: LayerList,
}

fn any_case<'de, D: Deserializer<'de>, T: ValueEnum + Deserialize<'de>>(from: D) -> Result<Option<T>, D::Error> {
    let word = String::deserialize(from)?.trim().to_lowercase().replace('_', "-");
    T::deserialize(word.into_deserializer()).map(Some)
}

/// Text, or a whole number that stands for its digits.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected text or a whole number")]
pub(super) enum Scalar {
    Text(String),
    Number(u64),
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Text(text) => text.fmt(f),
            Self::Number(number) => number.fmt(f),
        }
    }
}

/// A plain value, or else a list or table. Unlike an untagged enum, it keeps an error's cause and place.
#[derive(JsonSchema)]
#[schemars(untagged, inline, description = "")]
pub(super) enum Either<A, B> {
    Plain(A),
    Nested(B),
}

pub(super) type OneOrMany<T> = Either<T, Vec<T>>;

impl<T> OneOrMany<T> {
    pub fn as_slice(&self) -> &[T] {
        match self {
            Self::Plain(one) => std::slice::from_ref(one),
            Self::Nested(many) => many,
        }
    }
}

impl<'de, A: Deserialize<'de>, B: Deserialize<'de>> Deserialize<'de> for Either<A, B> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(EitherVisitor(PhantomData))
    }
}

struct EitherVisitor<A, B>(PhantomData<(A, B)>);

impl<'de, A: Deserialize<'de>, B: Deserialize<'de>> de::Visitor<'de> for EitherVisitor<A, B> {
    type Value = Either<A, B>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("text, a number or a list")
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Self::Value, E> {
        A::deserialize(number.into_deserializer()).map(Either::Plain)
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Self::Value, E> {
        A::deserialize(number.into_deserializer()).map(Either::Plain)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        A::deserialize(text.into_deserializer()).map(Either::Plain)
    }

    fn visit_seq<S: de::SeqAccess<'de>>(self, list: S) -> Result<Self::Value, S::Error> {
        B::deserialize(value::SeqAccessDeserializer::new(list)).map(Either::Nested)
    }

    fn visit_map<M: de::MapAccess<'de>>(self, table: M) -> Result<Self::Value, M::Error> {
        B::deserialize(value::MapAccessDeserializer::new(table)).map(Either::Nested)
    }
}
