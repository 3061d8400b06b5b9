//! How a command ends.

use crate::analysis::Verdict;

/// The process's exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Success = 0,
    Failed = 1,
    Error = 2,
    Undecided = 3,
    Interrupted = 130,
}

impl From<Verdict> for Status {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Pass => Self::Success,
            Verdict::Fail => Self::Failed,
            Verdict::Undecided => Self::Undecided,
            Verdict::Error => Self::Error,
        }
    }
}
