//! Marabou, through `scripts/marabou.py`.

use std::{
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use auditor::analysis::Verdict;

use crate::{
    campaign::Campaign,
    process::{self, Usage},
};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/marabou.py");

pub fn is_at_hand(python: &Path) -> bool {
    let status = Command::new(python).args([SCRIPT, "--help"]).stdout(Stdio::null()).stderr(Stdio::null()).status();
    status.is_ok_and(|status| status.success())
}

/// Writes the campaign's variant.
pub fn prune(python: &Path, Campaign { family, .. }: &Campaign) -> Result<()> {
    let files = [&family.original, &family.variants[0].file];
    let finished = Command::new(python).args([SCRIPT, "prune"]).args(files).output()?;
    ensure!(finished.status.success(), "cannot prune: {}", String::from_utf8_lossy(&finished.stderr));
    Ok(())
}

#[derive(serde::Deserialize)]
pub struct Answer {
    pub verdict: Verdict,
    /// Without the start of Python and the loading.
    pub seconds: f64,
}

pub fn solve(python: &Path, campaign: &Campaign, vnnlib: &Path) -> Result<(Usage, Answer)> {
    let mut command = Command::new(python);
    command.args([SCRIPT, "solve"]).args([&campaign.family.original, &campaign.family.variants[0].file]).arg(vnnlib);
    command.args([campaign.max_discrepancy, campaign.seconds].map(|number| number.to_string()));
    let usage = process::timed(&command)?;
    let answer = serde_json::from_str(usage.output.lines().last().context("Marabou gave no answer")?)?;
    Ok((usage, answer))
}
