//! Branch and bound over a tile's nodes, in rounds.
//!
//! A round's nodes are chosen, and its results taken in, in a fixed order. Only the work between
//! runs on several threads, so the ranges do not depend on how many there are.

use std::sync::Arc;

use rayon::prelude::*;

use super::{
    agreement::{ClassGoal, Logits},
    bounding::{Bounded, Bounder},
    findings::{End, Findings, Sample},
    frame::{Cell, Frame, Goal, holds},
    hunt,
    node::{Node, Open, Plan},
    search::Search,
};
use crate::{
    domain::{Effort, Halt},
    eval::top_class,
    numeric::{LANES, rounding::add_up},
};

/// A group of nodes, and what replaces them unless their work was halted.
type Refined = (Vec<Node>, Result<Vec<Bounded>, Halt>);

impl Search<'_, '_, '_> {
    /// The bound at which a goal needs no more work.
    fn level(&self, goal: Goal, slack: f64) -> f64 {
        match goal {
            Goal::End(end) => self.job.target(end, slack),
            Goal::Class(goal) if self.job.wants_agreement() => self.job.rule.level(goal),
            Goal::Class(_) => f64::INFINITY,
        }
    }

    /// Empties the frontier, or returns false if the job has failed and may stop.
    pub fn branch_and_bound(&mut self, root: &Arc<Frame>) -> Result<bool, Halt> {
        let is_real = !self.job.probes.iter().any(|probe| probe.is_stepped());
        // The best points that recent rounds suggested, whether or not they beat the witnesses.
        let blank = Findings::new(self.job.findings.point(End(0)), self.job.classes());
        let (mut recent, mut next_polish) = (blank.clone(), 2);
        for round in 0.. {
            if self.frontier.is_empty() {
                break;
            }
            if self.job.has_failed_early() {
                return Ok(false);
            }
            self.tick()?;
            self.make_room(root)?;
            let nodes = self.choose(round);
            let (mut batches, mut halt) = (Vec::new(), None);
            for (group, result) in self.refine(nodes, root.slack()) {
                match result {
                    Ok(bounded) => {
                        group.iter().for_each(|node| self.job.ledger.close(node.origin));
                        batches.extend(bounded);
                    }
                    Err(cause) => {
                        group.into_iter().for_each(|node| self.frontier.push(node));
                        halt = halt.or(Some(cause));
                    }
                }
            }
            let samples = batches.iter().flat_map(|batch| &batch.samples);
            samples.for_each(|sample| recent.offer(&sample.point, &sample.differences));
            self.take_in(batches);
            halt.map_or(Ok(()), Err)?;
            if round == next_polish && is_real {
                let is_open = |end: &End| self.frontier.top(end.0) > f64::NEG_INFINITY;
                let starts: Vec<_> =
                    self.job.ends().filter(is_open).map(|end| (Goal::End(end), recent.point(end).clone())).collect();
                hunt::polish(self.job, root, &starts)?;
                (recent, next_polish) = (blank.clone(), round + 4 + round / 4);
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

    /// Adds a new set to the frontier, unless all its goals are closed already.
    pub fn open(&mut self, mut node: Node) {
        self.job.ledger.open(node.origin, 1);
        if self.keep_open_goals(&mut node) {
            self.frontier.push(node);
        }
    }

    /// Settles the goals that need or allow no more work, puts the most urgent first, and says
    /// whether any is left.
    fn keep_open_goals(&mut self, node: &mut Node) -> bool {
        let doubt =
            node.cell.iter().flat_map(|cell| &cell.offsets).fold(0.0, |widest, offset| offset.width().max(widest));
        let slack = node.frame.slack() + doubt;
        let is_done = |open: &mut Open| node.plan == Plan::Stuck || open.bound <= self.level(open.goal, slack);
        for Open { goal, bound, .. } in node.goals.extract_if(.., is_done).collect::<Vec<_>>() {
            match goal {
                Goal::End(end) => self.settle(end, bound),
                Goal::Class(goal) => self.position.doubts_class |= bound > self.job.rule.level(goal),
            }
        }
        if node.goals.is_empty() {
            self.job.ledger.discard(node.origin);
            return false;
        }
        let enough = self.job.target(self.job.findings.best(), slack);
        let urgency = |open: &Open| match open.goal {
            Goal::Class(_) => f64::MAX,
            Goal::End(_) if open.bound > enough => open.bound,
            // These come after any end that holds up the discrepancy.
            Goal::End(end) => -(open.bound - self.job.findings.values[end.0]).recip(),
        };
        let first = top_class(node.goals.iter().map(urgency));
        node.goals.swap(0, first);
        true
    }

    /// Takes the nodes of one round. Most rounds go to the ends that hold up the discrepancy.
    fn choose(&mut self, round: usize) -> Vec<Node> {
        let findings = &self.job.findings;
        let (ends, largest, enough) =
            (findings.values.len(), findings.largest(), self.job.target(findings.best(), 0.0));
        let favours_largest = round % 4 != 3 && (0..ends).any(|end| self.frontier.top(end) > enough);
        let floors: Vec<_> =
            findings.values.iter().map(|&value| if favours_largest { largest } else { value }).collect();
        let (mut nodes, mut weight) = (Vec::new(), 0);
        let mut room = self.job.budget.less(self.frontier.bytes()).memory;
        // Threads wait for one another at the end of a round, so rounds grow with the search.
        let wanted = LANES * (self.frontier.len() / 4).min(2 * round).clamp(4, 32);
        while weight < wanted && (room > 0 || nodes.is_empty()) {
            let best = top_class((0..ends).map(|end| self.frontier.top(end) - floors[end].max(f64::MIN)));
            let order = if round.is_multiple_of(2) { [ends, best] } else { [best, ends] };
            let Some(mut node) = order.into_iter().chain(0..ends).find_map(|queue| self.frontier.pop(queue)) else {
                break;
            };
            if self.keep_open_goals(&mut node) {
                weight += match node.plan {
                    Plan::Refit | Plan::Cut(_) | Plan::Slice(_) => {
                        // This leaves room for the two halves of one more like it.
                        room = room.saturating_sub(4 * 8 * node.frame.skeleton.restriction_size());
                        LANES / 2
                    }
                    _ => 2 * node.goals.len(),
                };
                nodes.push(node);
            }
        }
        nodes
    }

    /// Expands each node, and bounds its children.
    fn refine(&self, nodes: Vec<Node>, slack: f64) -> Vec<Refined> {
        let (space, budget) = (self.job.space, self.job.budget.less(self.frontier.bytes()));
        let effort = Effort { steps: Some(2), most_units: usize::MAX, ..self.effort() };
        let levels: Vec<_> = self.job.ends().map(|end| self.level(Goal::End(end), slack)).collect();
        let rule = self.job.rule;
        let level = |goal: Goal| match goal {
            Goal::End(end) => levels[end.0],
            Goal::Class(goal) => rule.level(goal),
        };
        let bounder = Bounder { space, level: &level, budget };
        // Nodes that keep their frame fill the lanes of a batch together.
        let mut groups: Vec<Vec<Node>> = Vec::new();
        for node in nodes {
            let is_split = |node: &Node| matches!(node.plan, Plan::Split(_) | Plan::Bound) && node.goals.len() == 1;
            let fits = |group: &&mut Vec<Node>| {
                group.len() < LANES / 2 && is_split(&group[0]) && Arc::ptr_eq(&group[0].frame, &node.frame)
            };
            match groups.iter_mut().find(fits).filter(|_| is_split(&node)) {
                Some(group) => group.push(node),
                None => groups.push(vec![node]),
            }
        }
        let work = |group: &[Node]| {
            // A batch costs the same however few of its lanes are used.
            let depth = (LANES / group.len()).ilog2() as usize;
            let children = group
                .iter()
                .map(|node| node.expand(space, depth, effort, budget))
                .collect::<Result<Vec<_>, _>>()?
                .concat();
            let batches: Vec<_> =
                children.chunk_by(|a, b| Arc::ptr_eq(&a.frame, &b.frame)).map(<[Node]>::to_vec).collect();
            batches.into_par_iter().map(|batch| bounder.bound(batch)).collect::<Result<Vec<_>, _>>()
        };
        let results: Vec<_> = groups.par_iter().with_max_len(1).map(|group| work(group)).collect();
        groups.into_iter().zip(results).collect()
    }

    fn take_in(&mut self, mut batches: Vec<Bounded>) {
        batches.iter_mut().flat_map(|batch| batch.samples.drain(..)).for_each(|sample| self.job.offer(sample));
        for Bounded { nodes, clipped, .. } in batches {
            for (goal, bound) in clipped {
                if let Goal::End(end) = goal {
                    self.settle(end, bound);
                }
            }
            for mut node in nodes {
                self.change_class(&mut node);
                self.open(node);
            }
        }
    }

    /// A class goal that fails in the middle of its node cannot be proved. If other goals hold there,
    /// as where both models have changed class, they take the place of the node's.
    fn change_class(&mut self, node: &mut Node) {
        let rule = self.job.rule;
        let open_goals = || {
            node.goals.iter().filter_map(|open| match open.goal {
                Goal::Class(goal) if open.bound > rule.level(goal) => Some(goal),
                _ => None,
            })
        };
        if !self.job.wants_agreement() || open_goals().next().is_none() {
            return;
        }
        let centre = self.job.space.snap(&node.part, node.part.iter().map(|range| range.middle()));
        let Some(sample) = node.frame.sample(holds(&node.part, &centre).then(|| (centre, node.cell.clone()))).pop()
        else {
            return;
        };
        let Sample { logits: Some(logits), .. } = &sample else { return };
        if open_goals().all(|goal| rule.holds(goal, logits.each_ref())) {
            return;
        }
        if !rule.holds_at(logits.each_ref()) {
            return self.job.offer(sample);
        }
        node.goals.retain(|open| matches!(open.goal, Goal::End(_)));
        let goals = self.class_goals(logits.each_ref(), node.cell.as_deref(), |goal| node.frame.affine_bound(goal));
        self.open(Node::new(goals, &node.frame, &node.part, node.cell.clone()));
    }

    /// The goals that prove `same_class` around a point with these logits, less those that `bound`
    /// proves already. It leaves out what the cell adds.
    pub fn class_goals(
        &self,
        logits: [&Logits; 2],
        cell: Option<&Cell>,
        mut bound: impl FnMut(Goal) -> f64,
    ) -> Vec<Open> {
        let rule = self.job.rule;
        let is_fixed = |side: usize| cell.is_some_and(|cell| cell.logits[side].is_some());
        let mut bound = |goal: ClassGoal| add_up(bound(Goal::Class(goal)), Goal::Class(goal).offset(cell));
        let mut goals = rule.goals(logits);
        goals.retain(|&goal| {
            !(goal.sides().all(is_fixed) && rule.holds(goal, logits) || rule.is_proved(goal, &mut bound))
        });
        goals.into_iter().map(|goal| Open::new(Goal::Class(goal), bound(goal))).collect()
    }
}
