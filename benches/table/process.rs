//! What a command costs in time and memory.
//!
//! A child's peak memory starts from its parent's, and this program loads models. So each command
//! is started by a fresh copy of this program, which is small.

use std::{
    env,
    ffi::{OsStr, OsString},
    io::{self, BufRead, BufReader},
    process::{Command, Stdio},
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use auditor::{cli::Status, present};
use serde::{Deserialize, Serialize};

/// The output beyond this many bytes is read and dropped.
const KEPT_OUTPUT: usize = 1 << 16;

/// Times are in seconds.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Usage {
    pub wall: f64,
    pub cpu: f64,
    pub peak_bytes: u64,
    /// When the first line that starts with a verdict was printed.
    pub first_result: Option<f64>,
    pub output: String,
}

/// Runs a command to its end. It may exit with any verdict's status, but not with an error.
pub fn timed(command: &Command) -> Result<Usage> {
    let mut launcher = Command::new(env::current_exe()?);
    launcher.arg("--launch").arg(command.get_program()).args(command.get_args());
    launcher.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let finished = launcher.output()?;
    ensure!(finished.status.success(), "{command:?}: {}", String::from_utf8_lossy(&finished.stderr));
    Ok(serde_json::from_slice(&finished.stdout)?)
}

/// The fresh copy's side of [`timed`].
pub fn launch(program: &OsStr, arguments: &[OsString]) -> Result<()> {
    let (started, mut usage) = (Instant::now(), Usage::default());
    let mut child = Command::new(program).args(arguments).stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    for line in BufReader::new(child.stdout.take().context("no pipe")?).lines() {
        let line = line?;
        if present::VERDICTS.iter().any(|&verdict| line.starts_with(present::word(verdict))) {
            usage.first_result.get_or_insert(started.elapsed().as_secs_f64());
        }
        if usage.output.len() < KEPT_OUTPUT {
            usage.output.extend([&line, "\n"]);
        }
    }
    let status = child.wait()?;
    usage.wall = started.elapsed().as_secs_f64();
    let verdicts = [Status::Success, Status::Failed, Status::Undecided].map(|status| Some(status as i32));
    ensure!(verdicts.contains(&status.code()), "it ended with {status}");
    (usage.cpu, usage.peak_bytes) = cpu_and_peak(libc::RUSAGE_CHILDREN);
    Ok(serde_json::to_writer(io::stdout(), &usage)?)
}

/// The CPU time of this process so far, on all its threads.
pub fn own_cpu() -> f64 {
    cpu_and_peak(libc::RUSAGE_SELF).0
}

fn cpu_and_peak(whose: libc::c_int) -> (f64, u64) {
    // SAFETY: `rusage` holds only integers, so zeros are valid, and the call writes only to it.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(whose, &mut usage);
        usage
    };
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    let unit = if cfg!(target_os = "macos") { 1 } else { 1024 };
    (seconds(usage.ru_utime) + seconds(usage.ru_stime), usage.ru_maxrss as u64 * unit)
}
