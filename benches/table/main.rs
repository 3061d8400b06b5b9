//! Times the `auditor` binary on each command and each kind of work, and prints one Markdown table.
//!
//! `docs/benchmarks.md` explains the rows and the columns.

mod arithmetic;
mod campaign;
mod cases;
mod family;
mod line;
mod measure;
mod peer;
mod process;
mod random;

use std::{env, ffi::OsString, path::PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Parser;

use crate::{line::Line, measure::Bench};

#[derive(Parser)]
struct Args {
    /// Measure only the rows whose names contain one of these. Rows under `long/` must be named so
    filters: Vec<String>,
    /// Print the rows' names, and measure nothing
    #[arg(long)]
    list: bool,
    /// Take a tenth of the images and of each time limit
    #[arg(long)]
    quick: bool,
    /// A folder with trained networks and real images, for the rows that need them
    #[arg(long, env = "AUDITOR_BENCH_DATA", value_name = "DIR")]
    data: Option<PathBuf>,
    /// A Python that has maraboupy, for the rows under `peer/`
    #[arg(long, env = "AUDITOR_BENCH_PYTHON", default_value = "python3")]
    python: PathBuf,
    /// Cargo passes this to every benchmark
    #[arg(long, hide = true)]
    bench: bool,
    /// Run this command, and print what it used
    #[arg(long, hide = true, num_args = 1.., allow_hyphen_values = true)]
    launch: Vec<OsString>,
    /// Print the multiply-adds a second of candle's matrix product
    #[arg(long, hide = true)]
    peak: bool,
}

fn main() -> Result<()> {
    let args = Args::parse();
    if let [program, arguments @ ..] = &args.launch[..] {
        return process::launch(program, arguments);
    }
    if args.peak {
        println!("{}", arithmetic::gemm_rate()?);
        return Ok(());
    }
    // `cargo test --all-targets` runs this program too.
    if args.bench { print_table(&args) } else { Ok(()) }
}

fn print_table(args: &Args) -> Result<()> {
    let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("bench");
    let mut cases = cases::generated(&family::Generated::write(&folder)?);
    if let Some(data) = &args.data {
        let data = data.canonicalize().with_context(|| format!("cannot read {}", data.display()))?;
        let trained = family::Trained::find(&data, &folder);
        cases.extend(cases::trained(&trained));
        match peer::is_at_hand(&args.python) {
            true => cases.extend(cases::against_peer(&trained)),
            false => eprintln!("{} has no maraboupy, so there are no rows under peer/", args.python.display()),
        }
    }
    cases.retain(|case| case.is_chosen_by(&args.filters));
    ensure!(!cases.is_empty(), "no row matches: see `cargo bench -- --list`, and set AUDITOR_BENCH_DATA for more");
    if args.list {
        cases.iter().for_each(|case| println!("{}", case.name));
        return Ok(());
    }

    let bench = Bench { folder, python: args.python.clone(), peak: arithmetic::peak()? };
    let (threads, gigaflops) = (rayon::current_num_threads(), 2.0 * bench.peak / 1e9);
    println!("{threads} threads. One core's GEMM peak is {gigaflops:.1} GFLOP/s in f64.\n\n{}", Line::HEADER);
    let mut failures = 0;
    for mut case in cases {
        if args.quick {
            case.campaign.shrink(10);
        }
        match bench.measure(&case) {
            Ok(lines) => lines.iter().for_each(|line| println!("{line}")),
            Err(error) => {
                eprintln!("{}: {error:#}", case.name);
                failures += 1;
            }
        }
    }
    ensure!(failures == 0, "{failures} of the rows failed");
    Ok(())
}
