//! The rows of the table.

use auditor::analysis::Method;

use crate::{
    campaign::{
        CENTRE, CORNER, Campaign,
        Region::{Brightness, BrightnessAndContrast, Image, Patch, PatchLevels, Pixel, Stuck, Value},
    },
    family::{Family, Generated, Trained},
};

#[derive(Clone, Copy)]
pub enum Work {
    Run,
    /// `run`, and then every other command on the same campaign.
    Commands,
    /// `run`, and a second `run` that finds all done.
    Resume,
    /// `run` on one thread and on two.
    Threads,
    Compare,
    /// With the paper's milliseconds for an image, where it gives them.
    Bounds(Option<f64>),
    Peer,
}

pub struct Case {
    pub name: String,
    pub work: Work,
    pub campaign: Campaign,
}

/// Rows under this prefix take minutes each.
const LONG: &str = "long/";

impl Case {
    fn new(group: &str, work: Work, campaign: Campaign) -> Self {
        Self { name: format!("{group}/{}", campaign.name()), work, campaign }
    }

    fn run(campaign: Campaign) -> Self {
        Self::new("run", Work::Run, campaign)
    }

    pub fn is_chosen_by(&self, filters: &[String]) -> bool {
        let is_usual = !self.name.starts_with(LONG);
        let matches = |filter: &String| self.name.contains(filter) && (is_usual || filter.starts_with(LONG));
        filters.is_empty() && is_usual || filters.iter().any(matches)
    }
}

/// Szász and Bánhelyi's milliseconds for an image, on 3×50 and on 4×1024.
const PAPER: [(Method, Option<[f64; 2]>); 5] = [
    (Method::Interval, Some([0.6, 58.0])),
    (Method::Symbolic, Some([3.8, 92.0])),
    (Method::Affine, Some([4.5, 93.0])),
    (Method::AffineInterval, None),
    (Method::Separated, Some([179.0, 11_100.0])),
];

fn bounds(family: &Family, method: Method, radius: f64, images: usize, paper: Option<f64>) -> Case {
    let campaign = Campaign { method, radius, ..Campaign::new(family, family.variants[0].name, Image, images) };
    let name = format!("bounds/{}/{method}/{radius}", family.name);
    Case { name, work: Work::Bounds(paper), campaign }
}

/// One free value at a tight tolerance, and a single point, whose gap is the rounding slack alone.
fn rounding(family: &Family, variants: &str, tolerance: f64, images: usize) -> [Case; 2] {
    let tight = Campaign { tolerance, ..Campaign::new(family, variants, Value(CORNER), images).within(2.0) };
    let point = Campaign { radius: 0.0, ..tight.clone() };
    [("tolerance", tight), ("slack", point)]
        .map(|(kind, campaign)| Case::new(&format!("{kind}-{tolerance:e}"), Work::Run, campaign))
}

pub fn generated(families: &Generated) -> Vec<Case> {
    let demo = |variants, region, images| Campaign::new(&families.demo, variants, region, images).within(2.0);
    let mut cases = vec![
        Case::new("single", Work::Run, demo("pruned", Value(CORNER), 1)),
        Case::new("usual", Work::Commands, demo("pruned+qat", Value(CORNER), 1000)),
        Case::new("tenfold", Work::Commands, demo("pruned+qat", Value(CORNER), 10_000)),
        Case::new("compare", Work::Compare, demo("pruned", Pixel(CORNER), 1)),
        Case::run(demo("half+pruned+qat", Value(CENTRE), 100)),
    ];
    for variant in ["half", "pruned", "qat"] {
        let regions = [(Pixel(CORNER), 50), (Patch, 2), (Image, 2), (Brightness, 4), (Stuck, 2)];
        cases.extend(regions.map(|(region, images)| Case::run(demo(variant, region, images))));
    }
    for family in [&families.dense_3x50, &families.dense_4x1024, &families.residual, &families.depthwise] {
        cases.push(Case::run(Campaign::new(family, "pruned", Value(CENTRE), 200).within(2.0)));
    }
    let (small, large) = (&families.dense_3x50, &families.dense_4x1024);
    // At 0.01, most neurons of the large random network can take either sign.
    for (column, family, radius, images) in [(0, small, 0.01, 200), (1, large, 0.001, 5), (1, large, 0.01, 5)] {
        cases.extend(PAPER.map(|(method, paper)| bounds(family, method, radius, images, paper.map(|ms| ms[column]))));
    }
    cases
}

