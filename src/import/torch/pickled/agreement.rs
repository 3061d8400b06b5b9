//! Holds a layer list against a pickled module.
//!
//! A `Sequential` states its layers and their order, and the list must repeat both. A class of the
//! model's own states only which modules it holds, and the list must have a place for each of them.

use std::{cmp::Reverse, collections::HashSet, ops::Range};

use anyhow::{Result, bail, ensure};

use super::module::{Module, Role, USE_STATE_DICT};
use crate::import::{
    layers::{EPS, Layer, Padding, Pool, Word},
    torch::{
        names::{is_within, join},
        state::StateDict,
    },
};

/// `layers` has no final softmax. The module may, since that is not part of the logits.
pub fn ensure_agreement(module: &Module, layers: &[Layer], wrapper: &str, state: &StateDict) -> Result<()> {
    let mut list = List { state, wrapper, entries: Vec::new(), follows_idle: false, loose: Vec::new() };
    list.extend(layers);
    if module.layers().into_iter().any(|layer| matches!(layer, Layer::Word(Word::Softmax | Word::LogSoftmax))) {
        list.extend(&[Layer::Word(Word::Softmax)]);
    }
    list.push(None, Mark::End);
    let span = 0..list.entries.len() - 1;
    list.claim_calls(&module.calls(), span, Ends::Fixed)?;
    list.claim_loose()
}

/// A layer of the list that changes values, or else a border of a branch.
struct Entry<'a> {
    listed: Option<&'a Layer>,
    mark: Mark,
    /// Whether a flatten or a dropout was left out before it.
    follows_idle: bool,
    is_claimed: bool,
}

#[derive(PartialEq)]
enum Mark {
    /// In its canonical spelling.
    Layer(Layer),
    Start,
    End,
}

/// Whether some calls fill their span of the list, or lie anywhere in it.
#[derive(Clone, Copy, PartialEq)]
enum Ends {
    Fixed,
    Free,
}

struct List<'a> {
    state: &'a StateDict<'a>,
    wrapper: &'a str,
    entries: Vec<Entry<'a>>,
    follows_idle: bool,
    /// Runs of layers with no weights to show their place. They take what the others leave.
    loose: Vec<(Vec<&'a Module>, Range<usize>)>,
}

impl<'a> List<'a> {
    fn extend(&mut self, layers: &'a [Layer]) {
        for layer in layers {
            let branches = layer.branches();
            for branch in &branches {
                self.push(Some(layer), Mark::Start);
                self.extend(branch);
            }
            match branches[..] {
                [] if is_idle(layer) => self.follows_idle = true,
                [] => self.push(Some(layer), Mark::Layer(self.canonical(layer, self.wrapper))),
                _ => self.push(None, Mark::End),
            }
        }
    }

    fn push(&mut self, listed: Option<&'a Layer>, mark: Mark) {
        let follows_idle = std::mem::take(&mut self.follows_idle);
        self.entries.push(Entry { listed, mark, follows_idle, is_claimed: false });
    }

    /// One spelling for each function.
    fn canonical(&self, layer: &Layer, wrapper: &str) -> Layer {
        let mut layer = layer.clone();
        if let Layer::Conv { name, .. } | Layer::Linear { name, .. } | Layer::BatchNorm { name, .. } = &mut layer {
            *name = join(wrapper, name);
        }
        match &mut layer {
            Layer::Conv { name, padding, dilation, eps, .. } => {
                if let (Padding::Same, Some(weight)) = (*padding, self.state.weight(name))
                    && let [_, _, rows, columns] | [_, _, rows @ columns] = weight.shape[..]
                    && rows % 2 == 1
                    && columns % 2 == 1
                {
                    *padding =
                        Padding::Each([dilation[0].saturating_mul(rows / 2), dilation[1].saturating_mul(columns / 2)]);
                }
                *eps = EPS;
            }
            Layer::Linear { eps, .. } => *eps = EPS,
            Layer::AvgPool { pool: Pool { padding: [0, 0], .. }, count_include_pad } => *count_include_pad = true,
            Layer::AdaptiveAvgPool([1, 1]) => return Layer::Word(Word::GlobalAvgPool),
            Layer::Hardtanh([0.0, 6.0]) => return Layer::Word(Word::Relu6),
            Layer::Word(Word::LogSoftmax) => return Layer::Word(Word::Softmax),
            Layer::Pad { sides, .. } if self.state.is_one_dimensional() => sides[2..].fill(0),
            _ => {}
        }
        layer
    }

