//! How a layer is written in TOML.

use std::{borrow::Cow, fmt};

use anyhow::{Context, Result, bail, ensure};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::layer::{EPS, Layer, Padding, Parts, Pool, Word};

impl fmt::Display for Layer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Residual { .. } => f.write_str("{ residual = [...] }"),
            Self::Multiply { .. } => f.write_str("{ multiply = [...] }"),
            Self::Concat { .. } => f.write_str("{ concat = [...] }"),
            _ => f.write_str(&inline(self)),
        }
    }
}

pub fn inline(value: &impl Serialize) -> String {
    let mut text = String::new();
    value.serialize(toml::ser::ValueSerializer::new(&mut text)).expect("a layer holds only what TOML can write");
    text
}

#[derive(Serialize)]
#[serde(untagged)]
enum Written {
    Word(Word),
    Table(Box<Table>),
}

/// One number, or one for rows and one for columns.
#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a whole number, or two as [rows, columns]")]
enum Pair {
    Both(usize),
    Each([usize; 2]),
}

impl Pair {
    fn get(self) -> [usize; 2] {
        match self {
            Self::Both(both) => [both; 2],
            Self::Each(each) => each,
        }
    }

    fn unless(pair: [usize; 2], default: [usize; 2]) -> Option<Self> {
        (pair != default).then(|| pair.into())
    }
}

impl From<[usize; 2]> for Pair {
    fn from(pair: [usize; 2]) -> Self {
        if pair[0] == pair[1] { Self::Both(pair[0]) } else { Self::Each(pair) }
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a whole number, two as [rows, columns], \"same\" or \"valid\"")]
enum WrittenPadding {
    Pair(Pair),
    Word(String),
}

/// PyTorch's ways to give the sides of a padding.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a whole number, [left, right] or [left, right, top, bottom]")]
enum Sides {
    All(usize),
    Columns([usize; 2]),
    Each([usize; 4]),
}

/// A layer as it is written: one key that says what it is, and its options.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "LayerTable")]
struct Table {
    /// The prefix of a convolution's tensors.
    conv: Option<String>,
    /// The prefix of a dense layer's tensors.
    linear: Option<String>,
    /// The prefix of a batch norm's tensors.
    batch_norm: Option<String>,
    /// The slope below zero.
    leaky_relu: Option<f64>,
    /// The lowest and highest value.
    hardtanh: Option<[f64; 2]>,
    /// The window's size.
    max_pool: Option<Pair>,
    /// The window's size.
    avg_pool: Option<Pair>,
    /// The output's size.
    adaptive_avg_pool: Option<Pair>,
    /// Computes residual(x) + shortcut(x).
    residual: Option<Vec<Layer>>,
    /// Computes x * multiply(x).
    multiply: Option<Vec<Layer>>,
    /// Joins the channels of these branches.
    concat: Option<Vec<Vec<Layer>>>,
    /// Cuts the channels into this many parts, or into parts of these sizes.
    split: Option<Parts>,
    /// The number of groups.
    channel_shuffle: Option<usize>,
    /// Repeats each row and column this often.
    upsample: Option<Pair>,
    /// How much to add on the left, right, top and bottom.
    pad: Option<Sides>,
    /// Keeps every n-th row and column.
    subsample: Option<usize>,
    stride: Option<Pair>,
    padding: Option<WrittenPadding>,
    dilation: Option<Pair>,
    groups: Option<usize>,
    eps: Option<f64>,
    ceil_mode: Option<bool>,
    count_include_pad: Option<bool>,
    shortcut: Option<Vec<Layer>>,
    /// The prefix of a quantized addition's scale and zero point.
    add: Option<String>,
    /// The prefix of a quantized product's scale and zero point.
    mul: Option<String>,
    /// The prefix of a quantized concatenation's scale and zero point.
    cat: Option<String>,
    /// Which part of a split to keep, from 0.
    part: Option<usize>,
    /// What to pad with.
    value: Option<f64>,
    /// Zero channels to put before and after the others.
    pad_channels: Option<usize>,
}