pub fn trained(families: &Trained) -> Vec<Case> {
    let vgg = |variants, region, images| Campaign::new(&families.vgg16, variants, region, images);
    let star = Campaign { method: Method::Star, memory: "1 GiB", ..vgg("pruned", Image, 1).within(10.0) };
    let mut hard = vgg("pruned", Patch, 1).within(30.0);
    // The first two images need hardly any search.
    hard.family.images.first += 2;
    let mut everything = vgg("qat+pruned+ptq", Value(CORNER), 10_000);
    everything.family.images.first = 0;
    let mut cases = vec![
        Case::new("single", Work::Run, vgg("pruned", Value(CORNER), 1)),
        Case::new("usual", Work::Commands, vgg("qat+pruned", Value(CORNER), 1000)),
        Case::new("compare", Work::Compare, vgg("pruned", Pixel(CORNER), 1)),
        Case::run(vgg("ptq", Value(CORNER), 200)),
        Case::run(vgg("qat+pruned", Value(CENTRE), 100)),
        Case::run(vgg("qat+pruned", Pixel(CORNER), 30)),
        Case::run(vgg("qat+pruned", Pixel(CENTRE), 4).within(10.0)),
        Case::run(vgg("pruned", Patch, 6).within(10.0)),
        Case::run(vgg("qat", Patch, 2).within(3.0)),
        Case::run(vgg("qat+pruned", Image, 1).within(3.0)),
        Case::run(vgg("qat+pruned", Brightness, 20)),
        Case::run(vgg("pruned", BrightnessAndContrast, 1).within(10.0)),
        Case::run(vgg("pruned", Stuck, 1)),
        Case::run(vgg("qat", Stuck, 1)),
        Case::new("star", Work::Run, star),
        Case::new("threads", Work::Threads, vgg("qat+pruned", Value(CORNER), 150)),
        Case::new("threads", Work::Threads, hard),
        Case::new("long", Work::Resume, everything),
        Case::new("long", Work::Run, vgg("qat", PatchLevels, 2)),
    ];
    cases.extend(rounding(&families.vgg16, "qat+pruned", 1e-6, 20));
    for family in [&families.resnet20, &families.depthwise] {
        for (region, images) in [(Value(CORNER), 20), (Value(CENTRE), 6), (Pixel(CORNER), 2), (Patch, 1), (Image, 1)] {
            cases.push(Case::run(Campaign::new(family, "pruned+int8", region, images).within(3.0)));
        }
    }
    cases.extend(rounding(&families.resnet20, "pruned+int8", 1e-4, 10));
    cases.extend(rounding(&families.resnet18, "pruned", 1e-4, 10));
    for radius in [0.01, 0.05] {
        cases.extend(PAPER.map(|(method, paper)| bounds(&families.mnist, method, radius, 100, paper.map(|ms| ms[0]))));
        let best = bounds(&families.mnist, Method::Auto, radius, 100, None);
        cases.push(Case { name: format!("{LONG}{}", best.name), campaign: best.campaign.within(1.0), ..best });
    }
    cases
}

/// For each radius, a threshold on either side of the discrepancy.
pub fn against_peer(families: &Trained) -> Vec<Case> {
    let queries = [(0.002, [0.36, 0.37]), (0.01, [0.45, 0.5]), (0.02, [0.5, 0.7])];
    let query = |radius, max_discrepancy| {
        let campaign = Campaign::new(&families.mnist_pair, "pruned", Image, 1).within(30.0);
        let campaign = Campaign { radius, max_discrepancy, stops_at_verdict: true, ..campaign };
        Case { name: format!("peer/{radius}/{max_discrepancy}"), work: Work::Peer, campaign }
    };
    queries.into_iter().flat_map(|(radius, thresholds)| thresholds.map(|threshold| query(radius, threshold))).collect()
}
