//! The thresholds that steer the search, each with its reason.
//!
//! Any value here gives true bounds. They decide only how fast a job closes, or how tight it is when
//! its time runs out. The constants of the proofs are derived where they are used.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

/// Thresholds on the number of free inputs, in rising order.
pub mod inputs {
    /// Up to this many, a tile is halved early, since each halving removes many units.
    pub const MOST_FOR_SMALL_TILES: usize = 4;
    /// With fewer, halving the box gains more than hull planes do in the same time.
    pub const FEWEST_FOR_HULL_PLANES: usize = 5;
    /// Up to this many, a box has so few corners that a bound at each costs less than tuning slopes.
    pub const MOST_FOR_CORNERS: usize = 6;
    /// With fewer, halving an input does as well as a direction split.
    pub const FEWEST_FOR_SLABS: usize = 4;
    /// From here on an input split gains so little that ReLU splits get their full share.
    pub const FEWEST_FOR_ALL_RELU_SPLITS: usize = 12;
    /// With more, halving a tile does not make its skeleton much smaller.
    pub const MOST_FOR_TILING: usize = 16;
    /// Each side of a ReLU split must tune its hull planes anew in a few steps. With fewer inputs,
    /// the scatter of that can stall the search beside a steep unit.
    pub const FEWEST_FOR_HULL_PLANES_UNDER_SPLITS: usize = 17;
    /// With more, halving an input gains less than splitting a ReLU.
    pub const MOST_FOR_INPUT_SPLITS: usize = 20;
    /// With more, the few principal directions hold too little of the neurons' movement.
    pub const MOST_FOR_SLABS: usize = 24;
    /// With more, input splits do not help even where no ReLU is left to split.
    pub const MOST_FOR_LAST_RESORT_SPLITS: usize = 80;
}

/// The forward pass.
pub mod forward {
    /// Picking out the live channels of a convolution pays only on rows this long,
    pub const FEWEST_SCREENED_CHANNELS: usize = 128;
    /// and for a pixel with this many symbols.
    pub const FEWEST_SCREENED_SYMBOLS: usize = 5;
    /// Tightening seldom shows more than three in four unstable neurons stable. So a layer with this
    /// many times the allowed units is given up before that is tried.
    pub const CANDIDATES_A_UNIT: usize = 4;
    /// Tightening wins back only the width that earlier units add. Under this share, it is skipped.
    pub const LEAST_TIGHTENED_SHARE: f64 = 0.03;
    /// Steps of slope optimisation on each neuron. More make the first pass dearer than the search.
    pub const TIGHTENING_STEPS: usize = 6;
    /// The same when a skeleton is restricted, where the bounds start out tight.
    pub const RETIGHTENING_STEPS: usize = 2;
    /// One layer's tightening may take about a tenth of a job's time, at this many multiply-adds a
    /// second of that time. A count, unlike a clock, gives the same bounds on each run.
    pub const TIGHTENING_WORK_A_SECOND: f64 = 2e9;
    /// Past these shares of its time, a job that cannot be tiled cuts tightening to two steps, then none.
    pub const HURRY_FROM: [f64; 2] = [0.5, 0.7];
    /// A pass is repeated in higher precision once its rounding error takes this share of the tolerance.
    pub const ROUNDING_SHARE_OF_PASS: f64 = 0.4;
    /// The same for a run on one point, whose error enters a pass too.
    pub const ROUNDING_SHARE_OF_POINT: f64 = 0.2;
    /// Over many inputs, rounding error under this share of a bound's width is not worth that repeat.
    pub const UNNOTICED_ROUNDING: f64 = 1e-3;
}

