//! The open sets of a search, and the order in which they are taken.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use super::subproblem::Subproblem;
use crate::analysis::merged::Goal;

/// A bound as an integer of the same order, and a serial number to part equal ones.
type Rank = (i64, u64);

fn rank(bound: f64, serial: u64) -> Rank {
    let bits = bound.to_bits().cast_signed();
    (if bits < 0 { bits ^ i64::MAX } else { bits }, u64::MAX - serial)
}

/// A queue for each end, and a last one for all class goals. A subproblem waits in that of its
/// first goal.
pub struct Frontier {
    queues: Vec<BTreeMap<Rank, Subproblem>>,
    pushed: u64,
    /// How many subproblems use each merged problem, by its address.
    users_of: HashMap<usize, usize>,
    bytes: usize,
}

impl Frontier {
    pub fn new(ends: usize) -> Self {
        Self { queues: (0..=ends).map(|_| BTreeMap::new()).collect(), pushed: 0, users_of: HashMap::new(), bytes: 0 }
    }

    fn queue_of(&self, goal: Goal) -> usize {
        match goal {
            Goal::End(end) => end.0,
            Goal::Class(_) => self.queues.len() - 1,
        }
    }

    pub fn push(&mut self, subproblem: Subproblem) {
        let users = self.users_of.entry(Arc::as_ptr(&subproblem.merged).addr()).or_default();
        *users += 1;
        self.bytes += subproblem.bytes() + if *users == 1 { subproblem.merged.skeleton.bytes() } else { 0 };
        let queue = self.queue_of(subproblem.goals[0].goal);
        self.pushed += 1;
        self.queues[queue].insert(rank(subproblem.goals[0].bound, self.pushed), subproblem);
    }

    /// Takes the subproblem of a queue that has the largest bound.
    pub fn pop(&mut self, queue: usize) -> Option<Subproblem> {
        let (_, subproblem) = self.queues[queue].pop_last()?;
        Some(self.release(subproblem))
    }

    /// Takes the subproblem that has the smallest bound of all, and so needs the fewest splits.
    pub fn pop_smallest(&mut self) -> Option<Subproblem> {
        let firsts = self.queues.iter_mut().filter_map(BTreeMap::first_entry);
        let subproblem = firsts.min_by_key(|entry| *entry.key())?.remove();
        Some(self.release(subproblem))
    }

    fn release(&mut self, subproblem: Subproblem) -> Subproblem {
        let address = Arc::as_ptr(&subproblem.merged).addr();
        self.bytes -= subproblem.bytes();
        let users = self.users_of.get_mut(&address).expect("each subproblem's merged is counted");
        *users -= 1;
        if *users == 0 {
            self.users_of.remove(&address);
            self.bytes -= subproblem.merged.skeleton.bytes();
        }
        subproblem
    }

    /// The largest bound in a queue, or minus infinity.
    pub fn top(&self, queue: usize) -> f64 {
        self.queues[queue].last_key_value().map_or(f64::NEG_INFINITY, |(_, subproblem)| subproblem.goals[0].bound)
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.queues.len() - 1);
    }

    pub fn subproblems(&self) -> impl Iterator<Item = &Subproblem> {
        self.queues.iter().flat_map(BTreeMap::values)
    }

    pub fn len(&self) -> usize {
        self.queues.iter().map(BTreeMap::len).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.queues.iter().all(BTreeMap::is_empty)
    }

    /// The memory that the subproblems and their merged problems take, roughly.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}
