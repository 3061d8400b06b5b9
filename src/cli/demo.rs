//! `auditor demo`: writes the demo out of the binary, runs it and reports on it.

use std::{
    ffi::OsStr,
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use include_dir::{Dir, include_dir};

use super::{Status, report, run};
use crate::text;

const CAMPAIGN: &[u8] = include_bytes!("../../configs/demo.toml");
static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/configs/demo");

#[derive(clap::Args)]
pub struct Args {
    /// Where the campaign, its models and its report go. Files that are there already are kept
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Print lines, even on a terminal
    #[arg(long)]
    plain: bool,
}

impl Args {
    pub fn run(self, out: &mut (dyn Write + Send)) -> Result<Status> {
        let campaign = self.folder.join("configs/demo.toml");
        write_unless_there(&campaign, CAMPAIGN)?;
        unpack(&FILES, &campaign.with_extension(""))?;
        let options: &[&str] = if self.plain { &["--plain"] } else { &[] };
        if let status @ (Status::Error | Status::Interrupted) = parse::<run::Args>(options, &campaign)?.run(out)? {
            return Ok(status);
        }
        parse::<report::Args>(&[], &campaign)?.run(out)?;
        let campaign = text::printable(&campaign.display().to_string());
        writeln!(out, "\nThe demo is complete. Some of its variants are meant to fail.")?;
        writeln!(out, "To browse the jobs: auditor watch {campaign}")?;
        Ok(Status::Success)
    }
}

/// Another command's arguments, with its defaults.
fn parse<T: clap::Args>(options: &[&str], campaign: &Path) -> Result<T> {
    let words = ["auditor"].iter().chain(options).chain(&["--"]).map(OsStr::new).chain([campaign.as_os_str()]);
    Ok(T::from_arg_matches(&T::augment_args(clap::Command::new("auditor")).try_get_matches_from(words)?)?)
}

fn unpack(files: &Dir, root: &Path) -> Result<()> {
    files.files().try_for_each(|file| write_unless_there(&root.join(file.path()), file.contents()))?;
    files.dirs().try_for_each(|folder| unpack(folder, root))
}

fn write_unless_there(path: &Path, contents: &[u8]) -> Result<()> {
    if path.exists() {
        return Ok(());
    }
    let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, contents));
    written.with_context(|| format!("cannot write {}", path.display()))
}