impl Table {
    /// Takes what the layer uses, and refuses what is left.
    fn into_layer(mut self) -> Result<Layer> {
        let layer = if let Some(name) = self.conv.take() {
            let (stride, dilation) = (pair(&mut self.stride, [1; 2]), pair(&mut self.dilation, [1; 2]));
            let (padding, groups) = (self.padding()?, self.groups.take().unwrap_or(1));
            ensure!(padding != Padding::Same || stride == [1; 2], "padding = \"same\" needs a stride of 1");
            Layer::Conv { name, stride, padding, dilation, groups, eps: self.eps()? }
        } else if let Some(name) = self.linear.take() {
            Layer::Linear { name, eps: self.eps()? }
        } else if let Some(name) = self.batch_norm.take() {
            Layer::BatchNorm { name, eps: self.eps()? }
        } else if let Some(slope) = self.leaky_relu.take() {
            Layer::LeakyRelu(slope)
        } else if let Some(range) = self.hardtanh.take() {
            Layer::Hardtanh(range)
        } else if let Some(kernel) = self.max_pool.take() {
            Layer::MaxPool { pool: self.pool(kernel.get())?, dilation: pair(&mut self.dilation, [1; 2]) }
        } else if let Some(kernel) = self.avg_pool.take() {
            let count_include_pad = self.count_include_pad.take().unwrap_or(true);
            Layer::AvgPool { pool: self.pool(kernel.get())?, count_include_pad }
        } else if let Some(size) = self.adaptive_avg_pool.take() {
            Layer::AdaptiveAvgPool(size.get())
        } else if let Some(body) = self.residual.take() {
            Layer::Residual { body, shortcut: self.shortcut.take().unwrap_or_default(), add: self.add.take() }
        } else if let Some(gate) = self.multiply.take() {
            Layer::Multiply { gate, mul: self.mul.take() }
        } else if let Some(branches) = self.concat.take() {
            ensure!(!branches.is_empty(), "concat needs a list of branches, such as [[], [{{ conv = \"a\" }}]]");
            Layer::Concat { branches, cat: self.cat.take() }
        } else if let Some(parts) = self.split.take() {
            Layer::Split { parts, part: self.part.take().context("split needs `part`: which to keep, from 0")? }
        } else if let Some(groups) = self.channel_shuffle.take() {
            Layer::ChannelShuffle(groups)
        } else if let Some(factors) = self.upsample.take() {
            Layer::Upsample(factors.get())
        } else if let Some(sides) = self.pad.take() {
            let sides = match sides {
                Sides::All(all) => [all; 4],
                Sides::Columns([left, right]) => [left, right, 0, 0],
                Sides::Each(each) => each,
            };
            Layer::Pad { sides, value: self.value.take().unwrap_or(0.0) }
        } else if let Some(stride) = self.subsample.take() {
            Layer::Subsample { stride, pad_channels: self.pad_channels.take().unwrap_or(0) }
        } else {
            bail!(
                "a layer needs one of conv, linear, batch_norm, leaky_relu, hardtanh, max_pool, avg_pool, \
                 adaptive_avg_pool, residual, multiply, concat, split, channel_shuffle, upsample, pad or subsample"
            );
        };
        if let Some(key) = toml::Table::try_from(&self)?.keys().next() {
            bail!("`{key}` is not an option of {layer}");
        }
        Ok(layer)
    }

    fn padding(&mut self) -> Result<Padding> {
        Ok(match self.padding.take() {
            None => Padding::Each([0; 2]),
            Some(WrittenPadding::Pair(pair)) => Padding::Each(pair.get()),
            Some(WrittenPadding::Word(word)) if word.eq_ignore_ascii_case("valid") => Padding::Each([0; 2]),
            Some(WrittenPadding::Word(word)) if word.eq_ignore_ascii_case("same") => Padding::Same,
            Some(WrittenPadding::Word(word)) => bail!("padding is a number, \"same\" or \"valid\", not {word:?}"),
        })
    }

    fn eps(&mut self) -> Result<f64> {
        let eps = self.eps.take().unwrap_or(EPS);
        ensure!(eps >= 0.0 && eps.is_finite(), "eps must be a number from 0 up, not {eps}");
        Ok(eps)
    }

    fn pool(&mut self, kernel: [usize; 2]) -> Result<Pool> {
        let Padding::Each(padding) = self.padding()? else { bail!("a pool's padding is a number") };
        let ceil_mode = self.ceil_mode.take().unwrap_or(false);
        Ok(Pool { kernel, stride: pair(&mut self.stride, kernel), padding, ceil_mode })
    }

