//! Guesses a layer list from the names and shapes of the tensors.
//!
//! The names give the order of the layers, their batch norms and the residual blocks. They also
//! hint at where the image shrinks. Each common style of network is then fitted to those hints,
//! so that the image reaches the size that the first dense layer takes.

use std::{cmp::Reverse, collections::HashMap};

use super::{
    names::{last_part, parent},
    shapes::{square, window},
    state::{StateDict, weight_owner},
};
use crate::{
    graph::{Shape, Window},
    import::layers::{EPS, Layer, LayerList, Padding, Pool, Word},
};

const MOST_LAYERS: usize = 512;
/// How many ways of shrinking the image are offered.
const MOST_FITS: usize = 8;
/// How much worse than the best a fit may be.
const MARGIN: u32 = 5;

/// `stated` has the layers that a pickled module holds, whose settings need no guess.
pub fn layers(state: &StateDict, stated: &[&Layer], input: Shape) -> Vec<LayerList> {
    let Some(parts) = Parts::of(state, stated, input) else { return Vec::new() };
    let mut lists = Vec::new();
    // Names alone cannot tell a residual block from a plain stage, so the best of both are offered.
    for styles in [vec![Style::RESIDUAL], Style::plain().collect()] {
        let mut fits: Vec<_> = styles.into_iter().flat_map(|style| parts.fits(style)).collect();
        fits.sort_by_key(|fit| fit.cost);
        for fit in fits.iter().take_while(|fit| fit.cost <= fits[0].cost + MARGIN) {
            if lists.len() < MOST_FITS && !lists.contains(&fit.layers) {
                lists.push(fit.layers.clone());
            }
        }
    }
    // Smooth activations belong to small, shallow networks. ReLU6 comes with depthwise ones.
    let mut activations = Vec::new();
    if parts.convs.iter().any(|conv| conv.shape[1] == 1 && conv.inputs > 1) {
        activations.push([Word::Relu6, Word::Relu]);
    }
    if parts.convs.len() <= 4 {
        activations.extend([[Word::Tanh; 2], [Word::Sigmoid; 2], [Word::Tanh, Word::Sigmoid]]);
    }
    for layers in lists.clone().iter().take(2) {
        for list in activations.iter().map(|&pair| reactivated(layers, pair)) {
            if !lists.contains(&list) {
                lists.push(list);
            }
        }
    }
    lists.into_iter().map(LayerList).collect()
}

/// Replaces ReLU with one activation among the convolutions, and another after them.
fn reactivated(layers: &[Layer], [mut activation, dense]: [Word; 2]) -> Vec<Layer> {
    let mut layers = layers.to_vec();
    for layer in &mut layers {
        match layer {
            Layer::Word(Word::Flatten) => activation = dense,
            Layer::Word(word @ Word::Relu) => *word = activation,
            Layer::Residual { body, .. } => *body = reactivated(body, [activation, dense]),
            _ => {}
        }
    }
    layers
}

/// A convolution or dense layer.
struct Weighted<'s> {
    name: &'s str,
    shape: &'s [usize],
    norm: Option<&'s str>,
    /// The channels that reach a convolution.
    inputs: usize,
}

