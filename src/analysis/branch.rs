//! Branch and bound over a tile's nodes, in rounds.
//!
//! A round's nodes are chosen, and its results taken in, in a fixed order. Only the work between
//! runs on several threads, so the ranges do not depend on how many there are.

use std::sync::Arc;

use rayon::prelude::*;

use super::{
    findings::Sample,
    frame::{Frame, Goal, holds},
    ledger::Origin,
    node::{Bounded, Node, Plan, bound_batch, tune},
    probe::top_class,
    search::Search,
};
use crate::domain::{Effort, Halt, LANES};

/// A margin is done with once it is proved to be below zero.
const MARGIN_LEVEL: f64 = -f64::MIN_POSITIVE;

impl Search<'_, '_, '_> {
    /// The bound at which a goal needs no more work.
    pub fn level(&self, goal: Goal, slack: f64) -> f64 {
        match goal {
            Goal::End(end) => self.job.target(end, slack),
            Goal::Margin { .. } if self.job.wants_agreement() => MARGIN_LEVEL,
            Goal::Margin { .. } => f64::INFINITY,
        }
    }

    /// Empties the frontier, or returns false if the job has failed and may stop.
    pub fn branch_and_bound(&mut self, root: &Arc<Frame>) -> Result<bool, Halt> {
        for round in 0.. {
            if self.frontier.is_empty() {
                break;
            }
            if self.job.has_failed_early() {
                return Ok(false);
            }
            self.tick()?;
            self.make_room(root)?;
            let nodes = self.choose(root.slack(), round);
            match self.refine(&nodes, root.slack()) {
                Ok((children, batches)) => {
                    nodes.iter().for_each(|node| self.job.ledger.close(node.origin));
                    children.into_iter().for_each(|origin| self.job.ledger.open(origin, 1));
                    self.take_in(batches, root.slack());
                }
                Err(halt) => {
                    nodes.into_iter().for_each(|node| self.frontier.push(node));
                    return Err(halt);
                }
            }
        }
        Ok(true)
    }

    /// Past its share of memory the frontier forgets what it can compute again, and then stops.
    pub fn make_room(&mut self, root: &Arc<Frame>) -> Result<(), Halt> {
        let room = self.job.budget.less(root.skeleton.bytes()).memory / 2 + root.skeleton.bytes();
        if self.frontier.bytes() > room {
            self.waiting = self.saved_nodes();
            self.frontier.queues().for_each(|queue| while self.frontier.pop(queue).is_some() {});
            self.revive(root);
            if self.frontier.bytes() > room - (room - root.skeleton.bytes()) / 4 {
                return Err(Halt::Memory);
            }
        }
        Ok(())
    }

    /// Takes the nodes of one round. Most rounds go to the ends that hold up the discrepancy.
    fn choose(&mut self, slack: f64, round: usize) -> Vec<Node> {
        let findings = &self.job.findings;
        let (ends, largest) = (findings.values.len(), findings.largest());
        let enough = self.job.target(findings.best(), slack);
        let favours_largest = round % 4 != 3 && (0..ends).any(|end| self.frontier.top(end) > enough);
        let floors: Vec<_> =
            findings.values.iter().map(|&value| if favours_largest { largest } else { value }).collect();
        let (mut nodes, mut weight) = (Vec::new(), 0);
        while weight < 2 * LANES {
            let margins_first = round.is_multiple_of(2) && self.frontier.top(ends) > f64::NEG_INFINITY;
            let best = top_class((0..ends).map(|end| self.frontier.top(end) - floors[end].max(f64::MIN)));
            let queues = [best, ends].into_iter().skip(usize::from(margins_first)).chain(self.frontier.queues());
            let Some(node) = queues.into_iter().find_map(|queue| self.frontier.pop(queue)) else { break };
            if node.bound <= self.level(node.goal, slack) {
                self.retire(&node);
                continue;
            }
            weight += if node.plan == Plan::Refit { LANES / 4 } else { 1 };
            nodes.push(node);
        }
        nodes
    }

    /// Expands each node and bounds its children. Also gives the origin of each child.
    fn refine(&self, nodes: &[Node], slack: f64) -> Result<(Vec<Origin>, Vec<Bounded>), Halt> {
        let (space, budget) = (self.job.space, self.job.budget.less(self.frontier.bytes()));
        let effort = Effort { steps: Some(tune("FSTEPS", 2.0) as usize), most_units: usize::MAX, ..self.effort() };
        let expand = |node: &Node| {
            // A batch costs the same however few of its lanes are used.
            let sharers = nodes.iter().filter(|other| Arc::ptr_eq(&other.frame, &node.frame)).count();
            let cuts = (LANES / sharers).max(2).ilog2() as usize;
            node.clone().expand(space, cuts, effort, budget)
        };
        let children: Vec<Vec<Node>> = nodes.par_iter().map(expand).collect::<Result<_, _>>()?;
        let mut batches: Vec<Vec<(Node, f64)>> = Vec::new();
        for child in children.into_iter().flatten() {
            let level = self.level(child.goal, slack);
            match batches.iter_mut().find(|batch| batch.len() < LANES && Arc::ptr_eq(&batch[0].0.frame, &child.frame)) {
                Some(batch) => batch.push((child, level)),
                None => batches.push(vec![(child, level)]),
            }
        }
        let origins = batches.iter().flatten().map(|(node, _)| node.origin).collect();
        let bounded = batches.into_par_iter().map(|batch| budget.check_time().map(|()| bound_batch(batch, space)));
        Ok((origins, bounded.collect::<Result<_, _>>()?))
    }

    fn take_in(&mut self, batches: Vec<Bounded>, slack: f64) {
        let mut nodes = Vec::new();
        for batch in batches {
            batch.samples.into_iter().for_each(|sample| self.job.offer(sample));
            nodes.extend(batch.nodes);
        }
        for (node, clipped) in nodes {
            if let Goal::End(end) = node.goal {
                self.settle(end, clipped);
            }
            if node.bound <= self.level(node.goal, slack) {
                self.retire(&node);
            } else if !self.change_class(&node) {
                if node.plan == Plan::Stuck { self.retire(&node) } else { self.frontier.push(node) }
            }
        }
    }

    /// Is done with a node, at the bound that it has.
    fn retire(&mut self, node: &Node) {
        self.job.ledger.discard(node.origin);
        match node.goal {
            Goal::End(end) => self.settle(end, node.bound),
            Goal::Margin { .. } => self.position.doubts_class |= node.bound > MARGIN_LEVEL,
        }
    }

    /// Where both models choose a margin's rival, that margin cannot be proved. The node then
    /// gives way to nodes that prove agreement on the rival, and this returns true.
    fn change_class(&mut self, node: &Node) -> bool {
        let (Goal::Margin { rival, .. }, None) = (node.goal, &node.cell) else { return false };
        let space = self.job.space;
        let centre = space.snap(&node.part, node.part.iter().map(|range| range.middle()));
        let agrees_on_rival = |sample: &Sample| sample.classes == Some([rival; 2]);
        if !holds(&node.part, &centre) || !node.frame.sample([(centre, None)]).iter().any(agrees_on_rival) {
            return false;
        }
        self.job.ledger.close(node.origin);
        for goal in node.frame.margins(rival) {
            self.job.ledger.open(Origin::INPUT, 1);
            self.frontier.push(Node::new(goal, f64::INFINITY, &node.frame, &node.part, None));
        }
        true
    }
}
