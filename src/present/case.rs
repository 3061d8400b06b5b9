//! One job in words.

use anyhow::Result;

use super::{
    advice::{Advice, stop},
    classes::classes_that_matter,
    conditions, witness,
    words::{discrepancy, factor_range, movement, proved_range, sampled, threshold, unchecked_bound, witnessed_range},
};
use crate::{
    analysis::{Agreement, LayerSets, Outcome, Verdict, Witness, explain::Explanation},
    campaign::{Image, Job, Patch, Plan, Variant},
    numeric::Interval,
    store::{Record, Snapshot, Summary},
    text,
};

/// A job with what is known of it.
#[derive(Clone, Copy)]
pub struct Case<'a> {
    pub plan: &'a Plan,
    pub job: Job,
    pub record: Option<&'a Record>,
}

impl<'a> Case<'a> {
    /// The label of the fact that says which setting to change.
    pub const ADVICE: &'static str = "To decide";
    pub const CLASS_HEADINGS: [&'static str; 5] =
        ["Class", "Original on the image", "Variant's guaranteed range", "Difference, witnessed", "Difference, proved"];

    /// `number` is the job's position in the snapshot.
    pub fn new(plan: &'a Plan, snapshot: &'a Snapshot, number: usize) -> Self {
        Self { plan, job: snapshot.listing.job(number), record: snapshot.records[number].as_ref() }
    }

    pub fn variant(&self) -> &'a Variant {
        &self.plan.variants[self.job.variant]
    }

