//! Guesses what model files leave out, by trying candidates on labelled images.

use anyhow::{Context, Result};

use super::{Accuracy, Sample, top_classes};
use crate::{
    dataset::{Dataset, Normalisation},
    graph::{Graph, Shape},
    import::{self, LayerList, ModelSpec, Needs},
};

/// The rounds of a race: how many images each takes, and how many candidates go on from it.
const ROUNDS: [(usize, usize); 3] = [(20, 5), (100, 3), (400, 2)];
/// A candidate whose loss is this far above the best one's is dropped at once.
const HOPELESS: f64 = 0.6;

/// What `init` has settled on for one file.
pub(super) struct Guess {
    /// With the likeliest engine, if the user named none that fits.
    pub spec: ModelSpec,
    pub needs: Needs,
    /// The layer lists that fit the tensors, best first. Empty where none was guessed.
    pub candidates: Vec<LayerList>,
    pub accuracy: Option<Accuracy>,
    pub classes: usize,
}

/// A candidate's position in its list, and how it did on the last round's images.
#[derive(Clone, Copy)]
pub(super) struct Score {
    pub candidate: usize,
    pub accuracy: Accuracy,
    loss: f64,
}

impl Guess {
    /// Takes the likeliest reading that loads, before any image is tried.
    pub fn first(given: &ModelSpec, input: Shape) -> Result<Self> {
        let needs = import::needs(&given.file, given.key.as_deref())?;
        let spec = ModelSpec {
            engine: given.engine.filter(|engine| needs.engines.contains(engine)).or(needs.engines.first().copied()),
            activation_range: needs.activation_range.map(|likeliest| given.activation_range.unwrap_or(likeliest)),
            layers: given.layers.clone().filter(|_| needs.layers),
            input: Some(input),
            ..given.clone()
        };
        let mut guess = Self { spec, needs, candidates: Vec::new(), accuracy: None, classes: 0 };
        let mut loaded = guess.graph();
        if guess.needs.layers && loaded.is_err() {
            guess.guess_layers(input)?;
            loaded = guess.graph();
        }
        guess.classes = loaded?.output_count();
        Ok(guess)
    }

    fn guess_layers(&mut self, input: Shape) -> Result<()> {
        self.candidates = import::guess_layers(&self.spec.file, self.spec.key.as_deref(), input)?;
        let first = self.candidates.first().with_context(|| {
            format!(
                "{}: no usual layer list fits its tensors; write one and give it with --layers",
                self.spec.file.display()
            )
        })?;
        self.spec.layers = Some(first.clone());
        Ok(())
    }

    fn graph(&self) -> Result<Graph> {
        Ok(import::load(&self.spec)?.graph)
    }

    fn can_be_scored(&self, dataset: &Dataset) -> bool {
        dataset.is_labelled() && self.classes > 1
    }

    fn works(&self) -> bool {
        self.accuracy.is_some_and(|accuracy| accuracy.is_clearly_above_chance(self.classes))
    }

    /// Settles the original's layer list and the normalisation, each in turn with the other fixed.
    /// Returns the best normalisations in order, or none if the images cannot tell.
    pub fn settle_original(&mut self, dataset: &Dataset, usual: &[Normalisation]) -> Result<Vec<Score>> {
        if !self.can_be_scored(dataset) {
            return Ok(Vec::new());
        }
        // The right layers beat chance under most wrong normalisations, so the first nearly always ends this.
        for normalisation in usual {
            self.race_layers(dataset, normalisation, &ROUNDS[..2])?;
            if self.works() || self.candidates.len() < 2 {
                break;
            }
        }
        let graph = self.graph()?;
        let ranking = race(dataset, usual.len(), &ROUNDS, |sample, index| Ok(sample.outputs(&graph, &usual[index])))?;
        self.accuracy = Some(ranking[0].accuracy);
        if self.candidates.len() > 1 {
            self.race_layers(dataset, &usual[ranking[0].candidate], &ROUNDS)?;
        }
        Ok(ranking)
    }

