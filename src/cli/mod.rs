//! The command line: one module for each subcommand.

mod campaign_args;
mod check;
mod deadline;
mod demo;
mod files;
mod merge;
mod output;
mod plain;
mod repair;
mod report;
mod run;
mod show;
mod status;
mod watch;
mod workers;

use std::{
    io::{self, Write},
    process::ExitCode,
};

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

pub use status::Status;

use self::{
    campaign_args::CampaignArgs,
    files::{bounds, compare, init},
};
use crate::{campaign, text};

const EXIT_STATUSES: &str = "Exit status of `run`, `repair` and `compare`: 0 if all jobs pass, 1 if any fails, else 3 if any \
    is undecided. Any command exits with 2 on an error and 130 when interrupted.";

/// Proves how far a compressed neural network can stray from its original.
#[derive(Parser)]
#[command(name = "auditor", version, after_help = EXIT_STATUSES, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the jobs of a campaign that its database lacks
    Run(run::Args),
    /// Write a report on a campaign's results
    Report(report::Args),
    /// Show the dashboard, read-only, for a campaign that is running or done
    Watch(watch::Args),
    /// Print one job: its ranges, its witness and why the models differ there
    Show(show::Args),
    /// Load a campaign, and print its layers, sizes, accuracy, agreement and number of jobs
    Check(check::Args),
    /// Draft a campaign for some models and images
    Init(init::Args),
    /// Audit one pair of models over a VNN-LIB box, with no campaign
    Compare(compare::Args),
    /// Measure each method's output ranges on single networks
    Bounds(bounds::Args),
    /// Write a copy of a variant that strays less, in the same format, and audit it
    Repair(repair::Args),
    /// Join the databases of shards
    Merge(merge::Args),
    /// Write a small campaign into a folder, run it, report on it and repair one variant
    Demo(demo::Args),
    /// Print the JSON schema of a campaign, for editors
    Schema,
    /// Print a shell's completion script
    Completions { shell: Shell },
}

impl Command {
    /// `out` is standard output, which outlives its reader: see [`output::Stdout`].
    fn run(self, out: &mut (dyn Write + Send)) -> Result<Status> {
        match self {
            Self::Run(args) => args.run(out),
            Self::Report(args) => args.run(out),
            Self::Watch(args) => args.run(out),
            Self::Show(args) => args.run(out),
            Self::Check(args) => args.run(out),
            Self::Init(args) => args.run(out),
            Self::Compare(args) => args.run(out),
            Self::Bounds(args) => args.run(out),
            Self::Repair(args) => args.run(out),
            Self::Merge(args) => args.run(out),
            Self::Demo(args) => args.run(out),
            Self::Schema => print_schema(out),
            Self::Completions { shell } => print_completions(shell, out),
        }
    }
}

fn print_schema(out: &mut dyn Write) -> Result<Status> {
    writeln!(out, "{:#}", campaign::schema())?;
    Ok(Status::Success)
}

fn print_completions(shell: Shell, out: &mut dyn Write) -> Result<Status> {
    // The generator panics if it cannot write, so it gets a buffer.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "auditor", &mut script);
    out.write_all(&script)?;
    Ok(Status::Success)
}

pub fn main() -> ExitCode {
    let status = Cli::parse().command.run(&mut output::Stdout).unwrap_or_else(|error| {
        let lines: Vec<String> = format!("{error:#}").lines().map(text::printable).collect();
        // With standard error closed too, the status is all that is left to say it.
        writeln!(io::stderr(), "error: {}", lines.join("\n  ")).ok();
        Status::Error
    });
    ExitCode::from(status as u8)
}
