//! What only one screen needs, worked out when that screen is opened and not for each frame.

use crate::{
    analysis::Outcome,
    campaign::{Extent, Plan},
    present::{Case, Condition, ImageStanding, Picture, Widening, thresholds_met},
    store::Snapshot,
};

/// A rectangle of pixels. Pairs are rows, then columns.
#[derive(Clone, Copy)]
pub struct Mark {
    pub at: [usize; 2],
    pub size: [usize; 2],
}

/// The parts of a job's page that need its image, which may have to be read from the disk.
pub struct JobDetail {
    pub job: usize,
    pub has_outcome: bool,
    pub facts: Vec<(&'static str, String)>,
    /// Absent if it cannot be read.
    pub image: Option<Picture>,
    /// Absent for a box, whose witness looks the same.
    pub witness: Option<Picture>,
    /// The box unless it is the whole image, or the witness's stuck pixel.
    pub mark: Option<Mark>,
}

impl JobDetail {
    pub fn new(plan: &Plan, snapshot: &Snapshot, job: usize, outcome: Option<&Outcome>) -> Self {
        let (case, shape) = (Case::new(plan, snapshot, job), plan.dataset.shape());
        let (image, patch) = (case.image(), case.patch());
        let known = outcome.zip(image.as_ref().ok());
        let mut facts = case.facts(known);
        facts.extend(image.as_ref().err().map(|error| ("Image", format!("{error:#}"))));
        let witness = known.filter(|_| !patch.is_box());
        let witness = witness.map(|(outcome, image)| Picture::of(plan, &case.input_at(image, &outcome.witness)));
        let stuck = known.filter(|_| matches!(patch.extent, Extent::Stuck)).and_then(|(outcome, image)| {
            let input = case.input_at(image, &outcome.witness);
            let pixel = input.iter().zip(&image.input).position(|(stuck, sound)| stuck != sound)? % shape.pixels();
            Some(Mark { at: [pixel / shape.width, pixel % shape.width], size: [1, 1] })
        });
        let mark =
            (patch.size != [shape.height, shape.width]).then_some(Mark { at: patch.at, size: patch.size }).or(stuck);
        let image = image.ok().map(|image| Picture::of(plan, &image.input));
        Self { job, has_outcome: outcome.is_some(), facts, image, witness, mark }
    }
}

/// The tables of the summary, each with an entry for each variant.
pub struct Tables {
    pub thresholds: Vec<Option<[f64; 3]>>,
    /// For each of the campaign's regions.
    pub conditions: Vec<Vec<Condition>>,
    pub widenings: Vec<WideningTable>,
}

pub struct WideningTable {
    pub title: String,
    pub ranges: [String; 5],
    /// For each variant and range, the share of images that pass.
    pub shares: Vec<[Option<f64>; 5]>,
}

impl Tables {
    pub fn new(plan: &Plan, snapshot: &Snapshot) -> Self {
        let table = |widening: &Widening| {
            let steps = widening.steps();
            let shares = |variant| steps.each_ref().map(|&(_, range)| widening.share(variant, range));
            WideningTable {
                title: format!(
                    "{}: images that pass as {} widens",
                    plan.regions[widening.region].name, widening.factor
                ),
                shares: (0..plan.variants.len()).map(shares).collect(),
                ranges: steps.map(|(name, _)| name),
            }
        };
        Self {
            thresholds: ImageStanding::of_variants(snapshot).iter().map(|images| thresholds_met(images)).collect(),
            conditions: Condition::table(plan, snapshot),
            widenings: Widening::of_regions(plan, snapshot).iter().map(table).collect(),
        }
    }
}