    /// Keeps the layer list that a variant inherits, unless it does not work.
    pub fn settle_variant(&mut self, dataset: &Dataset, normalisation: &Normalisation) -> Result<()> {
        if !self.can_be_scored(dataset) {
            return Ok(());
        }
        self.race_layers(dataset, normalisation, &ROUNDS)?;
        let inherited = self.spec.layers.clone();
        if !self.works()
            && self.needs.layers
            && self.candidates.is_empty()
            && self.guess_layers(dataset.shape()).is_ok()
        {
            self.candidates.splice(..0, inherited);
            self.race_layers(dataset, normalisation, &ROUNDS)?;
        }
        Ok(())
    }

    fn race_layers(
        &mut self,
        dataset: &Dataset,
        normalisation: &Normalisation,
        rounds: &[(usize, usize)],
    ) -> Result<()> {
        let layers = |index: usize| self.candidates.get(index).or(self.spec.layers.as_ref()).cloned();
        let outputs = |sample: &Sample, index| {
            let model = import::load(&ModelSpec { layers: layers(index), ..self.spec.clone() })?;
            Ok(sample.outputs(&model.graph, normalisation))
        };
        let best = race(dataset, self.candidates.len().max(1), rounds, outputs)?[0];
        (self.spec.layers, self.accuracy) = (layers(best.candidate), Some(best.accuracy));
        Ok(())
    }
}

/// Scores candidates on ever more images while it drops the worst. Returns the last round's, best
/// first; a tie goes to the earlier one. The dataset must be labelled.
fn race(
    dataset: &Dataset,
    candidates: usize,
    rounds: &[(usize, usize)],
    outputs: impl Fn(&Sample, usize) -> Result<Vec<Vec<f64>>>,
) -> Result<Vec<Score>> {
    let (mut running, mut scores): (Vec<usize>, _) = ((0..candidates).collect(), Vec::new());
    for (round, &(images, kept)) in rounds.iter().enumerate() {
        // A lone candidate is measured once, on enough images to be worth quoting.
        if running.len() == 1 && round != 1 {
            continue;
        }
        let sample = Sample::new(dataset, images);
        let labels = sample.labels().context("the images have no labels")?;
        let score = |&candidate: &usize| {
            let outputs = outputs(&sample, candidate)?;
            let accuracy = Accuracy::between(&top_classes(&outputs), &labels);
            Ok(Score { candidate, accuracy, loss: calibrated_loss(&outputs, &labels) })
        };
        scores = running.iter().map(score).collect::<Result<_>>()?;
        scores.sort_by(|a: &Score, b| a.loss.total_cmp(&b.loss).then(a.candidate.cmp(&b.candidate)));
        let hopeful = scores.iter().take(kept).filter(|score| score.loss <= scores[0].loss + HOPELESS);
        running = hopeful.map(|score| score.candidate).collect();
    }
    Ok(scores)
}

/// The mean cross-entropy at the best temperature. It tells close candidates apart on far fewer
/// images than accuracy does, and does not reward one for merely scaling the logits.
fn calibrated_loss(outputs: &[Vec<f64>], labels: &[usize]) -> f64 {
    let spread = |logits: &[f64]| logits.iter().fold(0.0, |spread, logit| (logit - logits[0]).abs().max(spread));
    let scale = outputs.iter().map(|logits| spread(logits)).sum::<f64>() / outputs.len() as f64;
    let loss_at = |temperature: f64| {
        let loss = |(logits, &label): (&Vec<f64>, &usize)| {
            let right = logits.get(label)?;
            Some(logits.iter().map(|logit| ((logit - right) / temperature).exp()).sum::<f64>().ln())
        };
        outputs.iter().zip(labels).filter_map(loss).sum::<f64>() / outputs.len() as f64
    };
    let guessing = (outputs[0].len() as f64).ln();
    (-48..16).map(|step| loss_at(scale * (f64::from(step) / 8.0).exp2())).fold(guessing, f64::min)
}