/// The pairing of a variant's neurons with the original's.
pub mod pairing {
    /// Past this many in one layer, matching would cost more than pairs could save.
    pub const MOST_COMPARISONS: usize = 50_000_000;
    /// The most by which two arguments may differ at some points, as a share of how they move. With more,
    /// two neurons do better apart, where each can be split.
    pub const LARGEST_MISS: f64 = 0.05;
    /// A pair is kept while its gap is under this many times the height of the neuron's own relaxation.
    /// Apart, both neurons would add theirs.
    pub const MOST_GAP_HEIGHTS: f64 = 2.0;
    /// A variant seems a near copy if its logits on the image differ by under this share of the largest.
    pub const NEAR_COPY_DIFFERENCE: f64 = 5e-3;
    /// Its neurons may then miss by this much, since one left on its own parts all that read it from their partners.
    pub const NEAR_COPY_MISS: f64 = 0.4;
    /// And tightening gets this share of its usual work, which leaves time to bound the distances.
    pub const NEAR_COPY_TIGHTENING_SHARE: f64 = 0.4;
    /// A max pool starts from the original's cell if its lower bound is within this share of the best cell's range.
    pub const POOL_TIE: f64 = 0.05;
    /// The distances that are held at once. Each is as long as two arguments.
    pub const AT_ONCE: usize = 256;
}

/// Bounds at the corners of a cuboid, and oblique splits.
pub mod corners {
    /// A corner's weight in an end's aim is its height within the range, to this power. The best corner
    /// alone would leave the bound loose at those nearly as high.
    pub const AIM_POWER: i32 = 8;
    /// The slope goes from 0 to 1 while the argument at the aim moves by its range over this.
    pub const SLOPE_STEEPNESS: f64 = 6.0;
    /// How far a split leans from a face towards the kinks. The first that leaves good halves is taken.
    pub const LEANS: [f64; 8] = [1.0, 0.8, 0.64, 0.5, 0.36, 0.24, 0.12, 0.0];
    /// It leaves each half this share of each edge that it cuts. With less, the halves grow pointed.
    pub const LEAST_EDGE_SHARE: f64 = 0.15;
    /// No edge is cut unless it is this many times as long as the doubt about its ends.
    pub const LEAST_EDGE_IN_MARGINS: f64 = 1e3;
    /// A point that rounds to outside a face is moved these shares of the way to the middle, until it is inside.
    pub const INSETS: [f64; 6] = [1e-6, 1e-5, 1e-4, 1e-3, 3e-2, 1.0];
    /// A set's box may hold only this share of a cuboid's span, for the cuboid still to stand for the set.
    pub const LEAST_SHARE_IN_BOX: f64 = 0.99;
}

/// The most units in one tile's skeleton. With more, two halves of the tile cost less than the whole.
pub mod units {
    /// On a line, exact splitting costs the square of the units, and a pass grows with the model. So
    /// the limit is the root of the model's multiply-adds over the first of these, within the others.
    pub const ON_A_LINE: [usize; 3] = [10, 200, 1000];
    pub const IN_A_SMALL_TILE: usize = 3000;
    pub const IN_A_TILE: usize = 12_000;
    /// A region that cannot be tiled bounds nothing usefully with more, and does better to seek witnesses.
    pub const UNTILED: usize = 30_000;
    /// With the roundings of an integer model as units, a larger skeleton is no tighter than intervals.
    pub const WITH_ROUNDINGS: usize = 5000;
    /// The solver does not get far with more binary columns.
    pub const IN_A_MIXED_PROGRAM: usize = 5000;
    /// A tile is not halved below this share of an input's range: its units would never go away.
    pub const NARROWEST_TILE: f64 = 1e-3;
}

