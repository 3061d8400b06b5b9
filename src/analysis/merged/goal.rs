//! The quantities that a search bounds.

use serde::{Deserialize, Serialize};

use crate::{
    analysis::{
        job::End,
        question::{ClassGoal, Logits},
    },
    numeric::Interval,
};

/// A quantity whose largest value a search bounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Goal {
    End(End),
    Class(ClassGoal),
}

impl Goal {
    /// What a cell's integer models add to the goal.
    pub fn offset(self, cell: Option<&Cell>) -> f64 {
        match (self, cell) {
            (_, None) => 0.0,
            (Self::End(end), Some(cell)) => end.of(&cell.offsets),
            (Self::Class(goal), Some(cell)) => goal.bound(|side, class| Some(cell.logits[side].as_ref()?.range(class))),
        }
    }
}

/// What the integer models do on one cell of their input quantizers.
#[derive(Debug, Serialize, Deserialize)]
pub struct Cell {
    /// Their part of each class's difference.
    pub offsets: Vec<Interval>,
    /// Theirs, if the job asks about classes.
    pub logits: [Option<Logits>; 2],
}
