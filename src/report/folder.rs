//! The files of a Markdown report, which replace the last report's whole or not at all.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use super::markup::slug;
use crate::campaign::Plan;

const PAGE: &str = "report.md";
const FIGURES: &str = "report-figures";
const WITNESSES: &str = "report-witnesses";

/// The files that reports write, and so the only ones that a later report removes.
const EXTENSIONS: [&str; 4] = ["svg", "npy", "png", "csv"];

/// A report that is being written, in a hidden folder that goes when this is dropped.
pub struct Draft {
    output: PathBuf,
    path: PathBuf,
    /// Makes a second report wait, where the system can lock a folder.
    _lock: Option<File>,
}

impl Draft {
    pub fn new(output: &Path) -> Result<Self> {
        let lock = File::open(output).ok().filter(|folder| folder.lock().is_ok());
        let draft = Self { output: output.into(), path: output.join(".report-draft"), _lock: lock };
        // A report that was killed leaves its draft.
        let _ = fs::remove_dir_all(&draft.path);
        let create = |name| fs::create_dir_all(draft.path.join(name));
        [FIGURES, WITNESSES]
            .into_iter()
            .try_for_each(create)
            .with_context(|| format!("cannot write in {}", output.display()))?;
        Ok(draft)
    }

    pub fn figures(&self) -> Folder {
        Folder { name: FIGURES, path: self.path.join(FIGURES) }
    }

    pub fn witnesses(&self) -> Folder {
        Folder { name: WITNESSES, path: self.path.join(WITNESSES) }
    }

    /// Puts the page and its files in place of the last report's, and returns the page's path.
    pub fn publish(self, page: &str) -> Result<PathBuf> {
        let failure = |path: &Path| format!("cannot write {}, so any earlier report stays as it was", path.display());
        let moves = fs::write(self.path.join(PAGE), page).and_then(|()| self.moves());
        let moves = moves.with_context(|| failure(&self.output))?;
        for (done, [from, to]) in moves.iter().enumerate() {
            if let Err(error) = fs::rename(from, to) {
                moves[..done].iter().rev().for_each(|[from, to]| _ = fs::rename(to, from));
                return Err(error).context(failure(if to.starts_with(&self.path) { from } else { to }));
            }
        }
        Ok(self.output.join(PAGE))
    }

    /// Each from a path to a path: the old files go into the draft's folder, and the new ones out of it.
    fn moves(&self) -> io::Result<Vec<[PathBuf; 2]>> {
        let mut moves = Vec::new();
        for name in [FIGURES, WITNESSES] {
            let folder = self.output.join(name);
            fs::create_dir_all(&folder)?;
            for entry in folder.read_dir()? {
                let file = entry?.path();
                if file.is_file() && EXTENSIONS.iter().any(|extension| file.extension() == Some(extension.as_ref())) {
                    moves.push([file, self.path.join(format!("old-{}", moves.len()))]);
                }
            }
            for entry in self.path.join(name).read_dir()? {
                let entry = entry?;
                moves.push([entry.path(), folder.join(entry.file_name())]);
            }
        }
        moves.push([self.path.join(PAGE), self.output.join(PAGE)]);
        Ok(moves)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
    }
}

/// One of a draft's folders.
pub struct Folder {
    name: &'static str,
    path: PathBuf,
}

impl Folder {
    pub fn path(&self, file: &str) -> PathBuf {
        self.path.join(file)
    }

    /// How the report refers to a file.
    pub fn link(&self, file: &str) -> String {
        format!("{}/{file}", self.name)
    }

    /// Returns the link to the file.
    pub fn save(&self, file: &str, contents: &[u8]) -> Result<String> {
        let link = self.link(file);
        fs::write(self.path(file), contents)
            .with_context(|| format!("cannot write {link}, so any earlier report stays as it was"))?;
        Ok(link)
    }

    /// Saves a figure, and returns the Markdown that shows it.
    pub fn figure(&self, stem: &str, description: &str, svg: &str) -> Result<String> {
        let link = self.save(&format!("{stem}.svg"), svg.as_bytes())?;
        Ok(format!("![{description}]({link})\n\n"))
    }
}

/// How a variant's files start. Its place in the campaign keeps apart names that differ only in signs.
pub fn stem(plan: &Plan, variant: usize) -> String {
    format!("{}-{}", variant + 1, slug(&plan.variants[variant].label))
}
