//! One line of the table.

use std::fmt;

use auditor::text::{self, duration};
use bytesize::ByteSize;

use crate::process::Usage;

#[derive(Clone, Copy)]
pub struct Jobs {
    /// Those that ended because they had their answer, where the command has such an end.
    pub closed: Option<usize>,
    pub total: usize,
}

pub struct Line {
    pub name: String,
    pub usage: Usage,
    pub jobs: Option<Jobs>,
    /// Of one core's GEMM peak.
    pub share: Option<f64>,
    pub notes: Vec<String>,
}

impl Line {
    pub const HEADER: &str = "| Row | Jobs closed | Wall | A job | CPU | Memory | Of peak | Notes |\n\
        | --- | ---: | ---: | ---: | ---: | ---: | ---: | --- |";

    pub fn new(name: impl Into<String>, usage: Usage) -> Self {
        Self { name: name.into(), usage, jobs: None, share: None, notes: Vec::new() }
    }

    pub fn noting(mut self, note: String) -> Self {
        self.notes.push(note);
        self
    }
}

impl fmt::Display for Line {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Usage { wall, cpu, peak_bytes, .. } = self.usage;
        let closed =
            self.jobs.and_then(|jobs| Some(format!("{}/{}", text::count(jobs.closed?), text::count(jobs.total))));
        let cells = [
            Some(self.name.clone()),
            closed,
            Some(duration(wall)),
            self.jobs.map(|jobs| duration(wall / jobs.total as f64)),
            Some(duration(cpu)),
            Some(ByteSize(peak_bytes).to_string()),
            self.share.map(|share| format!("{:.0}%", 100.0 * share)),
            Some(self.notes.join("; ")),
        ];
        write!(out, "| {} |", cells.map(Option::unwrap_or_default).join(" | "))
    }
}
