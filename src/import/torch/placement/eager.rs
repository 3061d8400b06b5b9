//! Places the quantizers of eager mode, each of which belongs to a module that the model's author named.

use alphanumeric_sort::compare_str;
use anyhow::{Context, Result, bail, ensure};

use super::place::{Place, Reads};
use crate::{
    graph::Quantizer,
    import::{
        layers::{Layer, Word},
        torch::{
            names::{is_within, join, last_part, parent, position, some_of},
            quantizers::{Quantizers, Spare, Stage},
            steps::{INPUT, Steps},
        },
    },
};

/// The kinds of module that hold a quantizer and no weights.
#[derive(Clone, Copy, PartialEq)]
enum Holder {
    /// A `QuantStub`.
    Stub,
    /// A `FloatFunctional`, with the name of its operation.
    Functional(&'static str),
    LeakyRelu,
    Hardswish,
    /// ReLU6 or hardtanh.
    Clip,
    /// An activation whose fake quantizer always has this scale.
    Fixed(f64),
}

const OPERATIONS: [&str; 3] = ["add", "mul", "cat"];

pub fn place(steps: &Steps, quantizers: Quantizers, spares: &[Spare]) -> Result<Vec<Place>> {
    let mut modules = Modules { steps, quantizers, spares, is_used: vec![false; spares.len()] };
    match quantizers.stage {
        Stage::Converted => modules.place_converted(),
        _ => modules.place_prepared(),
    }
}

struct Modules<'a> {
    steps: &'a Steps<'a>,
    quantizers: Quantizers<'a>,
    spares: &'a [Spare<'a>],
    is_used: Vec<bool>,
}