    fn of_pool(pool: Pool) -> Self {
        Self {
            stride: Pair::unless(pool.stride, pool.kernel),
            padding: Pair::unless(pool.padding, [0; 2]).map(WrittenPadding::Pair),
            ceil_mode: unless(pool.ceil_mode, false),
            ..Self::default()
        }
    }
}

fn pair(option: &mut Option<Pair>, default: [usize; 2]) -> [usize; 2] {
    option.take().map_or(default, Pair::get)
}

fn unless<T: PartialEq>(value: T, default: T) -> Option<T> {
    (value != default).then_some(value)
}

/// Leaves out every option that has its default, so that equal layers are written alike.
impl From<Layer> for Written {
    fn from(layer: Layer) -> Self {
        let blank = Table::default();
        Self::Table(Box::new(match layer {
            Layer::Word(word) => return Self::Word(word),
            Layer::Conv { name, stride, padding, dilation, groups, eps } => Table {
                conv: Some(name),
                stride: Pair::unless(stride, [1; 2]),
                padding: match padding {
                    Padding::Each(each) => Pair::unless(each, [0; 2]).map(WrittenPadding::Pair),
                    Padding::Same => Some(WrittenPadding::Word("same".into())),
                },
                dilation: Pair::unless(dilation, [1; 2]),
                groups: unless(groups, 1),
                eps: unless(eps, EPS),
                ..blank
            },
            Layer::Linear { name, eps } => Table { linear: Some(name), eps: unless(eps, EPS), ..blank },
            Layer::BatchNorm { name, eps } => Table { batch_norm: Some(name), eps: unless(eps, EPS), ..blank },
            Layer::LeakyRelu(slope) => Table { leaky_relu: Some(slope), ..blank },
            Layer::Hardtanh(range) => Table { hardtanh: Some(range), ..blank },
            Layer::MaxPool { pool, dilation } => {
                let dilation = Pair::unless(dilation, [1; 2]);
                Table { max_pool: Some(pool.kernel.into()), dilation, ..Table::of_pool(pool) }
            }
            Layer::AvgPool { pool, count_include_pad } => {
                let count_include_pad = unless(count_include_pad, true);
                Table { avg_pool: Some(pool.kernel.into()), count_include_pad, ..Table::of_pool(pool) }
            }
            Layer::AdaptiveAvgPool(size) => Table { adaptive_avg_pool: Some(size.into()), ..blank },
            Layer::Residual { body, shortcut, add } => {
                Table { residual: Some(body), shortcut: unless(shortcut, Vec::new()), add, ..blank }
            }
            Layer::Multiply { gate, mul } => Table { multiply: Some(gate), mul, ..blank },
            Layer::Concat { branches, cat } => Table { concat: Some(branches), cat, ..blank },
            Layer::Split { parts, part } => Table { split: Some(parts), part: Some(part), ..blank },
            Layer::ChannelShuffle(groups) => Table { channel_shuffle: Some(groups), ..blank },
            Layer::Upsample(factors) => Table { upsample: Some(factors.into()), ..blank },
            Layer::Pad { sides, value } => Table { pad: Some(Sides::Each(sides)), value: unless(value, 0.0), ..blank },
            Layer::Subsample { stride, pad_channels } => {
                Table { subsample: Some(stride), pad_channels: unless(pad_channels, 0), ..blank }
            }
        }))
    }
}

impl Serialize for Layer {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Written::from(self.clone()).serialize(serializer)
    }
}

/// An untagged enum would lose the place and the cause of an error.
impl<'de> Deserialize<'de> for Layer {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl<'de> de::Visitor<'de> for Visitor {
            type Value = Layer;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a layer such as \"relu\" or { conv = \"conv1\", padding = 1 }")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Layer, E> {
                Word::deserialize(de::value::StringDeserializer::new(text.to_ascii_lowercase())).map(Layer::Word)
            }

            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Layer, A::Error> {
                Table::deserialize(de::value::MapAccessDeserializer::new(map))?.into_layer().map_err(de::Error::custom)
            }
        }

        deserializer.deserialize_any(Visitor)
    }
}

impl JsonSchema for Layer {
    fn schema_name() -> Cow<'static, str> {
        "Layer".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [generator.subschema_for::<Word>(), generator.subschema_for::<Table>()] })
    }
}
