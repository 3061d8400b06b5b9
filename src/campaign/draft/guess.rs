//! Guesses what model files leave out, by trying candidates on labelled images.

use anyhow::{Result, bail};

use super::race::{Score, race};
use crate::{
    campaign::Accuracy,
    dataset::{Dataset, Normalisation},
    graph::{Graph, Quantizer, Shape},
    import::{self, Engine, LayerList, ModelSpec, Needs},
};

/// What `init` has settled on for one file.
pub(super) struct Guess {
    /// With the likeliest engine, if the user named none that fits.
    pub spec: ModelSpec,
    pub needs: Needs,
    /// The layer lists that fit the tensors. Empty where none was guessed.
    pub candidates: Vec<LayerList>,
    pub accuracy: Option<Accuracy>,
    pub classes: usize,
    /// The first quantizer that the input meets, if the model starts with one.
    pub input_quantizer: Option<Quantizer>,
}

impl Guess {
    /// Takes the likeliest reading that loads, before any image is tried.
    pub fn first(given: &ModelSpec, input: Shape) -> Result<Self> {
        let needs = import::needs(&given.file, given.key.as_deref())?;
        let fits =
            |engine: &Engine| needs.engines.contains(engine) || needs.engines.is_empty() && *engine == Engine::Float32;
        let spec = ModelSpec {
            engine: given.engine.filter(fits).or(needs.engines.first().copied()),
            activation_range: needs.activation_range.map(|likeliest| given.activation_range.unwrap_or(likeliest)),
            layers: given.layers.clone().filter(|_| needs.layers),
            input: Some(input),
            ..given.clone()
        };
        let mut guess = Self { spec, needs, candidates: Vec::new(), accuracy: None, classes: 0, input_quantizer: None };
        let graph = match guess.graph() {
            Err(_) if guess.needs.layers => guess.guess_layers(input)?,
            loaded => loaded?,
        };
        guess.classes = graph.output_count();
        guess.input_quantizer = graph.input_quantizers().and_then(|quantizers| quantizers.first().copied());
        Ok(guess)
    }

    /// Keeps the usual layer lists that load, and returns the graph of the likeliest.
    fn guess_layers(&mut self, input: Shape) -> Result<Graph> {
        let (mut likeliest, mut candidates, mut refusal) = (None, Vec::new(), None);
        for layers in import::guess_layers(&self.spec.file, self.spec.key.as_deref(), input)? {
            match self.graph_with(&layers) {
                Ok(graph) => {
                    likeliest.get_or_insert(graph);
                    candidates.push(layers);
                }
                Err(error) => _ = refusal.get_or_insert(format!("{error:#}")),
            }
        }
        let Some(graph) = likeliest else {
            // A wrong guess easily passes a limit of size, which then says nothing about the model.
            let refusal = refusal.filter(|refusal| !refusal.contains("the limit"));
            bail!(
                "{}: a state dict holds no structure, and no usual layer list fits this one on images of {input}. {}\n\
                 Or write a layer list, and give it with --layers.{}",
                self.spec.file.display(),
                export_advice(input),
                refusal.map_or(String::new(), |refusal| format!("\nThe likeliest list was refused: {refusal}"))
            );
        };
        (self.spec.layers, self.candidates) = (candidates.first().cloned(), candidates);
        Ok(graph)
    }

    fn graph_with(&self, layers: &LayerList) -> Result<Graph> {
        Ok(import::load(&ModelSpec { layers: Some(layers.clone()), ..self.spec.clone() })?.graph)
    }

    fn graph(&self) -> Result<Graph> {
        Ok(import::load(&self.spec)?.graph)
    }

    fn can_be_scored(&self, dataset: &Dataset) -> bool {
        dataset.is_labelled() && self.classes > 1 && !dataset.lacks_class_folders(self.classes)
    }

    fn works(&self) -> bool {
        self.accuracy.is_some_and(|accuracy| accuracy.is_clearly_above_chance(self.classes))
    }

    /// Settles the original's layer list and the normalisation, each in turn with the other fixed.
    /// Returns the normalisations from best to worst, or none if the images cannot tell.
    pub fn settle_original(&mut self, dataset: &Dataset, usual: &[Normalisation]) -> Result<Vec<Score>> {
        if !self.can_be_scored(dataset) {
            return Ok(Vec::new());
        }
        let graphs = self.graphs()?;
        // The right layers beat chance under most wrong normalisations, so the first nearly always ends this.
        let (mut tried, mut best) = (0, 0);
        for (index, normalisation) in usual.iter().enumerate().filter(|_| graphs.len() > 1) {
            (tried, best) = (index, self.choose_layers(dataset, &graphs, normalisation)?);
            if self.works() {
                break;
            }
        }
        let ranking = race(dataset, usual.iter().map(|normalisation| (&graphs[best], normalisation)))?;
        self.accuracy = Some(ranking[0].accuracy);
        if graphs.len() > 1 && ranking[0].entrant != tried {
            self.choose_layers(dataset, &graphs, &usual[ranking[0].entrant])?;
        }
        Ok(ranking)
    }

    /// Keeps the layer list that a variant inherits, unless it does not work.
    pub fn settle_variant(&mut self, dataset: &Dataset, normalisation: &Normalisation) -> Result<()> {
        if !self.can_be_scored(dataset) {
            return Ok(());
        }
        self.choose_layers(dataset, &self.graphs()?, normalisation)?;
        let inherited = self.spec.layers.clone().filter(|_| self.candidates.is_empty());
        if !self.works() && inherited.is_some() && self.guess_layers(dataset.shape()).is_ok() {
            self.candidates.splice(..0, inherited);
            self.choose_layers(dataset, &self.graphs()?, normalisation)?;
        }
        Ok(())
    }

    /// One for each candidate, or the only one if nothing is guessed.
    fn graphs(&self) -> Result<Vec<Graph>> {
        if self.candidates.is_empty() {
            return Ok(vec![self.graph()?]);
        }
        self.candidates.iter().map(|layers| self.graph_with(layers)).collect()
    }

    /// Returns the best graph's position.
    fn choose_layers(&mut self, dataset: &Dataset, graphs: &[Graph], normalisation: &Normalisation) -> Result<usize> {
        let best = race(dataset, graphs.iter().map(|graph| (graph, normalisation)))?[0];
        self.spec.layers = self.candidates.get(best.entrant).cloned().or(self.spec.layers.take());
        self.accuracy = Some(best.accuracy);
        Ok(best.entrant)
    }
}

/// The lines of Python that save a model together with its structure.
pub(super) fn export_advice(Shape { channels, height, width }: Shape) -> String {
    let sizes = if height * width == 1 { channels.to_string() } else { format!("{channels}, {height}, {width}") };
    format!(
        "Export the model with its structure, and give that file in its place:\n    \
         program = torch.export.export(model.eval(), (torch.zeros(1, {sizes}),))\n    \
         torch.export.save(program, \"model.pt2\")"
    )
}