impl Modules<'_> {
    fn place_prepared(&mut self) -> Result<Vec<Place>> {
        let steps = self.steps;
        let place = |index: usize| {
            let step = &steps.all[index];
            let quantizer = match &step.prefix {
                Some(prefix) => self.quantizers.of_layer(prefix),
                None if index == INPUT => self.stub(INPUT),
                None => self.own(index),
            };
            Ok(Place::PLAIN.with(quantizer.with_context(|| format!("at {}", step.describe()))?))
        };
        (0..steps.all.len()).map(place).collect()
    }

    /// The file does not say where `forward` calls its stubs. So between a step that is known to run on
    /// codes and one that is known not to, there must be none for which it would matter.
    fn place_converted(&mut self) -> Result<Vec<Place>> {
        let (steps, state) = (self.steps, self.quantizers.state);
        let mut places = vec![Place::FLOAT];
        if steps.weighted().next().is_some_and(|(first, _)| steps.has_integer_weights(state, first)) {
            places[INPUT].quantizer = self.stub(INPUT).context("the model's input")?;
        }
        // For each step, the latest one before it that was only assumed to run as its input does.
        let mut assumed: Vec<Option<usize>> = vec![None];
        for (index, step) in steps.all.iter().enumerate().skip(1) {
            let (place, doubt) =
                self.place_step(index, &mut places, &assumed).with_context(|| format!("at {}", step.describe()))?;
            places.push(place);
            assumed.push(doubt);
        }
        // A pool before the outputs is taken to be quantized, but an activation often follows the `DeQuantStub`.
        let last = steps.all.len() - 1;
        let is_activation = |&index: &usize| !is_average(steps.all[index].layer);
        if let Some(index) = assumed[last].filter(is_activation)
            && places[last].reads == Reads::Quantized
            && !self.is_wrapped()
        {
            bail!(
                "the file does not say whether the last {} runs on codes: write \"dequantize\" in the layer list, \
                 before it or after it, where `forward` calls its DeQuantStub",
                steps.all[index].describe()
            );
        }
        Ok(places)
    }

    /// Also gives the latest step, up to this one, whose place is assumed.
    fn place_step(
        &mut self,
        index: usize,
        places: &mut [Place],
        assumed: &[Option<usize>],
    ) -> Result<(Place, Option<usize>)> {
        let (steps, step) = (self.steps, &self.steps.all[index]);
        let input = step.inputs[0];
        let has_codes = step.inputs.iter().any(|&input| places[input].is_quantized());
        if step.is(Word::Dequantize) {
            return Ok((Place::FLOAT, None));
        }
        if step.prefix.is_some() || step.is(Word::Silu) {
            let needs_codes = steps.has_integer_weights(self.quantizers.state, index);
            if let Some(doubtful) = assumed[input].filter(|_| needs_codes != has_codes) {
                bail!(
                    "the model changes between integers and floats before it, and the file does not say on which \
                     side of {}: write \"dequantize\" in the layer list where `forward` does, or export the model \
                     to ONNX",
                    steps.all[doubtful].describe()
                );
            }
            let Some(prefix) = step.prefix.as_ref().filter(|_| needs_codes) else { return Ok((Place::FLOAT, None)) };
            if !has_codes {
                places[input].quantizer = self.stub(index - 1)?;
            }
            return Ok((Place::PLAIN.with(self.quantizers.of_layer(prefix)?), None));
        }
        let place = if has_codes {
            ensure!(
                step.inputs.iter().all(|&input| places[input].is_quantized()),
                "not all its branches are quantized"
            );
            Place::PLAIN.with(self.own(index)?)
        } else {
            Place::FLOAT
        };
        let is_known = place.quantizer.is_some() || steps.all[input].is(Word::Dequantize);
        Ok(match step.commutes_with_quantizers() {
            true => (place, assumed[input]),
            false if is_known => (place, None),
            // An earlier activation stays in doubt past a pool.
            false if is_average(step.layer) => (place, assumed[input].or(Some(index))),
            false => (place, Some(index)),
        })
    }

    /// A `QuantWrapper` runs its whole model between its stubs.
    fn is_wrapped(&self) -> bool {
        self.spares.iter().filter(|spare| last_part(spare.name) == "quant").any(|stub| {
            let inner = join(parent(stub.name), "module");
            self.steps.weighted().all(|(_, prefix)| is_within(prefix, &inner))
        })
    }

    fn stub(&mut self, after: usize) -> Result<Option<Quantizer>> {
        let name = self.choose(Holder::Stub, after + 1)?;
        self.read(&name.context("its input is in floating point, and the file has no quantizer left for it")?)
    }

    /// The quantizer of a step that has no weights.
    fn own(&mut self, index: usize) -> Result<Option<Quantizer>> {
        let is_prepared = self.quantizers.stage == Stage::Prepared;
        let (holder, given) = match self.steps.all[index].layer {
            Some(Layer::Residual { add, .. }) => (Holder::Functional("add"), add),
            Some(Layer::Multiply { mul, .. }) => (Holder::Functional("mul"), mul),
            Some(Layer::Concat { cat, .. }) => (Holder::Functional("cat"), cat),
            Some(Layer::LeakyRelu(_)) => (Holder::LeakyRelu, &None),
            Some(Layer::Word(Word::Hardswish)) => (Holder::Hardswish, &None),
            Some(Layer::Word(Word::Relu6) | Layer::Hardtanh(_)) if is_prepared => (Holder::Clip, &None),
            Some(Layer::Word(Word::Sigmoid | Word::Hardsigmoid)) if is_prepared => (Holder::Fixed(1.0 / 256.0), &None),
            Some(Layer::Word(Word::Tanh)) if is_prepared => (Holder::Fixed(1.0 / 128.0), &None),
            _ => return Ok(None),
        };
        let name = match given {
            Some(name) => Some(join(self.steps.wrapper, name)),
            None => self.choose(holder, index)?,
        };
        match (name, holder) {
            (Some(name), _) => self.read(&name),
            (None, Holder::Functional(operation @ ("add" | "mul"))) if !is_prepared => {
                bail!("name its FloatFunctional with `{operation} = \"...\"`")
            }
            (None, Holder::Hardswish) if !is_prepared => bail!("the file has no quantized Hardswish for it"),
            (None, _) => Ok(None),
        }
    }

    fn read(&mut self, name: &str) -> Result<Option<Quantizer>> {
        if let Some(index) = self.spares.iter().position(|spare| spare.name == name) {
            self.is_used[index] = true;
        }
        self.quantizers.read(name)
    }

    /// The innermost module that can run at a step and suits it. Modules that differ only in their
    /// numbers serve in the order of those, and a named one that is alone serves each time.
    fn choose(&self, holder: Holder, step: usize) -> Result<Option<String>> {
        let before = self.steps.weighted().rfind(|&(index, _)| index < step).map(|(_, prefix)| prefix);
        let rank = |index: usize| {
            let name = self.spares[index].name;
            let serves_once = holder == Holder::Stub || position(name).is_some();
            let is_free = !(serves_once && self.is_used[index]);
            // A stub is no step itself, but runs just before one.
            let span = self.steps.span_of(name);
            let is_there = span.contains(&step) || holder == Holder::Stub && span.end == step;
            (is_free && is_there && self.suits(holder, name)).then(|| match holder {
                Holder::Stub => (last_part(name).to_lowercase().contains("quant"), true, 0),
                _ => (
                    position(name).is_some(),
                    before.is_some_and(|before| is_within(before, parent(name))),
                    parent(name).len(),
                ),
            })
        };
        let ranks: Vec<_> = (0..self.spares.len()).map(rank).collect();
        let Some(best) = ranks.iter().max().filter(|best| best.is_some()) else { return Ok(None) };
        let nearest: Vec<_> = (0..ranks.len()).filter(|&index| ranks[index] == *best).collect();
        let names: Vec<_> = nearest.iter().map(|&index| self.spares[index].name).collect();
        let stem = |name: &str| name.replace(|letter: char| letter.is_ascii_digit(), "");
        let are_numbered = names.iter().all(|name| stem(name) == stem(names[0]));
        let unused = nearest.iter().filter(|&&index| !self.is_used[index]).map(|&index| self.spares[index].name);
        match (unused.min_by(|a, b| compare_str(a, b)), &names[..], holder) {
            (_, &[only], _) => Ok(Some(only.into())),
            (Some(next), ..) if are_numbered => Ok(Some(next.into())),
            (.., Holder::Functional(operation)) => {
                bail!("any of {} could be its quantizer: name one with `{operation} = \"...\"`", some_of(&names))
            }
            _ => bail!("any of {} could be its quantizer: export the model to ONNX instead", some_of(&names)),
        }
    }

    /// Whether a module's name, and its scale if that is fixed, allow it to be of this kind.
    fn suits(&self, holder: Holder, name: &str) -> bool {
        let own = last_part(name).to_lowercase();
        let says = |words: &[&str]| words.iter().any(|word| own.contains(word));
        let (is_numbered, fixed) = (position(name).is_some(), self.quantizers.fixed_scale(name));
        let is_activation = says(&["relu", "act", "leak", "tanh", "sigm", "swish", "gate"]) || own.starts_with("hs");
        match holder {
            Holder::Stub => says(&["quant"]) || !is_activation && !says(&OPERATIONS),
            Holder::Functional(operation) if says(&OPERATIONS) => says(&[operation]),
            _ if says(&["quant"]) || says(&OPERATIONS) => false,
            Holder::Functional(_) => !is_activation && !is_numbered,
            _ if !is_activation && !is_numbered => false,
            Holder::Fixed(scale) => fixed == Some(scale),
            _ if fixed.is_some() => false,
            Holder::Clip => !says(&["leak", "lrelu", "swish"]),
            Holder::LeakyRelu => !says(&["relu6", "tanh", "swish"]),
            Holder::Hardswish => !says(&["relu", "leak", "tanh"]),
        }
    }
}

fn is_average(layer: Option<&Layer>) -> bool {
    matches!(layer, Some(Layer::AvgPool { .. } | Layer::AdaptiveAvgPool(_) | Layer::Word(Word::GlobalAvgPool)))
}
