//! `auditor demo`: writes the demo out of the binary, runs it, reports on it and repairs one variant.

use std::{
    ffi::OsStr,
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use include_dir::{Dir, include_dir};

use super::{Status, repair, report, run};
use crate::{campaign::Campaign, text};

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
        let options: &[&OsStr] = if self.plain { &["--plain".as_ref()] } else { &[] };
        if let status @ (Status::Error | Status::Interrupted) = parse::<run::Args>(options, &campaign)?.run(out)? {
            return Ok(status);
        }
        parse::<report::Args>(&[], &campaign)?.run(out)?;
        if let Some(status @ (Status::Error | Status::Interrupted)) = repair_one(&campaign, out)? {
            return Ok(status);
        }
        let campaign = text::printable(&campaign.display().to_string());
        writeln!(out, "\nThe demo is complete. Some of its variants are meant to fail.")?;
        writeln!(out, "To browse the jobs: auditor watch {campaign}")?;
        Ok(Status::Success)
    }
}

/// Does nothing if the copy is there already, or if the user has taken the variant out of the campaign.
fn repair_one(path: &Path, out: &mut (dyn Write + Send)) -> Result<Option<Status>> {
    const VARIANT: &str = "qat";
    let campaign = Campaign::read(path)?;
    let (copy, source) = (campaign.output.join("repair/qat.pth"), path.with_extension("").join("calibration.bin"));
    if copy.exists() || campaign.variants.iter().all(|variant| variant.name != VARIANT) {
        return Ok(None);
    }
    writeln!(out, "\nRepairing the variant `{VARIANT}`, on other pictures.")?;
    let options = [("--variant", OsStr::new(VARIANT)), ("--to", copy.as_ref()), ("--source", source.as_ref())];
    let options = options.map(|(option, value)| [option.as_ref(), value].join(OsStr::new("=")));
    parse::<repair::Args>(&options.each_ref().map(|option| &**option), path)?.run(out).map(Some)
}

/// Another command's arguments, with its defaults.
fn parse<T: clap::Args>(options: &[&OsStr], campaign: &Path) -> Result<T> {
    let words = [&["auditor".as_ref()], options, &["--".as_ref(), campaign.as_ref()]].concat();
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
