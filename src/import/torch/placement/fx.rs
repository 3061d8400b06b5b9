//! Places the quantizers of FX graph mode.
//!
//! A state dict holds them in the graph's order, but not the graph. A layer of the list may have been a
//! module or a function, and quantized or left in floating point. So every way to read the list is
//! tried against the quantizers and their names, and all that fit must compute the same.

use anyhow::{Result, bail, ensure};

use super::{
    place::{Place, Reads},
    scope::{Clue, Source, clues},
};
use crate::{
    graph::Quantizer,
    import::{
        layers::{Layer, Word},
        torch::{
            names::{position, some_of},
            quantizers::{Quantizers, Spare, Stage},
            steps::{INPUT, Steps},
        },
    },
};

pub const WITHOUT_FUSION: &str =
    "prepare and convert the model without onednn's `backend_config`, or export it to ONNX";

/// How many partial readings are tried before the file counts as too doubtful.
const MOST_TRIES: usize = 1 << 16;

pub fn place(steps: &Steps, quantizers: Quantizers, spares: &[Spare]) -> Result<Vec<Place>> {
    let mut search = Search::new(steps, quantizers, spares, Fusion::Native)?;
    search.extend()?;
    let places = |reading: &[Choice]| reading.iter().map(|choice| choice.place).collect();
    match &search.found[..] {
        [] => bail!(
            "the layer list has no place for each of FX's quantizers, which are {}. It fits up to {}: check that \
             it has every layer of `forward`, dropout too",
            some_of(&spares.iter().map(|spare| spare.name).collect::<Vec<_>>()),
            steps.all[search.furthest.min(steps.all.len() - 1)].describe()
        ),
        [(_, only)] => Ok(places(only)),
        [(_, first), (_, second), ..] => {
            let differing = (0..first.len()).find(|&index| first[index].place != second[index].place);
            let step = &steps.all[differing.unwrap_or(INPUT)];
            let remedy = match quantizers.stage {
                Stage::Prepared => "save the model after `convert_fx`",
                _ => {
                    "if it ran in floating point, write \"dequantize\" before it in the layer list, and if it ran on \
                     codes and the next layer did not, after it. Or export the model with PT2E or to ONNX"
                }
            };
            bail!(
                "FX's quantizers fit the layer list in more than one way, and the file does not say how {} is \
                 quantized: {remedy}",
                step.describe()
            )
        }
    }
}