    /// Finds the entries of modules that are called in turn. Unknown code takes those between the layers.
    fn claim_calls(&mut self, calls: &[&'a Module], span: Range<usize>, ends: Ends) -> Result<()> {
        let calls: Vec<_> = calls.iter().copied().filter(|call| !call.layer().is_some_and(is_idle)).collect();
        if ends == Ends::Free && calls.iter().all(|call| call.layer().is_some_and(|layer| layer.name().is_none())) {
            self.loose.push((calls, span));
            return Ok(());
        }
        let runs: Vec<_> = calls.chunk_by(|a, b| a.layer().is_some() == b.layer().is_some()).collect();
        let (mut next, mut unknown) = (span.start, &[][..]);
        for (index, &run) in runs.iter().enumerate() {
            if run[0].layer().is_none() {
                unknown = run;
                continue;
            }
            let first = unknown.iter().filter_map(|module| self.owned(module, next..span.end)).map(|own| own.end).max();
            let first = first.unwrap_or(next);
            let starts = match ends {
                Ends::Fixed if index == 0 => next..next + 1,
                Ends::Fixed if index + 1 == runs.len() => first.max(span.end.saturating_sub(run.len()))..span.end + 1,
                _ => first..span.end + 1,
            };
            let start = self.claim_run(run, starts)?;
            self.claim_unknown(std::mem::take(&mut unknown), next..start, Ends::Fixed)?;
            next = start + run.len();
        }
        if ends == Ends::Fixed && unknown.is_empty() && next < span.end {
            bail!("the pickled module ends where the layer list goes on with {}", self.describe(next));
        }
        self.claim_unknown(unknown, next..span.end.max(next), ends)
    }

    fn claim_unknown(&mut self, modules: &[&'a Module], span: Range<usize>, ends: Ends) -> Result<()> {
        for module in modules {
            ensure!(
                ends == Ends::Free || !span.is_empty() || self.entries[span.end].follows_idle,
                "the layer list has nothing for {}: write \"dropout\" there if it changes no value",
                module.describe()
            );
            let Role::Unknown(children) = &module.role else { continue };
            // It runs between the layers with weights that lie outside it.
            let own = self.owned(module, span.clone()).unwrap_or(span.clone());
            let has_weights = |index: &usize| self.name(*index).is_some();
            let start = (span.start..own.start).rfind(has_weights).map_or(span.start, |before| before + 1);
            let end = (own.end..span.end).find(has_weights).unwrap_or(span.end);
            let mut seen = HashSet::new();
            for child in children.iter().filter(|child| seen.insert(child.identity)) {
                self.claim_calls(&child.calls(), start..end, Ends::Free)?;
            }
        }
        Ok(())
    }

    fn claim_loose(&mut self) -> Result<()> {
        let mut loose = std::mem::take(&mut self.loose);
        loose.sort_by_key(|(run, span)| (Reverse(run.len()), span.end, Reverse(span.start)));
        let mut seen = HashSet::new();
        for (run, span) in loose {
            let Some(first) = run.first().filter(|first| seen.insert(first.identity)) else { continue };
            let mut starts = span.start..(span.end + 1).saturating_sub(run.len());
            let Some(start) = starts.find(|&start| self.agreeing(&run, start) == run.len()) else {
                let layers: Vec<_> = run.iter().filter_map(|call| call.layer()).map(Layer::to_string).collect();
                bail!(
                    "{} gives {}, but the layer list has no such layer left for it: correct the list or, {USE_STATE_DICT}",
                    first.describe(),
                    layers.join(", ")
                );
            };
            self.claim_run(&run, start..start + 1)?;
        }
        Ok(())
    }

    /// Takes the entries of some layers at the first of these starts that fits, and returns that.
    fn claim_run(&mut self, run: &[&Module], starts: Range<usize>) -> Result<usize> {
        let named = run.iter().enumerate().find_map(|(offset, call)| {
            let name = call.layer()?.name()?;
            starts.clone().find(|start| self.name(start + offset) == Some(name))
        });
        let best = named.or_else(|| starts.clone().rev().max_by_key(|&start| self.agreeing(run, start)));
        let start = best.unwrap_or(starts.start);
        let count = self.agreeing(run, start);
        if let Some((call, layer)) = run.get(count).and_then(|call| Some((call, call.layer()?))) {
            bail!("{} is {layer}, but the layer list has {} there", call.describe(), self.describe(start + count));
        }
        let starts_branch = start > 0 && self.entries[start - 1].mark == Mark::Start;
        ensure!(
            !(starts_branch && matches!(run[0].role, Role::Layer { is_in_place: true, .. })),
            "{} works in place at the start of a branch, and so changes what the other branches read: list it \
             before the block, or make it with `inplace=False`",
            run[0].describe()
        );
        self.entries[start..start + count].iter_mut().for_each(|entry| entry.is_claimed = true);
        Ok(start)
    }

    /// How many of these layers, from the first, the list repeats from `start` on. One with weights may
    /// be held, and so claimed, only once, but the list may call it again.
    fn agreeing(&self, run: &[&Module], start: usize) -> usize {
        let agrees = |(call, entry): &(&&Module, &Entry)| {
            !entry.is_claimed && call.layer().is_some_and(|layer| entry.mark == Mark::Layer(self.canonical(layer, "")))
        };
        run.iter().zip(self.entries.iter().skip(start)).take_while(agrees).count()
    }

    /// From the first to the last entry in a span whose weights lie in a module.
    fn owned(&self, module: &Module, span: Range<usize>) -> Option<Range<usize>> {
        let mut own = span.filter(|&index| self.name(index).is_some_and(|name| is_within(name, &module.prefix)));
        let first = own.next()?;
        Some(first..own.next_back().unwrap_or(first) + 1)
    }

    fn name(&self, index: usize) -> Option<&str> {
        if let Mark::Layer(layer) = &self.entries.get(index)?.mark { layer.name() } else { None }
    }

    fn describe(&self, index: usize) -> String {
        self.entries.get(index).and_then(|entry| entry.listed).map_or_else(|| "nothing more".into(), Layer::to_string)
    }
}

/// Lists often leave these out, as they change no value.
fn is_idle(layer: &Layer) -> bool {
    matches!(layer, Layer::Word(Word::Flatten | Word::Dropout | Word::Dequantize))
}
