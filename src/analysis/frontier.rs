//! The open sets of a search, and the order in which they are taken.

use std::{
    cmp::Ordering,
    collections::{BinaryHeap, HashMap},
    sync::Arc,
};

use super::{frame::Goal, node::Node};

struct ByBound(Node);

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

/// A queue for each end, and a last one for all class goals. A node waits in that of its
/// first goal, and each queue gives its largest bound first.
pub(super) struct Frontier {
    queues: Vec<BinaryHeap<ByBound>>,
    /// How many nodes use each frame, by its address.
    frames: HashMap<usize, usize>,
    bytes: usize,
}

impl Frontier {
    pub fn new(ends: usize) -> Self {
        Self { queues: (0..=ends).map(|_| BinaryHeap::new()).collect(), frames: HashMap::new(), bytes: 0 }
    }

    fn queue_of(&self, goal: Goal) -> usize {
        match goal {
            Goal::End(end) => end.0,
            Goal::Class(_) => self.queues.len() - 1,
        }
    }

    pub fn push(&mut self, node: Node) {
        let users = self.frames.entry(Arc::as_ptr(&node.frame).addr()).or_default();
        *users += 1;
        self.bytes += node.bytes() + if *users == 1 { node.frame.skeleton.bytes() } else { 0 };
        let queue = self.queue_of(node.goals[0].goal);
        self.queues[queue].push(ByBound(node));
    }

    pub fn pop(&mut self, queue: usize) -> Option<Node> {
        let node = self.queues[queue].pop()?.0;
        let address = Arc::as_ptr(&node.frame).addr();
        self.bytes -= node.bytes();
        let users = self.frames.get_mut(&address).expect("each node's frame is counted");
        *users -= 1;
        if *users == 0 {
            self.frames.remove(&address);
            self.bytes -= node.frame.skeleton.bytes();
        }
        Some(node)
    }

    /// The largest bound in a queue, or minus infinity.
    pub fn top(&self, queue: usize) -> f64 {
        self.queues[queue].peek().map_or(f64::NEG_INFINITY, |node| node.0.goals[0].bound)
    }

    pub fn queues(&self) -> std::ops::Range<usize> {
        0..self.queues.len()
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.queues.iter().flatten().map(|node| &node.0)
    }

    pub fn len(&self) -> usize {
        self.queues.iter().map(BinaryHeap::len).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.queues.iter().all(BinaryHeap::is_empty)
    }

    /// The memory that the nodes and their frames take, roughly.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}