    pub fn patch(&self) -> &'a Patch {
        &self.plan.regions[self.job.region]
    }

    pub fn verdict(&self) -> Option<Verdict> {
        self.record.map(|record| record.verdict(&self.variant().require))
    }

    pub fn summary(&self) -> Option<&'a Summary> {
        self.record?.summary.as_ref()
    }

    pub fn error(&self) -> Option<&'a str> {
        self.record?.error.as_deref()
    }

    pub fn advice(&self) -> Option<Advice> {
        Advice::on(self.record?, &self.variant().require, self.patch().free_values())
    }

    /// The discrepancy on the image alone, the witnessed and the proved one, and the allowance. The
    /// last three are rounded so that they stay true.
    pub fn bounds(&self) -> [String; 4] {
        let bounds = |&Summary { on_image, witnessed, proved, allowance, witness_error, .. }: &Summary| {
            let doubt = if witness_error > 0.0 { "≈" } else { "" };
            let [on_image, witnessed] = [on_image, witnessed].map(|seen| format!("{doubt}{}", text::at_least(seen)));
            [on_image, witnessed, text::at_most(proved), text::at_most(allowance)]
        };
        self.summary().map(bounds).unwrap_or_default()
    }

    /// The image's number, with its class if it has a label.
    pub fn image_name(&self) -> String {
        let image = self.job.image;
        self.plan.label_name(image).map_or(image.to_string(), |label| format!("{image} ({label})"))
    }

    /// Reads the job's image.
    pub fn image(&self) -> Result<Image<'a>> {
        self.plan.image(self.job.image)
    }

    /// What the networks are given at a witness.
    pub fn input_at(&self, image: &Image, witness: &Witness) -> Vec<f32> {
        image.region(self.job.region).witness_input(&image.input, witness)
    }

    pub fn describe(&self, image: &Image, witness: &Witness) -> String {
        witness::describe(self.plan, self.patch(), image, witness)
    }

    /// For a region of one factor, its name and its range.
    pub fn factor(&self) -> Option<(String, Interval)> {
        let [(factor, range)] = self.patch().factors() else { return None };
        Some((factor.to_string(), *range))
    }

    /// The range of that factor on which the requirement is proved.
    pub fn holds(&self) -> Option<Interval> {
        conditions::holds(self.record?, self.verdict(), self.factor()?.1)
    }

    /// Up to `count` classes, those that matter.
    pub fn classes(&self, outcome: &Outcome, count: usize) -> Vec<usize> {
        classes_that_matter(outcome, self.plan.dataset.label(self.job.image), count)
    }

    pub fn title(&self) -> String {
        format!("{}, image {}, {}", self.variant().label, self.image_name(), self.patch().name)
    }

    pub fn region(&self) -> String {
        let patch = self.patch();
        let place = patch.is_box().then(|| format!(" at row {}, column {}", patch.at[0], patch.at[1]));
        movement(patch, self.plan.dataset.shape()) + &place.unwrap_or_default()
    }

    /// Why the job does not pass, in a line. Empty if it does, or has not run.
    pub fn problem(&self) -> String {
        let require = self.variant().require;
        match (self.error(), self.advice(), self.summary()) {
            (Some(error), ..) => error.into(),
            (_, Some(advice), _) => format!("{}. To decide it, {}", advice.cause, advice.remedy),
            (.., Some(summary))
                if require.max_discrepancy.is_some_and(|limit| summary.witnessed_less_error() > limit) =>
            {
                let witnessed = text::at_least(summary.witnessed);
                format!("a discrepancy of {witnessed} exceeds the threshold of {}", threshold(require.max_discrepancy))
            }
            _ if self.verdict() == Some(Verdict::Fail) => "the models give different classes".into(),
            _ => String::new(),
        }
    }

    /// Labelled lines, the most telling first. Without the outcome and the image, some are left out.
    pub fn facts(&self, detail: Option<(&Outcome, &Image)>) -> Vec<(&'static str, String)> {
        let mut facts = Vec::from_iter(self.error().map(|error| ("Error", error.into())));
        let (Some(record), Some(summary)) = (self.record, self.summary()) else { return facts };
        let limit = threshold(self.variant().require.max_discrepancy);
        facts.push(("Discrepancy", format!("{}, threshold {limit}", discrepancy(summary))));
        facts.push(("Image alone", text::at_least(summary.on_image)));
        facts.extend(self.factor().map(|(factor, _)| match self.holds() {
            Some(range) => ("Holds", format!("the requirement is proved for {factor} {}", factor_range(range))),
            None => ("Holds", format!("the requirement is proved on no range of {factor} around the image")),
        }));
        facts.extend(detail.map(|(outcome, image)| ("Witness", self.describe(image, &outcome.witness))));
        facts.extend(record.sampled.map(|draws| ("Sampled", sampled(draws))));
        facts.push(("Stopped", stop(summary, record.finished)));
        facts.extend(self.advice().map(|advice| (Self::ADVICE, advice.remedy.into())));
        let Some((outcome, image)) = detail else { return facts };
        if outcome.original.len() > 1 {
            facts.push(("Class", self.agreement(summary, image, &outcome.agreement)));
        }
        facts.extend(outcome.unchecked_bound.map(|bound| ("Unchecked", unchecked_bound(bound))));
        facts
    }

    fn agreement(&self, summary: &Summary, image: &Image, agreement: &Agreement) -> String {
        let name = |class| self.plan.class_name(class);
        match agreement {
            Agreement::Proved => match self.variant().require.margin {
                0.0 => "the models agree on the whole region".into(),
                margin => format!("the models agree wherever the original's top logit leads by {margin}"),
            },
            Agreement::Unknown if summary.original_class == summary.variant_class => {
                format!("both say {} on the image itself", name(summary.original_class))
            }
            Agreement::Unknown => {
                let classes = [summary.original_class, summary.variant_class].map(name);
                format!("on the image the original says {} and the variant {}", classes[0], classes[1])
            }
            Agreement::Refuted { witness, original, variant } => {
                let (original, variant) = (name(*original), name(*variant));
                format!("the original says {original} but the variant {variant}, on {}", self.describe(image, witness))
            }
        }
    }

    /// The cells under [`Self::CLASS_HEADINGS`].
    pub fn class_row(&self, outcome: &Outcome, class: usize) -> [String; 5] {
        [
            self.plan.class_name(class),
            text::number(outcome.original[class]),
            proved_range(outcome.variant_range[class]),
            witnessed_range(outcome.witnessed[class]),
            proved_range(outcome.proved[class]),
        ]
    }

    /// Runs both models on the witness.
    pub fn explain(&self, outcome: &Outcome, image: &Image) -> Result<Explanation> {
        let (variant, input) = (self.variant(), self.input_at(image, &outcome.witness));
        Explanation::new(&self.plan.original.graph, &variant.model.graph, &input, variant.require.outputs)
    }
}

/// Up to `count` of the layers at which anything happened, in order: those that made most sets.
pub fn busiest_layers(layers: &[LayerSets], count: usize) -> Vec<&LayerSets> {
    let active: Vec<_> = layers.iter().filter(|layer| layer.split > 0 || layer.unstable > 0).collect();
    let weights = active.iter().map(|layer| layer.split as f64 + 1e-9 * layer.unstable as f64);
    heaviest(weights, count).into_iter().map(|place| active[place]).collect()
}

/// The places of the `count` largest weights, in order.
fn heaviest(weights: impl Iterator<Item = f64>, count: usize) -> Vec<usize> {
    let mut weights: Vec<_> = weights.enumerate().collect();
    weights.sort_by(|a, b| b.1.total_cmp(&a.1));
    let mut places: Vec<_> = weights.iter().take(count).map(|&(place, _)| place).collect();
    places.sort_unstable();
    places
}
