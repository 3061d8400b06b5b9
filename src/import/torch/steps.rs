//! A layer list as a straight sequence of steps, with the layers that PyTorch fuses made one.

use std::ops::Range;

use anyhow::{Result, ensure};

use super::{
    names::{is_within, join, last_part, parent, position},
    state::StateDict,
};
use crate::import::layers::{EPS, Layer, Word};

const MOST_STEPS: usize = 1 << 12;

/// The index of the step that gives the model's input.
pub const INPUT: usize = 0;

pub struct Step<'l> {
    /// The model's input has none.
    pub layer: Option<&'l Layer>,
    /// The steps whose results it reads.
    pub inputs: Vec<usize>,
    /// The full prefix of its weights, if it has any.
    pub prefix: Option<String>,
    /// That of its batch norm, which may be a listed one that has moved into this layer.
    pub eps: f64,
    /// Whether it takes in the ReLU after it.
    pub has_relu: bool,
    /// How many later steps lie in other branches, which `forward` may run before this one.
    pub parallel: usize,
}

impl Step<'_> {
    /// Whether it gives the same values if a quantizer moves from before it to after it. That holds
    /// for whatever only picks among its inputs and zero.
    pub fn commutes_with_quantizers(&self) -> bool {
        matches!(
            self.layer,
            Some(
                Layer::Word(Word::Relu | Word::Dropout | Word::Flatten | Word::GlobalMaxPool | Word::Dequantize)
                    | Layer::MaxPool { .. }
                    | Layer::Split { .. }
                    | Layer::ChannelShuffle(_)
                    | Layer::Upsample(_)
                    | Layer::Subsample { .. }
                    | Layer::Pad { value: 0.0, .. }
            )
        )
    }

    pub fn is(&self, word: Word) -> bool {
        self.layer == Some(&Layer::Word(word))
    }

    /// How a message names it.
    pub fn describe(&self) -> String {
        self.layer.map_or_else(|| "the model's input".into(), Layer::to_string)
    }
}

/// Each step comes after those that it reads, and the last gives the outputs.
pub struct Steps<'l> {
    pub all: Vec<Step<'l>>,
    /// What a wrapper such as `DataParallel` put before every name of the list.
    pub wrapper: &'l str,
}

impl<'l> Steps<'l> {
    /// `has_moved` says whether the batch norm at a prefix has been fused with the layer at another.
    pub fn new(layers: &'l [Layer], wrapper: &'l str, has_moved: &dyn Fn(&str, &str) -> bool) -> Result<Self> {
        let input = Step { layer: None, inputs: Vec::new(), prefix: None, eps: EPS, has_relu: false, parallel: 0 };
        let mut steps = Self { all: vec![input], wrapper };
        steps.extend(layers, INPUT, has_moved)?;
        Ok(steps)
    }

    /// Returns the step that gives the result of these layers.
    fn extend(
        &mut self,
        mut layers: &'l [Layer],
        mut last: usize,
        has_moved: &dyn Fn(&str, &str) -> bool,
    ) -> Result<usize> {
        while let Some(layer) = layers.split_off_first() {
            ensure!(self.all.len() < MOST_STEPS, "the layer list has more than the limit of {MOST_STEPS} layers");
            let (first, mut inputs) = (self.all.len(), Vec::new());
            for branch in layer.branches() {
                let start = self.all.len();
                inputs.push(self.extend(branch, last, has_moved)?);
                let added = self.all.len() - start;
                self.all[first..start].iter_mut().for_each(|earlier| earlier.parallel += added);
            }
            let prefix = layer.name().map(|name| join(self.wrapper, name));
            let fused_eps = match (layer, &prefix, layers.first()) {
                (Layer::Conv { .. } | Layer::Linear { .. }, Some(prefix), Some(Layer::BatchNorm { name, eps })) => {
                    has_moved(&join(self.wrapper, name), prefix).then_some(*eps)
                }
                _ => None,
            };
            layers = &layers[usize::from(fused_eps.is_some())..];
            let eps = match *layer {
                Layer::Conv { eps, .. } | Layer::Linear { eps, .. } | Layer::BatchNorm { eps, .. } => {
                    fused_eps.unwrap_or(eps)
                }
                _ => EPS,
            };
            let can_fuse = prefix.is_some() || matches!(layer, Layer::Residual { .. } | Layer::Multiply { .. });
            let has_relu = can_fuse && layers.first() == Some(&Layer::Word(Word::Relu));
            layers = &layers[usize::from(has_relu)..];
            let inputs = if inputs.is_empty() { vec![last] } else { inputs };
            last = self.all.len();
            self.all.push(Step { layer: Some(layer), inputs, prefix, eps, has_relu, parallel: 0 });
        }
        Ok(last)
    }

    /// The index and the prefix of each step that has weights.
    pub fn weighted(&self) -> impl DoubleEndedIterator<Item = (usize, &str)> {
        self.all.iter().enumerate().filter_map(|(index, step)| Some((index, step.prefix.as_deref()?)))
    }

    pub fn has_integer_weights(&self, state: &StateDict, index: usize) -> bool {
        let weight = self.all[index].prefix.as_ref().and_then(|prefix| state.peek(prefix, "weight"));
        weight.is_some_and(|weight| weight.quantization.is_some())
    }

    /// The steps among which a module can run, as far as the names of the layers with weights show.
    pub fn span_of(&self, module: &str) -> Range<usize> {
        let mut own = self.weighted().filter(|&(_, prefix)| is_within(prefix, module)).map(|(index, _)| index);
        if let Some(first) = own.next() {
            let last = own.next_back().unwrap_or(first);
            let before = self.weighted().rfind(|&(index, _)| index < first).map_or(INPUT, |(index, _)| index);
            let after = self.weighted().find(|&(index, _)| index > last).map_or(self.all.len(), |(index, _)| index);
            return before + 1..after;
        }
        if module.is_empty() {
            return INPUT + 1..self.all.len();
        }
        let mut span = self.span_of(parent(module));
        let Some(place) = position(module) else { return span };
        let container = &module[..module.len() - last_part(module).len()];
        for (index, prefix) in self.weighted() {
            match prefix.strip_prefix(container).and_then(|inner| inner.split('.').next()?.parse::<usize>().ok()) {
                Some(sibling) if sibling < place => span.start = span.start.max(index + 1),
                Some(_) => span.end = span.end.min(index),
                None => {}
            }
        }
        span
    }
}
