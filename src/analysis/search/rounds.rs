//! Branch and bound over a tile's subproblems, in rounds.
//!
//! A round's subproblems are chosen, and its results taken in, in a fixed order. Only the work between
//! runs on several threads, so the ranges do not depend on how many there are.

use std::sync::Arc;

use rayon::prelude::*;

use super::{
    bounding::{Bounded, Bounder},
    state::Search,
    subproblem::{Decision, OpenGoal, Subproblem},
};
use crate::{
    analysis::{
        attack::ascent,
        job::{BestPoints, End, Sample, Task},
        merged::{Cell, Goal, MergedProblem},
        question::{ClassGoal, Logits, Stop, holds},
    },
    domain::{Halt, tighten::Tightening},
    eval::top_class,
    heuristics,
    numeric::{LANES, rounding::add_up},
};

/// A group of subproblems, and what replaces them unless their work was halted.
type Refined = (Vec<Subproblem>, Result<Vec<Bounded>, Halt>);

impl Search<'_, '_, '_> {
    /// The bound at which a goal needs no more work.
    fn level(&self, goal: Goal, rounding_error: f64) -> f64 {
        match goal {
            Goal::End(end) => self.job.target(end, rounding_error),
            Goal::Class(goal) if self.job.wants_agreement() => self.job.rule.level(goal),
            Goal::Class(_) => f64::INFINITY,
        }
    }

    /// Empties the frontier, unless the job fails and may stop.
    pub fn branch_and_bound(&mut self, root: &Arc<MergedProblem>) -> Result<(), Halt> {
        let is_real = !self.job.models.iter().any(|model| model.is_piecewise_constant());
        // The best points that recent rounds suggested, whether or not they beat the witnesses.
        let blank = BestPoints::new(self.job.best_points.point(End(0)), self.job.classes());
        let (mut recent, mut next_polish) = (blank.clone(), 2);
        for round in 0.. {
            if self.state.frontier.is_empty() || self.job.has_failed_early() {
                break;
            }
            self.tick()?;
            self.make_room(root)?;
            let subproblems = self.choose(round);
            let (mut batches, mut halt) = (Vec::new(), None);
            for (group, result) in self.refine(subproblems, root.rounding_error()) {
                match result {
                    Ok(bounded) => {
                        group.iter().for_each(|subproblem| self.job.sets.close(subproblem.origin));
                        batches.extend(bounded);
                    }
                    Err(cause) => {
                        group.into_iter().for_each(|subproblem| self.state.frontier.push(subproblem));
                        halt = halt.or(Some(cause));
                    }
                }
            }
            let samples = batches.iter().flat_map(|batch| &batch.samples);
            samples.for_each(|sample| recent.offer(&sample.point, &sample.differences));
            self.take_in(batches);
            halt.map_or(Ok(()), Err)?;
            if round == next_polish && is_real {
                let is_open = |end: &End| self.state.frontier.top(end.0) > f64::NEG_INFINITY;
                let starts: Vec<_> =
                    self.job.ends().filter(is_open).map(|end| (Goal::End(end), recent.point(end).clone())).collect();
                ascent::polish(self.job, root, &starts)?;
                // Polishing gains less as the search goes on, so it comes ever more seldom.
                (recent, next_polish) = (blank.clone(), round + 4 + round / 4);
            }
        }
        Ok(())
    }

    /// Past its share of memory the frontier forgets what it can compute again, and then stops.
    pub fn make_room(&mut self, root: &Arc<MergedProblem>) -> Result<(), Halt> {
        let room = self.job.task.budget.less(root.skeleton.bytes()).memory / 2 + root.skeleton.bytes();
        if self.state.frontier.bytes() > room {
            self.state.waiting = self.state.saved_subproblems();
            self.state.frontier.clear();
            self.state.revive(self.job, root);
            if self.state.frontier.bytes() > room - (room - root.skeleton.bytes()) / 4 {
                return Err(Halt::Memory);
            }
        }
        Ok(())
    }

    /// Adds a new set to the frontier, unless all its goals are closed already.
    pub fn open(&mut self, subproblem: Subproblem) {
        self.job.sets.open(subproblem.origin, 1);
        self.settle_closed_goals(subproblem).into_iter().for_each(|subproblem| self.state.frontier.push(subproblem));
    }

    /// Settles the goals that need or allow no more work, and returns the subproblem with the most
    /// urgent of the others first, if there are others.
    fn settle_closed_goals(&mut self, mut subproblem: Subproblem) -> Option<Subproblem> {
        let cell_error = subproblem
            .cell
            .iter()
            .flat_map(|cell| &cell.offsets)
            .fold(0.0, |widest, offset| offset.width().max(widest));
        let rounding_error = subproblem.merged.rounding_error() + cell_error;
        let is_done = |open: &mut OpenGoal| {
            subproblem.decision == Decision::Stuck || open.bound <= self.level(open.goal, rounding_error)
        };
        for OpenGoal { goal, bound, .. } in subproblem.goals.extract_if(.., is_done).collect::<Vec<_>>() {
            match goal {
                Goal::End(end) => self.state.position.settle(end, bound),
                Goal::Class(goal) => self.state.position.doubts_class |= bound > self.job.rule.level(goal),
            }
        }
        if subproblem.goals.is_empty() {
            self.job.sets.discard(subproblem.origin);
            return None;
        }
        let enough = self.job.target(self.job.best_points.best(), rounding_error);
        let urgency = |open: &OpenGoal| match open.goal {
            Goal::Class(_) => f64::MAX,
            Goal::End(_) if open.bound > enough => open.bound,
            // These come after any end that holds up the discrepancy.
            Goal::End(end) => -(open.bound - self.job.best_points.values[end.0]).recip(),
        };
        let first = top_class(subproblem.goals.iter().map(urgency));
        subproblem.goals.swap(0, first);
        Some(subproblem)
    }

    /// A job that only needs its verdict must close every set, in whatever order. So before its frontier
    /// fills the memory, it turns to the sets that are nearly closed.
    fn takes_smallest_first(&self) -> bool {
        let Task { budget, settings, .. } = self.job.task;
        let room = heuristics::rounds::BEST_FIRST_MEMORY_SHARE * budget.memory as f64;
        settings.stop == Stop::Verdict && self.state.frontier.bytes() as f64 > room
    }

    /// Takes the subproblems of one round. Most rounds go to the ends that hold up the discrepancy.
    fn choose(&mut self, round: usize) -> Vec<Subproblem> {
        let best_points = &self.job.best_points;
        let (ends, largest, enough) =
            (best_points.values.len(), best_points.largest(), self.job.target(best_points.best(), 0.0));
        let favours_largest = !(round + 1).is_multiple_of(heuristics::rounds::FAIR_EVERY)
            && (0..ends).any(|end| self.state.frontier.top(end) > enough);
        let floors: Vec<_> =
            best_points.values.iter().map(|&value| if favours_largest { largest } else { value }).collect();
        let (mut subproblems, mut weight, smallest_first) = (Vec::new(), 0, self.takes_smallest_first());
        let mut room = self.job.task.budget.less(self.state.frontier.bytes()).memory;
        let [fewest, most] = heuristics::rounds::BATCHES;
        let wanted = LANES * (self.state.frontier.len() / 4).min(2 * round).clamp(fewest, most);
        while weight < wanted && (room > 0 || subproblems.is_empty()) {
            let best = top_class((0..ends).map(|end| self.state.frontier.top(end) - floors[end].max(f64::MIN)));
            let queues = if round.is_multiple_of(2) { [ends, best] } else { [best, ends] };
            let next = match smallest_first {
                true => self.state.frontier.pop_smallest(),
                false => queues.into_iter().chain(0..ends).find_map(|queue| self.state.frontier.pop(queue)),
            };
            let Some(subproblem) = next else { break };
            let left_open = self.settle_closed_goals(subproblem);
            if let Some(subproblem) = left_open {
                weight += match subproblem.decision {
                    Decision::Restrict
                    | Decision::InputSplit(_)
                    | Decision::DirectionSplit(_)
                    | Decision::ObliqueSplit(_) => {
                        // This leaves room for the two halves of one more like it.
                        room =
                            room.saturating_sub(4 * size_of::<f64>() * subproblem.merged.skeleton.restriction_size());
                        LANES / 2
                    }
                    _ => 2 * subproblem.goals.len(),
                };
                subproblems.push(subproblem);
            }
        }
        subproblems
    }

    /// Expands each subproblem, and bounds its children.
    fn refine(&self, subproblems: Vec<Subproblem>, rounding_error: f64) -> Vec<Refined> {
        let (space, budget) = (self.job.task.space, self.job.task.budget.less(self.state.frontier.bytes()));
        let tightening = Tightening {
            steps: Some(heuristics::forward::RETIGHTENING_STEPS),
            most_units: usize::MAX,
            ..self.tightening()
        };
        let levels: Vec<_> = self.job.ends().map(|end| self.level(Goal::End(end), rounding_error)).collect();
        let rule = self.job.rule;
        let level = |goal: Goal| match goal {
            Goal::End(end) => levels[end.0],
            Goal::Class(goal) => rule.level(goal),
        };
        let bounder = Bounder { space, level: &level, budget };
        // Subproblems that keep their skeleton fill the lanes of a batch together.
        let mut groups: Vec<Vec<Subproblem>> = Vec::new();
        for subproblem in subproblems {
            let is_split = |subproblem: &Subproblem| {
                matches!(subproblem.decision, Decision::ReluSplit(_) | Decision::Bound) && subproblem.goals.len() == 1
            };
            let fits = |group: &&mut Vec<Subproblem>| {
                group.len() < LANES / 2 && is_split(&group[0]) && Arc::ptr_eq(&group[0].merged, &subproblem.merged)
            };
            match groups.iter_mut().find(fits).filter(|_| is_split(&subproblem)) {
                Some(group) => group.push(subproblem),
                None => groups.push(vec![subproblem]),
            }
        }
        let work = |group: &[Subproblem]| {
            // A batch costs the same however few of its lanes are used.
            let depth = (LANES / group.len()).ilog2() as usize;
            let children = group
                .iter()
                .map(|subproblem| subproblem.expand(space, depth, tightening, budget))
                .collect::<Result<Vec<_>, _>>()?
                .concat();
            let batches: Vec<_> =
                children.chunk_by(|a, b| Arc::ptr_eq(&a.merged, &b.merged)).map(<[Subproblem]>::to_vec).collect();
            let mut bounded =
                batches.into_par_iter().map(|batch| bounder.bound(batch)).collect::<Result<Vec<_>, _>>()?;
            // A finished set frees its skeleton now, while the next set can still reuse that memory from the cache.
            // Its parent's covers it, and its splits are never read again.
            let children = bounded.iter_mut().flat_map(|bounded| &mut bounded.subproblems);
            children
                .filter(|child| child.decision == Decision::Stuck)
                .for_each(|child| child.merged = group[0].merged.clone());
            Ok(bounded)
        };
        let results: Vec<_> = groups.par_iter().with_max_len(1).map(|group| work(group)).collect();
        groups.into_iter().zip(results).collect()
    }

    fn take_in(&mut self, mut batches: Vec<Bounded>) {
        batches.iter_mut().flat_map(|batch| batch.samples.drain(..)).for_each(|sample| self.job.offer(sample));
        for Bounded { subproblems, clipped, .. } in batches {
            for (goal, bound) in clipped {
                if let Goal::End(end) = goal {
                    self.state.position.settle(end, bound);
                }
            }
            for mut subproblem in subproblems {
                self.change_class(&mut subproblem);
                self.open(subproblem);
            }
        }
    }

    /// A class goal that fails in the middle of its subproblem cannot be proved. If other goals hold there,
    /// as where both models have changed class, they take the place of the subproblem's.
    fn change_class(&mut self, subproblem: &mut Subproblem) {
        let rule = self.job.rule;
        let open_goals = || {
            subproblem.goals.iter().filter_map(|open| match open.goal {
                Goal::Class(goal) if open.bound > rule.level(goal) => Some(goal),
                _ => None,
            })
        };
        if !self.job.wants_agreement() || open_goals().next().is_none() {
            return;
        }
        let centre = self.job.task.space.snap(&subproblem.part, subproblem.part.iter().map(|range| range.middle()));
        let Some(sample) =
            subproblem.merged.sample(holds(&subproblem.part, &centre).then(|| (centre, subproblem.cell.clone()))).pop()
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
        subproblem.goals.retain(|open| matches!(open.goal, Goal::End(_)));
        let goals = self
            .class_goals(logits.each_ref(), subproblem.cell.as_deref(), |goal| subproblem.merged.affine_bound(goal));
        self.open(Subproblem::new(goals, &subproblem.merged, &subproblem.part, subproblem.cell.clone()));
    }

    /// The goals that prove `same_class` around a point with these logits, less those that `bound`
    /// proves already. It leaves out what the cell adds.
    pub fn class_goals(
        &self,
        logits: [&Logits; 2],
        cell: Option<&Cell>,
        mut bound: impl FnMut(Goal) -> f64,
    ) -> Vec<OpenGoal> {
        let rule = self.job.rule;
        let is_fixed = |side: usize| cell.is_some_and(|cell| cell.logits[side].is_some());
        let mut bound = |goal: ClassGoal| add_up(bound(Goal::Class(goal)), Goal::Class(goal).offset(cell));
        let mut goals = rule.goals(logits);
        goals.retain(|&goal| {
            !(goal.sides().all(is_fixed) && rule.holds(goal, logits) || rule.is_proved(goal, &mut bound))
        });
        goals.into_iter().map(|goal| OpenGoal::new(Goal::Class(goal), bound(goal))).collect()
    }
}