/// How a subproblem is split.
pub mod branching {
    /// The principal directions that are offered for splitting. Later ones move few neurons.
    pub const SLABS: usize = 5;
    /// A smaller skeleton is so cheap to restrict that finding those directions does not pay,
    pub const FEWEST_UNITS_TO_FIND_SLABS: usize = 100;
    /// and in a smaller one still, they no longer fit the units that are left.
    pub const FEWEST_UNITS_TO_USE_SLABS: usize = 60;
    /// A set with this many units is split again on the bounds that narrowing gave it.
    pub const FEWEST_UNITS_TO_SPLIT_AT_ONCE: usize = 60;
    /// With so few ReLUs left, trying both sides of each is quick, and exact.
    pub const FEW_RELUS: usize = 10;
    /// How much a unit's worst looseness counts beside its looseness at the relaxed optimum, when a ReLU is chosen,
    pub const POTENTIAL_FOR_RELU: f32 = 0.1;
    /// and when an input is.
    pub const POTENTIAL_FOR_INPUT: f32 = 0.3;
    /// That worst looseness is capped at this many times the largest actual one. Splitting a steep
    /// unit whose relaxation is right already only makes the slopes before it harder to tune.
    pub const POTENTIAL_CAP: f32 = 3.0;
    /// A ReLU is split along with the best one if it has this share of its score.
    pub const RUNNER_UP_SHARE: f32 = 0.02;
    /// Over many inputs a ReLU is split unless the ReLUs score under this share of the other units.
    pub const LEAST_RELU_SHARE: f32 = 0.01;
    /// A split's multiplier is expected to be at least this share of the usual weight on a unit.
    pub const LEAST_MULTIPLIER_SHARE: f32 = 0.1;
    /// ReLU splits take over once the few best units hold this share of the looseness, as at a narrow spike.
    pub const HEAVY_SHARE: f32 = 0.8;
    /// Once ReLU splits have begun, this many times as many units count as few,
    pub const BEGUN_FACTOR: f64 = 2.5;
    /// until the splits number this many times the first count.
    pub const MOST_SPLITS_FACTOR: f64 = 4.0;
    /// How much the bound's own slope along an input counts towards halving it.
    pub const SLOPE_WEIGHT: f64 = 0.1;
    /// A variant counts as a near copy once this share of all units is paired. At most half can be.
    pub const NEAR_COPY_SHARE: f64 = 0.25;
    /// A box is clipped only if that leaves less than this share of an input's range.
    pub const CLIP_BELOW: f64 = 0.9;
    /// A box clipped to this share of its skeleton's volume gets a new skeleton before any split.
    pub const RESTRICT_BELOW: f64 = 0.25;
    /// Steps of slope optimisation for a goal with no parameters to start from: on a tile, and below it.
    pub const COLD_STEPS: [usize; 2] = [20, 10];
    /// The same for the planes that all cells of a tile share.
    pub const PLANE_STEPS: usize = 15;
}

/// When a subproblem gets a linear program. Sizes count a skeleton's coefficients.
pub mod programs {
    /// One this small costs less than another split.
    pub const ALWAYS_BELOW: usize = 300;
    /// One this large outlasts the solver's time.
    pub const NEVER_FROM: usize = 200_000;
    /// With many ReLUs left, the bound must exceed what their relaxations explain this many times.
    pub const UNEXPLAINED_FACTOR: f64 = 20.0;
}

/// The order of the work.
pub mod rounds {
    /// One round in this many goes to all ends, and the others to those that hold up the discrepancy.
    pub const FAIR_EVERY: usize = 4;
    /// The least and most batches in a round. Threads wait for one another at its end, so rounds
    /// grow with the search.
    pub const BATCHES: [usize; 2] = [4, 32];
    /// A job that stops at its verdict takes the largest bounds first until its sets fill this share of the memory.
    pub const BEST_FIRST_MEMORY_SHARE: f64 = 0.125;
    /// A bound is pushed this near to the tolerance, which leaves room for rounding the gap.
    pub const TOLERANCE_SHARE: f64 = 0.999;
    /// A bound that need only pass is pushed further by this share of the way to its witness.
    pub const SPARE_ROOM: f64 = 0.02;
    /// No bound is pushed nearer to a witness than this many times its own rounding error.
    pub const ROUNDING_FLOOR: f64 = 1.25;
    /// Rounding error is named as the obstacle once it takes this share of the tolerance.
    pub const ROUNDING_OBSTACLE_SHARE: f64 = 0.8;
    /// A search whose bound is this far above its witness may have done worse than plain intervals.
    pub const GAP_FOR_INTERVALS: f64 = 1.0;
}

