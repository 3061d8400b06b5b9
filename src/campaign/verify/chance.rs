//! Stops a model that scores near chance. It has most likely been misread, and a proof about it
//! would be a proof about the wrong function.

use anyhow::Result;

use crate::{
    campaign::{Accuracy, ModelEntry, Plan, Sample, accuracy::above_chance, top_classes},
    dataset::Normalisation,
    eval::{Trace, top_class},
    graph::Graph,
    import::Model,
    text,
};

/// The most images that the test of chance looks at.
const MOST_IMAGES: usize = 200;

impl Plan {
    /// A working model leaves after about five images.
    pub(super) fn check_accuracy(&self, name: &str, entry: &ModelEntry, model: &Model) -> Result<()> {
        let classes = model.graph.output_count();
        if entry.allow_chance || classes == 1 || !self.dataset.is_labelled() {
            return Ok(());
        }
        let mut accuracy = Accuracy::default();
        for image in Sample::new(&self.dataset, MOST_IMAGES).images {
            let class = top_class(Trace::new(&model.graph, &self.image(image)?.input).output().iter().copied());
            accuracy.right += usize::from(self.dataset.label(image) == Some(class));
            accuracy.total += 1;
            if accuracy.is_clearly_above_chance(classes) {
                return Ok(());
            }
        }
        if !accuracy.is_near_chance(classes) {
            return Ok(());
        }
        let chance = text::percent(above_chance(0.0, classes));
        let remedy = match self.dataset.lacks_class_folders(classes) {
            true => {
                Some(format!("There are fewer class folders than the model's {classes} outputs: set `class_names`."))
            }
            false => self.remedy(&model.graph)?,
        };
        let remedy = remedy.map_or(String::new(), |remedy| format!("\n{remedy}"));
        let message = format!(
            "{name} has an accuracy of {accuracy}, and chance is {chance}. The likely causes are:\n\
             - the layer list: a stride, padding, pool or activation that the model was not trained with\n\
             - the normalisation: `mean` and `std` under [input]\n\
             - the channel order: RGB or BGR, channels first or last\n\
             - the wrong images, or labels in another order\
             {remedy}\n\
             If this is expected, set `allow_chance = true` for this model, or under [images] for all."
        );
        Err(self.campaign.document.error(&entry.table, message))
    }

    /// Tries other readings of the images, and describes the best if it makes the model work.
    fn remedy(&self, graph: &Graph) -> Result<Option<String>> {
        const IMAGES: usize = 50;
        let (sample, shape) = (Sample::new(&self.dataset, IMAGES), self.dataset.shape());
        let (labels, mut trials) = (sample.labels().unwrap_or_default(), Vec::new());
        let mut attempt = |change: String, input: &(dyn Fn(usize) -> Result<Vec<f32>> + Sync)| {
            trials.push((Accuracy::between(&top_classes(&sample.outputs_of(graph, input)?), &labels), change));
            anyhow::Ok(())
        };
        if shape.channels > 1 {
            attempt("the channels reversed".into(), &|image| {
                Ok(self.image(image)?.input.rchunks(shape.pixels()).flatten().copied().collect())
            })?;
            attempt("the other `layout` under [images]".into(), &|image| {
                let input = self.image(image)?.input;
                Ok((0..input.len()).map(|planar| input[shape.stored_index(planar)]).collect())
            })?;
        }
        for (_, usual) in Normalisation::usual(shape).into_iter().filter(|_| self.dataset.is_8_bit()) {
            attempt(usual.to_toml().trim().replace('\n', " and "), &|image| self.dataset.input(image, &usual))?;
        }
        let best = trials.into_iter().rev().max_by_key(|(accuracy, _)| accuracy.right);
        let working = best.filter(|(accuracy, _)| accuracy.is_clearly_above_chance(graph.output_count()));
        Ok(working.map(|(accuracy, change)| format!("With {change}, it scores {accuracy}.")))
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    /// The share of simulated ten-class models of this accuracy that the test stops.
    fn stopped(true_accuracy: f64, images: usize) -> f64 {
        let mut random = ChaCha8Rng::seed_from_u64(1);
        let mut is_stopped = || {
            let mut accuracy = Accuracy::default();
            while accuracy.total < images && !accuracy.is_clearly_above_chance(10) {
                accuracy.right += usize::from(random.random_bool(true_accuracy));
                accuracy.total += 1;
            }
            accuracy.is_near_chance(10)
        };
        (0..2000).filter(|_| is_stopped()).count() as f64 / 2000.0
    }

    #[test]
    fn guessing_is_stopped_and_a_weak_model_is_not() {
        assert!(stopped(0.1, MOST_IMAGES) > 0.99 && stopped(0.1, 100) > 0.98 && stopped(0.1, 20) > 0.6);
        assert_eq!(stopped(0.3, MOST_IMAGES), 0.0);
        for images in [1, 5, 10, 20, 100] {
            assert!(stopped(0.55, images) < 0.002, "{images}");
        }
        assert_eq!(stopped(0.0, 5), 0.0);
    }
}
