//! Saves a search's open sets, and takes them up again.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};

use super::{
    Agreement, Checkpoint, Outcome, Requirement, Stop,
    agreement::ClassRule,
    findings::Findings,
    frame::{Cell, Frame, Goal},
    ledger::{Ledger, Origin},
    node::{Node, Open, Plan},
    search::{Position, Search},
};
use crate::{
    domain::{Halt, Slab, Split},
    numeric::Interval,
};

/// The time between two checkpoints.
pub(super) const INTERVAL: Duration = Duration::from_secs(3);

/// A node without what can be computed again. Forgetting its splits only makes its set larger.
#[derive(Serialize, Deserialize)]
pub(super) struct SavedNode {
    pub goals: Vec<(Goal, f64)>,
    /// None for the whole tile.
    part: Option<Arc<[Interval]>>,
    slabs: Arc<[Slab]>,
    cell: Option<Arc<Cell>>,
    splits: Vec<Split>,
    origin: Origin,
}

#[derive(Serialize, Deserialize)]
struct Saved {
    tolerance: f64,
    stop: Stop,
    require: Requirement,
    position: Position,
    nodes: Vec<SavedNode>,
    ledger: Ledger,
    findings: Findings,
    rule: ClassRule,
    lacks_room: bool,
    agreement: Agreement,
}

/// Joins the nodes that are the same box once their splits are forgotten.
fn merged(nodes: impl Iterator<Item = SavedNode>) -> Vec<SavedNode> {
    let (mut kept, mut places) = (Vec::<SavedNode>::new(), HashMap::new());
    for node in nodes {
        let key = || postcard::to_stdvec(&(&node.part, &node.slabs)).unwrap_or_default();
        let place = if node.splits.is_empty() { *places.entry(key()).or_insert(kept.len()) } else { kept.len() };
        let Some(first) = kept.get_mut(place) else {
            kept.push(node);
            continue;
        };
        for (goal, bound) in node.goals {
            match first.goals.iter_mut().find(|known| known.0 == goal) {
                Some(known) => known.1 = known.1.max(bound),
                None => first.goals.push((goal, bound)),
            }
        }
    }
    kept
}

fn fingerprint(frame: &Frame) -> u64 {
    let mut hasher = DefaultHasher::new();
    frame
        .skeleton
        .units
        .iter()
        .for_each(|unit| [unit.bounds.low, unit.bounds.high, unit.size].map(f64::to_bits).hash(&mut hasher));
    hasher.finish()
}

impl Search<'_, '_, '_> {
    pub fn saved_nodes(&self) -> Vec<SavedNode> {
        let tile = self.position.tiles.last().map_or(&[][..], |tile| tile);
        let save = |node: &Node| SavedNode {
            goals: node.goals.iter().map(|open| (open.goal, open.bound)).collect(),
            part: (node.part[..] != *tile).then(|| node.part.clone()),
            slabs: node.slabs.clone(),
            cell: node.cell.clone(),
            splits: if node.frame.depth == 0 { node.splits.clone() } else { Vec::new() },
            origin: node.origin,
        };
        merged(self.frontier.nodes().map(save))
    }

    /// Gives the monitor a checkpoint, and returns the outcome that goes with it.
    pub fn save(&mut self) -> Outcome {
        let began = Instant::now();
        let outcome = self.outcome(Some(Halt::Time));
        let (job, mut nodes) = (&self.job, self.saved_nodes());
        let live = nodes.len();
        nodes.append(&mut self.waiting);
        let mut saved = Saved {
            tolerance: job.settings.tolerance,
            stop: job.settings.stop,
            require: job.settings.require,
            position: self.position.clone(),
            nodes,
            ledger: job.ledger.clone(),
            findings: job.findings.clone(),
            rule: job.rule,
            lacks_room: job.lacks_room,
            agreement: job.agreement.clone(),
        };
        if let Ok(bytes) = postcard::to_stdvec(&saved) {
            job.monitor.save(&outcome, Checkpoint(bytes));
        }
        self.waiting = saved.nodes.split_off(live);
        self.next_save = Instant::now() + INTERVAL.max(30 * began.elapsed());
        outcome
    }

    /// Takes up a checkpoint, unless it dropped sets that the job's settings would keep.
    pub fn restore(&mut self, checkpoint: &Checkpoint) {
        let settings = self.job.settings;
        let Ok(saved) = postcard::from_bytes::<Saved>(&checkpoint.0) else { return };
        if !saved.findings.fits(&self.job.findings) {
            return;
        }
        self.job.findings = saved.findings;
        if self.job.agreement == Agreement::Unknown {
            self.job.agreement = saved.agreement;
        }
        let asks_as_much = match saved.stop {
            Stop::Tolerance => saved.tolerance <= settings.tolerance,
            Stop::Verdict => saved.require.max_discrepancy == settings.require.max_discrepancy,
        };
        if asks_as_much && saved.stop == settings.stop && saved.require.same_class == settings.require.same_class {
            (self.job.rule, self.job.lacks_room) = (saved.rule, saved.lacks_room);
            (self.position, self.waiting, self.job.ledger) = (saved.position, saved.nodes, saved.ledger);
        }
    }

    /// Puts the waiting nodes into the frontier, on the frame of their tile.
    pub fn revive(&mut self, frame: &Arc<Frame>) {
        let is_same =
            std::mem::replace(&mut self.position.fingerprint, fingerprint(frame)) == self.position.fingerprint;
        if !is_same {
            self.position.path.clear();
        }
        let tile: Arc<[Interval]> = frame.skeleton.region[..].into();
        let waiting = std::mem::take(&mut self.waiting).into_iter();
        let waiting = waiting.map(|node| if is_same { node } else { SavedNode { splits: Vec::new(), ..node } });
        for SavedNode { goals, part, slabs, cell, splits, origin } in merged(waiting) {
            let node = Node::new(
                goals.into_iter().map(|(goal, bound)| Open::new(goal, bound)).collect(),
                frame,
                part.as_ref().unwrap_or(&tile),
                cell,
            );
            self.frontier.push(Node {
                plan: if slabs.is_empty() { node.plan } else { Plan::Refit },
                slabs,
                splits,
                origin,
                ..node
            });
        }
        self.job.ledger.recount(self.frontier.nodes().map(|node| node.origin));
    }
}