impl Weighted<'_> {
    fn is_shortcut(&self) -> bool {
        ["downsample", "shortcut", "skip"].iter().any(|word| self.name.to_lowercase().contains(word))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Shrink {
    MaxPool,
    AvgPool,
    Stride,
}

#[derive(Clone, Copy)]
struct Style {
    /// How many convolutions, from the first, are padded.
    padded: usize,
    shrink: Shrink,
    is_residual: bool,
}

impl Style {
    const RESIDUAL: Self = Self { padded: usize::MAX, shrink: Shrink::MaxPool, is_residual: true };

    fn plain() -> impl Iterator<Item = Self> {
        let shrinks = [Shrink::MaxPool, Shrink::AvgPool, Shrink::Stride];
        [usize::MAX, 0, 1]
            .into_iter()
            .flat_map(move |padded| shrinks.map(|shrink| Self { padded, shrink, is_residual: false }))
    }
}

/// The start of a list, the image after it, and how far it goes against the hints.
#[derive(Clone)]
struct Fit {
    layers: Vec<Layer>,
    image: Shape,
    cost: u32,
}

impl Fit {
    fn costing(mut self, cost: u32) -> Self {
        self.cost += cost;
        self
    }

    fn pooled(mut self, shrink: Shrink, [kernel, stride, padding]: [usize; 3]) -> Option<Self> {
        let pool = Pool { kernel: [kernel; 2], stride: [stride; 2], padding: [padding; 2], ceil_mode: false };
        let window = Window { stride: pool.stride, ..Window::sliding(pool.kernel).padded(pool.padding) };
        self.image = window.output(self.image, self.image.channels).ok()?;
        self.layers.push(match shrink {
            Shrink::AvgPool => Layer::AvgPool { pool, count_include_pad: true },
            _ => Layer::MaxPool { pool, dilation: [1; 2] },
        });
        Some(self)
    }

    fn rectified(mut self) -> Self {
        self.layers.push(Layer::Word(Word::Relu));
        self
    }
}

struct Parts<'s> {
    stated: &'s [&'s Layer],
    /// A prefix of all names that the list leaves out.
    wrapper: &'s str,
    input: Shape,
    convs: Vec<Weighted<'s>>,
    dense: Vec<Weighted<'s>>,
}

