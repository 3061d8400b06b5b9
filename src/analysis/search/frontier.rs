//! The open sets of a search, and the order in which they are taken.

use std::{
    cmp::Ordering,
    collections::{BinaryHeap, HashMap},
    sync::Arc,
};

use super::subproblem::Subproblem;
use crate::analysis::merged::Goal;

struct ByBound(Subproblem);

impl Ord for ByBound {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.goals[0].bound.total_cmp(&other.0.goals[0].bound)
    }
}

impl PartialOrd for ByBound {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for ByBound {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for ByBound {}

/// A queue for each end, and a last one for all class goals. A subproblem waits in that of its
/// first goal, and each queue gives its largest bound first.
pub struct Frontier {
    queues: Vec<BinaryHeap<ByBound>>,
    /// How many subproblems use each merged problem, by its address.
    users_of: HashMap<usize, usize>,
    bytes: usize,
}

impl Frontier {
    pub fn new(ends: usize) -> Self {
        Self { queues: (0..=ends).map(|_| BinaryHeap::new()).collect(), users_of: HashMap::new(), bytes: 0 }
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
        self.queues[queue].push(ByBound(subproblem));
    }

    pub fn pop(&mut self, queue: usize) -> Option<Subproblem> {
        let subproblem = self.queues[queue].pop()?.0;
        let address = Arc::as_ptr(&subproblem.merged).addr();
        self.bytes -= subproblem.bytes();
        let users = self.users_of.get_mut(&address).expect("each subproblem's merged is counted");
        *users -= 1;
        if *users == 0 {
            self.users_of.remove(&address);
            self.bytes -= subproblem.merged.skeleton.bytes();
        }
        Some(subproblem)
    }

    /// The largest bound in a queue, or minus infinity.
    pub fn top(&self, queue: usize) -> f64 {
        self.queues[queue].peek().map_or(f64::NEG_INFINITY, |subproblem| subproblem.0.goals[0].bound)
    }

    pub fn queues(&self) -> std::ops::Range<usize> {
        0..self.queues.len()
    }

    pub fn subproblems(&self) -> impl Iterator<Item = &Subproblem> {
        self.queues.iter().flatten().map(|subproblem| &subproblem.0)
    }

    pub fn len(&self) -> usize {
        self.queues.iter().map(BinaryHeap::len).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.queues.iter().all(BinaryHeap::is_empty)
    }

    /// The memory that the subproblems and their merged problems take, roughly.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}
