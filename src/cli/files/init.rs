//! `auditor init`: drafts a campaign.

use std::{
    fs::File,
    io::{self, Write},
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use super::options::{ImageArgs, ModelArgs};
use crate::{
    campaign::{Draft, Given},
    cli::Status,
    text,
};

#[derive(clap::Args)]
pub struct Args {
    /// The uncompressed model's file
    original: PathBuf,
    /// The compressed models' files
    #[arg(required = true, value_name = "VARIANT")]
    variants: Vec<PathBuf>,
    /// A text file with the name of each of the models' outputs on a line, to which class folders are matched
    #[arg(long, value_name = "FILE")]
    class_names: Option<PathBuf>,
    /// A new file for the campaign [default: standard output, with absolute paths]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    images: ImageArgs,
    #[command(flatten)]
    models: ModelArgs,
}

impl Args {
    pub fn run(self, out: &mut dyn Write) -> Result<Status> {
        let path = self.output.as_ref().map(path::absolute).transpose()?;
        if let Some(path) = &path {
            ensure!(!path.exists(), "{} exists already, and is left as it is", path.display());
        }
        let variants: Vec<_> = self.variants.iter().map(|file| self.models.spec(file)).collect::<Result<_>>()?;
        let folder = path.as_deref().and_then(Path::parent);
        let (original, source) = (self.models.spec(&self.original)?, self.images.source(self.models.shape())?);
        let draft = Draft::new(&Given { original, variants, source, class_names: self.class_names }, folder)?;
        match &self.output {
            None => out.write_all(draft.text.as_bytes())?,
            Some(path) => {
                let written = File::create_new(path).and_then(|mut file| file.write_all(draft.text.as_bytes()));
                written.with_context(|| format!("cannot write {}", path.display()))?;
                let path = text::printable(&path.display().to_string());
                writeln!(out, "Wrote {path}. Confirm the lines marked GUESS, then run `auditor check {path}`.")?;
            }
        }
        for step in &draft.remaining {
            writeln!(io::stderr(), "to do: {step}").ok();
        }
        Ok(Status::Success)
    }
}
