//! What the name of one of FX's quantizers says about its place.
//!
//! A converted model names each after the module in which the value arose, with underscores for dots:
//! `layer1_0_scale_0`. Where that module is not quantized at all, the name is its reader's, with `_input`.

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
};

use anyhow::Result;

use crate::{
    graph::Quantizer,
    import::{
        layers::Word,
        torch::{
            names::{is_within, join, last_part, parent, position},
            quantizers::{Quantizers, Spare, Stage, fx_scale},
            steps::{INPUT, Steps},
        },
    },
};

/// What gave the values that a quantizer takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    /// The model's input, or a step that was left out of quantization. The span is that of its reader.
    Unquantized,
    /// One of `torch.nn`'s modules that has no quantized form.
    FloatModule,
    /// A quantized activation that holds its own scale.
    QuantizedModule,
    /// A function that `forward` calls.
    Function,
    /// A float module or a function, in a file that does not list its modules.
    Unknown,
    /// Any step of a prepared model.
    Observed,
}

pub struct Clue<'s> {
    pub name: &'s str,
    pub quantizer: Option<Quantizer>,
    pub source: Source,
    /// The steps that it can belong to.
    pub span: Range<usize>,
    pub is_of_flatten: bool,
    /// Whether its scale is that of a sigmoid or tanh, whatever the data.
    pub is_fixed: bool,
}

pub fn clues<'s>(steps: &Steps, quantizers: Quantizers, spares: &[Spare<'s>]) -> Result<Vec<Clue<'s>>> {
    let modules = Modules::new(steps, quantizers);
    let clue = |spare: &Spare<'s>| {
        let (source, module, span) = match (quantizers.stage, fx_scale(spare.name)) {
            (Stage::Prepared, _) => (Source::Observed, String::new(), modules.after_anchors(spare.name)),
            (_, Some((stem, _))) if spare.is_fx => modules.locate(stem),
            _ => (Source::QuantizedModule, spare.name.into(), steps.span_of(spare.name)),
        };
        Ok(Clue {
            name: spare.name,
            quantizer: quantizers.read(spare.name)?,
            source,
            span,
            is_of_flatten: last_part(&module).to_lowercase().contains("flatten"),
            is_fixed: quantizers.fixed_scale(spare.name).is_some(),
        })
    };
    spares.iter().map(clue).collect()
}

/// The modules that the graph calls, and those that hold them.
struct Modules<'a> {
    steps: &'a Steps<'a>,
    quantizers: Quantizers<'a>,
    /// By their names with underscores.
    known: HashMap<String, &'a str>,
    containers: HashSet<&'a str>,
}

impl<'a> Modules<'a> {
    fn new(steps: &'a Steps, quantizers: Quantizers<'a>) -> Self {
        let listed = quantizers.state.versions.keys().map(String::as_str);
        let mut modules: Vec<_> = listed.chain(steps.weighted().map(|(_, prefix)| prefix)).collect();
        let mut containers = HashSet::from([""]);
        for mut module in modules.iter().copied() {
            while !module.is_empty() {
                module = parent(module);
                containers.insert(module);
            }
        }
        modules.extend(&containers);
        modules.sort_unstable();
        let known = modules.into_iter().map(|module| (module.replace('.', "_"), module)).collect();
        Self { steps, quantizers, known, containers }
    }

    /// Whether the graph calls it whole. FX traces through every class that is not PyTorch's own.
    fn is_leaf(&self, module: &str) -> bool {
        self.quantizers.state.versions.contains_key(module) && !self.containers.contains(module)
    }

    fn locate(&self, stem: &str) -> (Source, String, Range<usize>) {
        let (root, own) = (parent(stem), last_part(stem));
        let reader = own.strip_suffix("_input");
        let module = self.dotted(&join(root, reader.unwrap_or(own)).replace('.', "_"));
        let weighted = self.steps.weighted().find(|&(_, prefix)| prefix == module).map(|(index, _)| index..index + 1);
        let source = match reader {
            Some(_) => Source::Unquantized,
            None if weighted.is_some() || self.is_leaf(&module) => Source::FloatModule,
            None if self.quantizers.state.versions.is_empty() && !self.containers.contains(&*module) => Source::Unknown,
            None => Source::Function,
        };
        let mut span = weighted.unwrap_or_else(|| self.steps.span_of(&module));
        if source == Source::FloatModule {
            span.start = span.start.max(self.earliest_in_sequence(&module, span.end).unwrap_or(INPUT));
        }
        (source, module, span)
    }

    /// A module that has no weights and calls only functions is not listed, but its container is.
    fn dotted(&self, name: &str) -> String {
        let splits = name.rmatch_indices('_').map(|(at, _)| (&name[..at], &name[at + 1..]));
        let mut splits = [(name, "")].into_iter().chain(splits);
        let found = splits.find_map(|(outer, inner)| {
            let outer = self.known.get(outer).filter(|outer| inner.is_empty() || self.containers.contains(*outer))?;
            Some(join(outer, inner))
        });
        found.unwrap_or_else(|| name.into())
    }

    /// If only leaves stand between a module of a `Sequential` and the layer at the step `next`, then no
    /// more steps than that do. Lists often leave dropout out, so it is not counted.
    fn earliest_in_sequence(&self, module: &str, next: usize) -> Option<usize> {
        let (container, layer) = (parent(module), self.steps.all.get(next)?.prefix.as_deref()?);
        let between = position(module)? + 1..position(layer).filter(|_| parent(layer) == container)?;
        between.clone().all(|place| self.is_leaf(&join(container, &place.to_string()))).then_some(())?;
        let counts =
            |&index: &usize| ![Word::Dropout, Word::Dequantize].iter().any(|&word| self.steps.all[index].is(word));
        (INPUT..next).rev().filter(counts).nth(between.len())
    }

    /// A prepared model lists its outermost modules, fake quantizers among them, in the order of their
    /// first use. So a fake quantizer comes after each layer that starts a module listed before it.
    fn after_anchors(&self, name: &str) -> Range<usize> {
        let root = parent(name);
        let starts_module = |prefix: &str| {
            let inner = prefix.strip_prefix(root).unwrap_or(prefix).trim_start_matches('.');
            inner.split('.').skip(1).all(|part| part == "0")
        };
        let earlier = self.quantizers.state.names().take_while(|other| !is_within(other, name));
        let earlier: HashSet<_> = earlier.map(parent).collect();
        let mut firsts = HashMap::new();
        self.steps.weighted().rev().for_each(|(index, prefix)| _ = firsts.insert(prefix, index));
        let anchors = firsts.into_iter().filter(|&(prefix, index)| {
            let is_in_order =
                self.steps.all[..index].iter().enumerate().all(|(at, step)| step.parallel == 0 || at + 1 < index);
            is_in_order && starts_module(prefix) && earlier.contains(prefix)
        });
        anchors.map(|(_, index)| index).max().unwrap_or(INPUT)..self.steps.all.len()
    }
}