impl<'s> Parts<'s> {
    fn of(state: &'s StateDict, stated: &'s [&'s Layer], mut input: Shape) -> Option<Self> {
        let usable = state.weighted_layers().filter(|(_, weight)| weight.shape.len() > 1 && weight.len() > 0);
        let mut all: Vec<_> =
            usable.map(|(name, weight)| Weighted { name, shape: &weight.shape, norm: None, inputs: 0 }).collect();
        let norms: Vec<_> = state.names().filter(|name| last_part(name) == "running_var").map(parent).collect();
        if all.is_empty() || all.len().max(norms.len()) > MOST_LAYERS {
            return None;
        }
        let places: HashMap<_, _> = state
            .names()
            .enumerate()
            .map(|(place, name)| (weight_owner(name).unwrap_or(parent(name)), place))
            .collect();
        for norm in norms {
            let channels = state.peek(norm, "running_var")?.len();
            let is_fused = all.iter().any(|layer| layer.name == parent(norm));

            let rank = |layer: &&mut Weighted| {
                let is_sibling = parent(layer.name) == parent(norm);
                let is_namesake = is_sibling && digits(last_part(layer.name)) == digits(last_part(norm));
                let (own, other) = (places.get(norm), places.get(layer.name));
                (is_namesake, is_sibling, other < own, Reverse(own.zip(other).map(|(own, other)| own.abs_diff(*other))))
            };
            if !is_fused {
                all.iter_mut()
                    .filter(|layer| layer.norm.is_none() && layer.shape[0] == channels)
                    .max_by_key(rank)?
                    .norm = Some(norm);
            }
        }
        let wrapper = ["module.", "_orig_mod.", ""]
            .into_iter()
            .find(|wrapper| all.iter().all(|layer| layer.name.starts_with(wrapper)))?;
        let (mut convs, dense): (Vec<_>, _) = all.into_iter().partition(|layer| layer.shape.len() == 4);

        if let (Some(first), 1) = (convs.first(), input.pixels()) {
            input = square(input, first.shape[1]).ok()?;
        }
        let mut channels = input.channels;
        for conv in convs.iter_mut().filter(|conv| !conv.is_shortcut()) {
            (conv.inputs, channels) = (channels, conv.shape[0]);
        }
        Some(Self { stated, wrapper, input, convs, dense })
    }

    fn fits(&self, style: Style) -> Vec<Fit> {
        const KEPT: usize = 3;
        let has_blocks = self.convs.iter().any(|conv| block_of(conv.name).is_some());
        let cost = match (style.shrink, style.padded) {
            (Shrink::MaxPool, 0 | usize::MAX) => 0,
            (_, 0 | usize::MAX) => 1,
            _ => 2,
        };
        let mut fits = vec![Fit { layers: Vec::new(), image: self.input, cost }];
        fits.retain(|_| has_blocks || !style.is_residual);
        let block = |conv: &Weighted<'s>| block_of(conv.name).filter(|_| style.is_residual);
        let mut index = 0;
        for unit in self.convs.chunk_by(|a, b| block(a).is_some() && block(a) == block(b)) {
            let extend =
                |fit| if block(&unit[0]).is_some() { self.blocks(fit, unit) } else { self.steps(fit, index, style) };
            let mut longer: Vec<_> = std::mem::take(&mut fits).into_iter().flat_map(extend).collect();
            longer.sort_by_key(|fit| (fit.image.height, fit.image.width, fit.cost));
            fits =
                longer.chunk_by(|a, b| a.image == b.image).flat_map(|alike| alike.iter().take(KEPT).cloned()).collect();
            fits.sort_by_key(|fit| fit.cost);
            fits.truncate(16 * KEPT);
            index += unit.len();
        }
        fits.into_iter().filter_map(|fit| self.finished(fit, style)).collect()
    }

    /// A convolution outside any block, with and without shrinking the image.
    fn steps(&self, fit: Fit, index: usize, style: Style) -> Vec<Fit> {
        let (conv, next) = (&self.convs[index], self.convs.get(index + 1));
        let is_padded = index < style.padded;
        let is_output = next.is_none() && self.dense.is_empty();
        let with = |stride: usize| {
            self.conv(fit.clone(), conv, stride, is_padded).map(|fit| if is_output { fit } else { fit.rectified() })
        };
        let choices = if conv.is_shortcut() {
            Vec::new()
        } else if style.is_residual && conv.shape[2] == 7 {
            vec![(with(2).and_then(|fit| fit.pooled(style.shrink, [3, 2, 1])), 0)]
        } else if style.is_residual {
            vec![(with(1), 0), (with(2), 3), (with(1).and_then(|fit| fit.pooled(style.shrink, [3, 2, 1])), 3)]
        } else if style.shrink == Shrink::Stride {
            let widens = next.is_some_and(|next| conv.shape[1] == 1 && next.shape[0] > conv.shape[0])
                || conv.shape[0] > conv.inputs;
            let hint = match conv.shape[2] {
                1 => -6,
                kernel if kernel % 2 == 0 => 3,
                _ if widens && index > 0 => 1,
                _ if index == 0 => 0,
                _ => -3,
            };
            let against = self.pool_hint(index).max(2) as u32 - 2;
            vec![(with(1), hint.max(0) as u32 + against), (with(2), (-hint).max(0) as u32 + against)]
        } else {
            let hint = self.pool_hint(index);
            let pooled = |window| with(1).and_then(|fit| fit.pooled(style.shrink, window));
            let against = (-hint).max(0) as u32;
            vec![(with(1), hint.max(0) as u32), (pooled([2, 2, 0]), against), (pooled([3, 2, 0]), against + 3)]
        };
        choices.into_iter().filter_map(|(fit, cost)| Some(fit?.costing(cost))).collect()
    }

    /// Positive if a pool probably follows a convolution, and negative if not.
    fn pool_hint(&self, index: usize) -> i32 {
        let conv = &self.convs[index];
        let Some(next) = self.convs.get(index + 1) else { return 2 };
        let (own, other) = (digits(last_part(conv.name)), digits(last_part(next.name)));
        let is_numbered = |name: &str| last_part(name).parse::<usize>().is_ok();
        let is_sibling = parent(conv.name) == parent(next.name);
        match (&own[..], &other[..]) {
            // A `Sequential` has a place for each batch norm, activation and pool.
            (&[own], &[other]) if is_sibling && is_numbered(conv.name) && is_numbered(next.name) => {
                if other > own.saturating_add(2 + usize::from(conv.norm.is_some())) { 4 } else { -4 }
            }
            (&[stage, _], &[other, _]) => {
                if stage == other {
                    -4
                } else {
                    4
                }
            }
            _ if next.shape[0] > conv.shape[0] => 1,
            _ => -1,
        }
    }

    /// A residual block. It shrinks the image where it widens, unless it is the first.
    fn blocks(&self, fit: Fit, convs: &[Weighted]) -> Vec<Fit> {
        let (shortcut, body): (Vec<_>, Vec<_>) = convs.iter().partition(|conv| conv.is_shortcut());
        let is_first = !fit.layers.iter().any(|layer| matches!(layer, Layer::Residual { .. }));
        let with = |stride: usize| {
            let blank = Fit { layers: Vec::new(), ..fit.clone() };
            let strided = body.iter().position(|conv| conv.shape[2] > 1).unwrap_or(0);
            let mut branch = blank.clone();
            for (index, conv) in body.iter().enumerate() {
                branch = if index == 0 { branch } else { branch.rectified() };
                branch = self.conv(branch, conv, if index == strided { stride } else { 1 }, true)?;
            }
            let added = branch.image.channels.checked_sub(fit.image.channels);
            let shortcut = match shortcut[..] {
                [conv] => self.conv(blank, conv, stride, true).filter(|other| other.image == branch.image)?.layers,
                [] if branch.image == fit.image => Vec::new(),
                [] if added? % 2 == 0 => vec![Layer::Subsample { stride, pad_channels: added? / 2 }],
                _ => return None,
            };
            let mut layers = fit.layers.clone();
            layers.push(Layer::Residual { body: branch.layers, shortcut, add: None });
            Some(Fit { layers, ..branch }.rectified())
        };
        let changes = !shortcut.is_empty() || body.last().is_some_and(|last| last.shape[0] != fit.image.channels);
        with(if changes && !is_first { 2 } else { 1 }).into_iter().collect()
    }

    /// Appends a convolution and its batch norm. A pickled module knows its own settings.
    fn conv(&self, mut fit: Fit, conv: &Weighted, stride: usize, is_padded: bool) -> Option<Fit> {
        let padding = [2, 3].map(|axis| if is_padded { (conv.shape[axis] - 1) / 2 } else { 0 });
        let (stride, padding, dilation) = match self.stated(conv.name) {
            Some(&Layer::Conv { stride, padding, dilation, .. }) => (stride, padding, dilation),
            _ => ([stride; 2], Padding::Each(padding), [1; 2]),
        };
        let (name, groups) = (self.listed(conv.name), fit.image.channels / conv.shape[1]);
        let layer = Layer::Conv { name, stride, padding, dilation, groups, eps: EPS };
        fit.image = window(&layer, conv.shape, fit.image).ok()?.0.output(fit.image, conv.shape[0]).ok()?;
        fit.layers.push(layer);
        fit.layers.extend(self.norm(conv));
        Some(fit)
    }

    fn norm(&self, layer: &Weighted) -> Option<Layer> {
        let eps = if let Some(&Layer::BatchNorm { eps, .. }) = self.stated(layer.norm?) { eps } else { EPS };
        Some(Layer::BatchNorm { name: self.listed(layer.norm?), eps })
    }

    fn stated(&self, name: &str) -> Option<&Layer> {
        self.stated.iter().copied().find(|layer| layer.name() == Some(name))
    }

    /// Appends the dense layers, if the image fits them.
    fn finished(&self, mut fit: Fit, style: Style) -> Option<Fit> {
        let mut values = self.dense.first().map_or(fit.image.channels, |first| first.shape[1]);
        if values != fit.image.len() {
            (values == fit.image.channels && !self.convs.is_empty()).then_some(())?;
            fit.layers.push(Layer::Word(Word::GlobalAvgPool));
            fit.cost += if style.is_residual || self.dense.len() < 2 { 0 } else { 3 };
        }
        fit.layers.push(Layer::Word(Word::Flatten));
        for (index, dense) in self.dense.iter().enumerate() {
            (dense.shape[1..] == [values]).then_some(())?;
            values = dense.shape[0];
            fit = if index == 0 { fit } else { fit.rectified() };
            fit.layers.push(Layer::Linear { name: self.listed(dense.name), eps: EPS });
            fit.layers.extend(self.norm(dense));
        }
        Some(fit)
    }

    fn listed(&self, name: &str) -> String {
        name.strip_prefix(self.wrapper).unwrap_or(name).into()
    }
}

/// The block of `layer1.0.conv2` or `layer1.0.downsample.0`, which is `layer1.0`.
fn block_of(name: &str) -> Option<&str> {
    let module = if last_part(name).parse::<usize>().is_ok() { parent(name) } else { name };
    let block = parent(module);
    last_part(block).ends_with(|letter: char| letter.is_ascii_digit()).then_some(block)
}

fn digits(name: &str) -> Vec<usize> {
    name.split(|letter: char| !letter.is_ascii_digit()).filter_map(|run| run.parse().ok()).collect()
}