/// Refuses a file that also fits the fusions of onednn's own backend configuration.
pub fn ensure_unfused(steps: &Steps, quantizers: Quantizers, spares: &[Spare]) -> Result<()> {
    let mut search = Search::new(steps, quantizers, spares, Fusion::Onednn)?;
    let Some(fused) = (0..steps.all.len()).find(|&index| search.is_fused(index)) else { return Ok(()) };
    search.extend()?;
    ensure!(
        search.found.is_empty(),
        "its quantizers fit a model in which onednn fused {} with the layer before it, which is not supported: \
         {WITHOUT_FUSION}",
        steps.all[fused].describe()
    );
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum Fusion {
    Native,
    /// Also a convolution with an addition, and a dense layer with a leaky ReLU.
    Onednn,
}

/// Which quantizer a step takes, in one way of running it.
#[derive(Clone, Copy, PartialEq)]
enum Takes {
    Nothing,
    /// One from any of these sources.
    From(&'static [Source]),
    /// That of a functional dropout, which the runtime stores and never uses.
    Idle,
    /// In a prepared model, one that repeats its input's.
    Shared,
    /// In a prepared model, one of fixed scale.
    Fixed,
}

#[derive(Clone, Copy)]
struct Choice {
    place: Place,
    clue: Option<usize>,
    /// The last of the graph's quantizers that it or a step before it takes.
    latest: Option<usize>,
    /// The scale and zero point on which its result lies, where they are known.
    grid: Option<Grid>,
}

type Grid = (f32, i32);

fn grid(quantizer: Quantizer) -> Grid {
    (quantizer.scale, quantizer.zero)
}

/// All that decides what a reading computes: for each step that does not commute with quantizers, the
/// roundings on the way to each input, and its own place if it runs on codes.
type Meaning = Vec<(Vec<Vec<Grid>>, Option<Place>)>;

struct Search<'a> {
    steps: &'a Steps<'a>,
    stage: Stage,
    fusion: Fusion,
    clues: Vec<Clue<'a>>,
    /// The quantizer of each converted layer with integer weights.
    layers: Vec<Option<Quantizer>>,
    /// Whether some steps were left out of quantization, so that any may have been.
    is_partial: bool,
    chosen: Vec<Choice>,
    uses: Vec<usize>,
    tries: usize,
    furthest: usize,
    /// Readings that differ in meaning. Two are enough to refuse.
    found: Vec<(Meaning, Vec<Choice>)>,
}

impl<'a> Search<'a> {
    fn new(steps: &'a Steps, quantizers: Quantizers<'a>, spares: &[Spare<'a>], fusion: Fusion) -> Result<Self> {
        let count = steps.all.len();
        ensure!(spares.len() <= 2 * count, "it has {} of FX's quantizers for a list of {count} layers", spares.len());
        let clues = clues(steps, quantizers, spares)?;
        let mut layers = vec![None; count];
        let mut is_partial = clues.iter().skip(1).any(|clue| clue.source == Source::Unquantized);
        for (index, prefix) in steps.weighted().filter(|_| quantizers.stage == Stage::Converted) {
            if steps.has_integer_weights(quantizers.state, index) {
                layers[index] = quantizers.of_layer(prefix)?;
            } else {
                is_partial |= !matches!(steps.all[index].layer, Some(Layer::BatchNorm { .. }));
            }
        }
        let (stage, uses, chosen, found) = (quantizers.stage, vec![0; clues.len()], Vec::new(), Vec::new());
        Ok(Self { steps, stage, fusion, clues, layers, is_partial, chosen, uses, tries: 0, furthest: 0, found })
    }

    /// Tries each way to run the next step, and goes on from it.
    fn extend(&mut self) -> Result<()> {
        let index = self.chosen.len();
        self.tries += 1;
        self.furthest = self.furthest.max(index);
        ensure!(self.tries <= MOST_TRIES, "FX's quantizers fit the layer list in too many ways: export it to ONNX");
        let mut unused = self.clues.iter().zip(&self.uses).filter(|&(_, &uses)| uses == 0);
        if unused.any(|(clue, _)| clue.span.end <= index) || self.found.len() > 1 {
            return Ok(());
        }
        if index == self.steps.all.len() {
            self.record();
            return Ok(());
        }
        for choice in self.choices(index) {
            choice.clue.into_iter().for_each(|clue| self.uses[clue] += 1);
            self.chosen.push(choice);
            self.extend()?;
            self.chosen.pop();
            choice.clue.into_iter().for_each(|clue| self.uses[clue] -= 1);
        }
        Ok(())
    }

    fn is_fused(&self, index: usize) -> bool {
        let step = &self.steps.all[index];
        let mut before = step.inputs.iter().map(|&input| &self.steps.all[input]).filter(|before| !before.has_relu);
        self.fusion == Fusion::Onednn
            && match step.layer {
                Some(Layer::Residual { .. }) => before.any(|before| matches!(before.layer, Some(Layer::Conv { .. }))),
                Some(Layer::LeakyRelu(_)) => before.any(|before| matches!(before.layer, Some(Layer::Linear { .. }))),
                _ => false,
            }
    }

    /// How FX can run a step. It leaves in floating point what it has no quantized form for, and sigmoid,
    /// tanh and hardsigmoid unless the configuration gives them their fixed scales.
    fn ways(&self, index: usize) -> Vec<(Reads, Takes)> {
        use {Source::*, Takes::*};
        let is_prepared = self.stage == Stage::Prepared;
        let either =
            |converted: &'static [Takes], prepared: &'static [Takes]| if is_prepared { prepared } else { converted };
        let own = |converted| either(converted, &[From(&[Observed])]);
        // A list may leave out a functional dropout, whose quantizer would pass for the float form's.
        let (on_codes, has_float_form): (&[Takes], _) = match self.steps.all[index].layer {
            None => return vec![(Reads::Float, From(&[Unquantized, Observed])), (Reads::Float, Nothing)],
            Some(Layer::Word(Word::Dequantize)) => return vec![(Reads::Float, Nothing)],
            _ if self.layers[index].is_some() => return vec![(Reads::Quantized, Nothing)],
            _ if self.is_fused(index) => (&[Nothing], false),
            Some(Layer::Conv { .. } | Layer::Linear { .. }) => (own(&[]), !is_prepared),
            Some(Layer::BatchNorm { .. }) => (own(&[]), true),
            Some(Layer::Residual { .. } | Layer::Multiply { .. }) => (own(&[From(&[Function, Unknown])]), false),
            Some(Layer::LeakyRelu(_) | Layer::Word(Word::Hardswish)) => {
                (own(&[From(&[QuantizedModule, Function, Unknown])]), false)
            }
            Some(Layer::Word(Word::Dropout)) => (own(&[Idle, Nothing]), false),
            Some(Layer::Word(Word::Sigmoid | Word::Tanh | Word::Hardsigmoid)) => {
                (either(&[Nothing, Idle], &[Fixed]), true)
            }
            Some(Layer::Word(Word::Flatten | Word::GlobalMaxPool) | Layer::Upsample(_) | Layer::ChannelShuffle(_)) => {
                (either(&[Nothing, Idle], &[Shared]), true)
            }
            Some(Layer::Split { .. }) => (either(&[Nothing], &[Shared]), true),
            Some(
                Layer::Word(Word::Silu | Word::Gelu | Word::GeluTanh) | Layer::Pad { .. } | Layer::Subsample { .. },
            ) => (&[], true),
            Some(_) => (either(&[Nothing], &[Shared]), false),
        };
        let mut ways: Vec<_> = on_codes.iter().map(|&takes| (Reads::Quantized, takes)).collect();
        if has_float_form {
            ways.push((Reads::Float, From(&[FloatModule, Function, Unknown, Observed])));
        }
        if self.is_partial {
            ways.push((Reads::Float, From(&[Unquantized])));
        }
        let follows_floats =
            self.steps.all[index].inputs.iter().any(|&input| self.steps.all[input].is(Word::Dequantize));
        if has_float_form || self.is_partial || follows_floats {
            ways.push((Reads::Float, Nothing));
        }
        ways
    }

    fn choices(&self, index: usize) -> Vec<Choice> {
        let step = &self.steps.all[index];
        let inputs: Vec<_> = step.inputs.iter().map(|&input| self.chosen[input]).collect();
        let latest = inputs.iter().filter_map(|input| input.latest).max();
        let incoming = inputs.first().and_then(|input| input.grid);
        let is_quantized = |input: &Choice| input.place.is_quantized() || input.clue.is_some();
        if step.is(Word::Dequantize) && inputs[0].place.reads == Reads::Float {
            return Vec::new();
        }
        // A concatenation shares one observer with its inputs.
        let can_join = !matches!(step.layer, Some(Layer::Concat { .. }))
            || inputs.iter().filter_map(|input| input.grid).all(|other| incoming.is_none_or(|first| first == other));
        let mut choices = Vec::new();
        for (reads, takes) in self.ways(index) {
            if reads == Reads::Quantized && !(can_join && inputs.iter().all(is_quantized)) {
                continue;
            }
            let keeps_grid = step.commutes_with_quantizers() || !has_own_grid(step.layer);
            let inherited = incoming.filter(|_| reads == Reads::Quantized && keeps_grid);
            let choice = |clue: Option<usize>, quantizer: Option<Quantizer>| Choice {
                place: Place { reads, quantizer },
                clue,
                latest: latest.max(clue.filter(|&clue| self.clues[clue].source != Source::QuantizedModule)),
                grid: quantizer.map(grid).or(inherited),
            };
            if takes == Takes::Nothing {
                choices.push(choice(None, self.layers[index]));
                continue;
            }
            for clue in
                self.candidates(index, latest).filter(|&clue| self.fits(&self.clues[clue], takes, index, incoming))
            {
                choices.push(choice(Some(clue), self.clues[clue].quantizer.filter(|_| takes != Takes::Idle)));
            }
        }
        choices
    }

    /// The quantizers that come next in the graph's order, and the modules that can be called next.
    fn candidates(&self, index: usize, latest: Option<usize>) -> impl Iterator<Item = usize> {
        let is_module = |&clue: &usize| self.clues[clue].source == Source::QuantizedModule;
        let (all, choice) = (0..self.clues.len(), self.steps.all[index].parallel + 1);
        let in_graph = all.clone().filter(move |clue| !is_module(clue) && self.uses[*clue] == 0).take(choice);
        let modules = all.filter(move |clue| is_module(clue) && self.clues[*clue].span.contains(&index));
        let fresh = modules.clone().filter(|&clue| self.uses[clue] == 0);
        // Modules are listed in the order of their first use, but only within one container.
        let is_next = move |&clue: &usize| {
            let rivals = fresh.clone().take_while(|&other| other < clue);
            let container = |clue: usize| self.clues[clue].name.rsplit_once('.').map(|(container, _)| container);
            match self.uses[clue] {
                0 => rivals.filter(|&other| container(other) == container(clue)).count() < choice,
                _ => position(self.clues[clue].name).is_none(),
            }
        };
        in_graph.filter(move |&clue| Some(clue) > latest).chain(modules.filter(is_next))
    }

    fn fits(&self, clue: &Clue, takes: Takes, index: usize, incoming: Option<Grid>) -> bool {
        let is_in_span = match clue.source {
            Source::Unquantized => self.steps.all[clue.span.start.min(clue.span.end)..clue.span.end]
                .iter()
                .any(|reader| reader.inputs.contains(&index)),
            _ => clue.span.contains(&index) && (!clue.is_of_flatten || self.steps.all[index].is(Word::Flatten)),
        };
        is_in_span
            && match takes {
                Takes::Nothing => false,
                Takes::From(sources) => sources.contains(&clue.source) && !clue.is_fixed,
                Takes::Idle => matches!(clue.source, Source::Function | Source::Unknown) && !clue.is_of_flatten,
                Takes::Shared => clue.quantizer.map(grid) == incoming || incoming.is_none(),
                Takes::Fixed => clue.is_fixed,
            }
    }

    /// Keeps a whole reading, unless it has a quantizer that nothing reads or means the same as another.
    fn record(&mut self) {
        let steps = &self.steps.all;
        let mut is_read = vec![false; steps.len()];
        for (step, _) in steps.iter().zip(&self.chosen).filter(|(_, choice)| choice.place.reads == Reads::Quantized) {
            step.inputs.iter().for_each(|&input| is_read[input] = true);
        }
        let is_idle = |(choice, &is_read): (&Choice, &bool)| {
            choice.place.reads == Reads::Float && choice.clue.is_some() && !is_read
        };
        let meaning = self.meaning();
        if !self.chosen.iter().zip(&is_read).any(is_idle) && self.found.iter().all(|(other, _)| *other != meaning) {
            self.found.push((meaning, self.chosen.clone()));
        }
    }

    fn meaning(&self) -> Meaning {
        // For each step, the roundings of its result before and after its own quantizer.
        let mut roundings: Vec<[Vec<Grid>; 2]> = Vec::new();
        let mut meaning = Meaning::new();
        for (step, Choice { place, grid: own, .. }) in self.steps.all.iter().zip(&self.chosen) {
            let is_quantized = place.reads == Reads::Quantized;
            let mut inputs: Vec<_> =
                step.inputs.iter().map(|&input| roundings[input][usize::from(is_quantized)].clone()).collect();
            let before = match step.commutes_with_quantizers() {
                true => inputs.remove(0),
                false => {
                    meaning.push((inputs, Some(*place).filter(|_| is_quantized && self.stage == Stage::Converted)));
                    Vec::new()
                }
            };
            let mut after = before.clone();
            after.extend(own.filter(|own| before.last() != Some(own)));
            roundings.push([if is_quantized { after.clone() } else { before }, after]);
        }
        meaning.push((roundings.pop().map(Vec::from).unwrap_or_default(), None));
        meaning
    }
}

/// Whether its quantized form gives codes of a scale other than its input's.
fn has_own_grid(layer: Option<&Layer>) -> bool {
    !matches!(
        layer,
        Some(
            Layer::Word(Word::Relu6 | Word::GlobalAvgPool)
                | Layer::Hardtanh(_)
                | Layer::AvgPool { .. }
                | Layer::AdaptiveAvgPool(_)
                | Layer::Concat { .. }
        )
    )
}
