//! The folders of files that a Markdown report links to.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use super::markup::slug;
use crate::campaign::Plan;

/// The files that reports write, and so the only ones that a later report removes.
const EXTENSIONS: [&str; 4] = ["svg", "npy", "png", "csv"];

pub struct Folder {
    name: &'static str,
    path: PathBuf,
}

impl Folder {
    /// Removes what an earlier report wrote there, which may be of variants that have since gone.
    pub fn fresh(output: &Path, name: &'static str) -> Result<Self> {
        let path = output.join(name);
        let clear = || {
            fs::create_dir_all(&path)?;
            for entry in path.read_dir()? {
                let file = entry?.path();
                if EXTENSIONS.iter().any(|extension| file.extension() == Some(extension.as_ref())) {
                    fs::remove_file(file)?;
                }
            }
            anyhow::Ok(())
        };
        clear().with_context(|| format!("cannot write in {}", path.display()))?;
        Ok(Self { name, path })
    }

    /// Has `write` make a file, and returns the link to it from the report.
    pub fn save(&self, file: &str, write: impl FnOnce(&Path) -> Result<()>) -> Result<String> {
        let path = self.path.join(file);
        write(&path).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(format!("{}/{file}", self.name))
    }

    /// Saves a figure, and returns the Markdown that shows it.
    pub fn figure(&self, stem: &str, description: &str, svg: &str) -> Result<String> {
        let link = self.save(&format!("{stem}.svg"), |path| Ok(fs::write(path, svg)?))?;
        Ok(format!("![{description}]({link})\n\n"))
    }
}

/// How a variant's files start. Its place in the campaign keeps apart names that differ only in signs.
pub fn stem(plan: &Plan, variant: usize) -> String {
    format!("{}-{}", variant + 1, slug(&plan.variants[variant].label))
}
