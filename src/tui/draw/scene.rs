//! All that a screen is drawn from.

use crate::{
    campaign::Plan,
    present::Case,
    tui::{board::Board, view::View},
};

#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub plan: &'a Plan,
    pub board: &'a Board,
    pub view: &'a View,
    pub has_colour: bool,
}

impl<'a> Scene<'a> {
    pub(super) fn case(self, job: usize) -> Case<'a> {
        Case::new(self.plan, &self.board.snapshot, job)
    }
}