/// The search for witnesses.
pub mod attack {
    /// The first step, as a share of each input's range, and the steps: from the middle of a box,
    pub const CLIMB: (f64, usize) = (0.5, 24);
    /// and from a point that may sit on a narrow peak.
    pub const POLISH: (f64, usize) = (1e-3, 50);
    /// What a step is multiplied by when the slope flips, and when it does not. So it can cross the
    /// box and still settle on a ridge.
    pub const STEP_FACTORS: [f64; 2] = [0.4, 1.4];

    /// An ascent through the networks. Each round takes twice the steps of the last, for half the ends.
    #[derive(Clone, Copy)]
    pub struct Tournament {
        pub ends: usize,
        pub first_steps: usize,
        pub rounds: usize,
        /// It ends once the job has used this share of its time.
        pub time_share: f64,
    }

    /// Before a skeleton that may never be finished, and after a method of one pass.
    pub const SHORT: Tournament = Tournament { ends: 2, first_steps: 4, rounds: 1, time_share: 1.0 };
    /// Where a witness is all that a user will get. It leaves a little time for a bound.
    pub const LONG: Tournament = Tournament { ends: 20, first_steps: 2, rounds: 7, time_share: 0.9 };
    /// The least weight of a new gradient in their running mean: over a box, and over the cells of an integer
    /// model, where each step goes all the way.
    pub const LEAST_BLEND: [f64; 2] = [0.5, 0.15];
    /// An end is left out if it could not win by rising this many times as much as any has.
    pub const RISE_FACTOR: f64 = 2.0;
    /// No round has fewer ends, since the second best often overtakes.
    pub const FINALISTS: usize = 2;
    /// If this many neurons switch on the way to one point, many times more are unstable.
    pub const HOPELESS_KINKS: usize = 150;
    /// How many times a job bisects between two classes. The models seldom change at the very same place.
    pub const CLASS_BISECTIONS: usize = 8;
    /// A fixed number of annealing chains keeps results apart from the number of threads.
    pub const CHAINS: usize = 4;
    /// The moves between two exchanges of their best cells.
    pub const MOVES_A_ROUND: usize = 150;
    /// A chain's first temperature, as a share of the usual effect of a move.
    pub const TEMPERATURE: f64 = 0.3;
    /// Over fewer inputs than this, half the chains start afresh, since one soon reaches a peak.
    pub const FRESH_STARTS_BELOW: usize = 64;
}

/// The walk over an integer model's cells.
pub mod cells {
    /// How many cells are run between two looks at the clock and the witnesses.
    pub const BATCH: u64 = 256;
    /// A thread's copy of the models is not worth making for fewer.
    pub const SHORTEST_RUN: u64 = 32;
    /// No machine runs more in a second, so a walk that needs to is never begun.
    pub const MOST_A_SECOND: f64 = 1e8;
    /// Fewer cells cost less to run than to bound, and among more, annealing finds better witnesses.
    pub const BOUNDED_IN_BOXES: std::ops::Range<u64> = 2000..10_000_000_000;
    /// The batches that are timed before the pace counts.
    pub const TIMED_BATCHES: usize = 4;
    /// A walk goes on if it needs at most this many times the time left, since it can be resumed.
    pub const MOST_OVERRUN: f64 = 2.0;
}

/// Lines of images, and stuck pixels.
pub mod exact {
    /// A line is cut into this many windows, which are the units of work and of resuming. Each costs
    /// two plain runs, and leaves a network like VGG16 some hundreds of kinks to a product.
    pub const WINDOWS: usize = 32;
    /// Enough to draw a smooth curve.
    pub const SEGMENTS_A_WINDOW: usize = 3;
    /// A span with more kinks is halved, since a pixel's rows would leave the cache.
    pub const MOST_KINKS: usize = 1200;
    /// How often a window may be halved.
    pub const MOST_HALVINGS: usize = 12;
    /// The share of the tolerance that one model's smooth functions may take, in its bound and again in its witness.
    pub const CURVATURE_SHARE: f64 = 0.2;
    /// The most steps in which probabilities are read along one piece.
    pub const MOST_STEPS: usize = 1000;
    /// With fewer rows, picking the weights of the live channels costs more than it saves.
    pub const FEWEST_SCREENED_ROWS: usize = 16;
    /// The stuck pixels that run together. More would share the weights better, but not fit the cache.
    pub const SCENARIOS: u64 = 64;
    /// One part of a region takes the memory of about this many runs of both models.
    pub const RUNS_A_PART: usize = 6;
}

