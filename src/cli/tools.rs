//! `auditor schema` and `auditor completions`, which serve editors and shells.

use std::io::Write;

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, Status};
use crate::campaign;

pub fn schema(out: &mut dyn Write) -> Result<Status> {
    writeln!(out, "{:#}", campaign::schema())?;
    Ok(Status::Success)
}

#[derive(clap::Args)]
pub struct Completions {
    shell: Shell,
}

impl Completions {
    pub fn run(self, out: &mut dyn Write) -> Result<Status> {
        // The generator panics if it cannot write, so it gets a buffer.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "auditor", &mut script);
        out.write_all(&script)?;
        Ok(Status::Success)
    }
}
