//! `auditor merge`.

use std::{fs, io::Write, path::PathBuf};

use anyhow::{Context, Result, ensure};

use super::{Status, plain};
use crate::{store, text};

#[derive(clap::Args)]
pub struct Args {
    /// The shards' databases, or folders that hold them
    #[arg(required = true, value_name = "DB")]
    databases: Vec<PathBuf>,
    /// The folder whose audit.sqlite receives the results
    #[arg(long, value_name = "DIR")]
    output: PathBuf,
    /// Accept an output that lists an earlier form of the campaign. Its results are kept
    #[arg(long)]
    replace: bool,
}

impl Args {
    pub fn run(self, out: &mut (dyn Write + Send)) -> Result<Status> {
        let shards = self.shards()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let merged = runtime.block_on(store::merge(&shards, &self.output, self.replace))?;
        plain::variant_lines(&merged.snapshot).iter().try_for_each(|line| writeln!(out, "{line}"))?;
        let target = text::printable(&self.output.join(store::DATABASE).display().to_string());
        let (added, improved) = (text::count(merged.added), text::count(merged.improved));
        let databases = text::counted(shards.len(), "database");
        writeln!(out, "Merged {databases} into {target}. Results added: {added}, improved: {improved}.")?;
        let or_damaged = if merged.damage.is_empty() { "" } else { ", or damaged" };
        for notice in merged.damage.into_iter().chain(merged.snapshot.notices()) {
            writeln!(out, "{}", text::printable(&notice))?;
        }
        let missing = merged.snapshot.records.iter().filter(|record| record.is_none()).count();
        if missing > 0 {
            writeln!(
                out,
                "No result yet for {}: a shard is missing or unfinished{}.",
                text::counted(missing, "job"),
                or_damaged
            )?;
        }
        Ok(Status::Success)
    }

    /// Without the output's own database, which a pattern or a folder may well include.
    fn shards(&self) -> Result<Vec<PathBuf>> {
        let mut shards = Vec::new();
        for path in &self.databases {
            if path.is_dir() {
                let found = store::databases_in(path).with_context(|| format!("cannot read {}", path.display()))?;
                ensure!(!found.is_empty(), "{} holds no .sqlite file", path.display());
                shards.extend(found);
            } else {
                shards.push(path.clone());
            }
        }
        if let Ok(target) = fs::canonicalize(self.output.join(store::DATABASE)) {
            shards.retain(|shard| fs::canonicalize(shard).ok().as_ref() != Some(&target));
        }
        Ok(shards)
    }
}