/// Deep networks, in many words of precision.
pub mod multiword {
    /// Compensated sums win back no more than this factor of a run's error bound.
    pub const MOST_COMPENSATION: f64 = 1e3;
    /// The share of the tolerance that one model's run aims to take.
    pub const TOLERANCE_SHARE: f64 = 0.05;
    /// A value is expected to err by this many roundings of the largest tail, over all its terms.
    pub const ROUNDINGS_A_VALUE: f64 = 3e4;
    /// If a run errs by more than its aim, the next aims lower by that factor and by this.
    pub const SECOND_TRY_SHARE: f64 = 0.01;
    /// A span with more knots is halved, since finding a new one takes a look at all the others.
    pub const MOST_KNOTS: usize = 1500;
    /// A series that needs more terms costs less on two halves of its span.
    pub const HIGHEST_DEGREE: usize = 40;
    /// A run of pixels reads about this many numbers, so that its sums stay in cache.
    pub const RUN_NUMBERS: usize = 1 << 16;
    /// With fewer input channels, leaving out those that are zero costs more than it saves.
    pub const FEWEST_PICKED_CHANNELS: usize = 32;
    /// Terms share a product until it has this many rows: where the channels that are zero in all are left out, and where not.
    pub const GROUP_ROWS: [usize; 2] = [10, 96];
    /// A line gets a window, which is a unit of resuming, for this many of the original's kinks.
    pub const KINKS_A_WINDOW: usize = 700;
    /// A witness's last replay may outlast the job's time by this share.
    pub const OVERTIME: f64 = 0.1;
}

/// Random points.
pub mod sampling {
    /// The fewest and the most draws for an undecided job. If none breaks the requirement, they bound
    /// the share that does by 5% and by 1%, at 95% confidence.
    pub const DRAWS: [u32; 2] = [59, 299];
    /// Between those, the multiply-adds for each second of a job's time, which is about a fortieth of it.
    pub const WORK_A_SECOND: f64 = 5e8;
    /// The draws may outlast the job's time by this share.
    pub const OVERTIME: f64 = 0.05;
    /// A random search moves from a best point by no less than this share of the way to a new draw.
    pub const NEAREST_SHARE: f64 = 1e-3;
}

/// Work that only saves time or tightens bounds, so that a job is as true without it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortcut {
    /// A convolution skips the channels that stay below the clip after it.
    ChannelScreening,
    Pairing,
    HullPlanes,
    /// A smaller box gets a bound at each corner.
    Corners,
    /// A cuboid's splits lean along the kinks.
    ObliqueSplits,
    /// Direction splits.
    Slabs,
    /// A box loses the part where a goal's plane is low enough.
    BoxClipping,
}

/// Lets a test or a benchmark turn shortcuts off, and see which were taken.
#[derive(Debug, Default)]
pub struct Shortcuts {
    off: u8,
    taken: AtomicU8,
}

impl Shortcuts {
    pub fn without(self, shortcut: Shortcut) -> Self {
        Self { off: self.off | 1 << shortcut as u8, ..self }
    }

    pub fn allows(&self, shortcut: Shortcut) -> bool {
        self.off >> shortcut as u8 & 1 == 0
    }

    pub fn note(&self, shortcut: Shortcut) {
        // Reading first keeps the threads from fighting over one cache line.
        if !self.was_taken(shortcut) {
            self.taken.fetch_or(1 << shortcut as u8, Relaxed);
        }
    }

    pub fn was_taken(&self, shortcut: Shortcut) -> bool {
        self.taken.load(Relaxed) >> shortcut as u8 & 1 == 1
    }
}
