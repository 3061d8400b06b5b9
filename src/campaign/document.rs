//! A TOML file's text, kept so that every error can name its line and column.

use std::{
    fmt::Display,
    path::{Path, PathBuf},
};

use anyhow::{Context, Error, Result, anyhow};
use serde::de::DeserializeOwned;
use toml::de::{DeTable, DeValue};

use crate::file;

const LARGEST_FILE: usize = 1 << 20;

#[derive(Clone, Debug)]
pub(super) struct Document {
    path: PathBuf,
    text: String,
}

impl Document {
    pub fn read(path: &Path) -> Result<Self> {
        let text = file::read_text(path, LARGEST_FILE).with_context(|| path.display().to_string())?;
        Ok(Self { path: path.into(), text })
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(&self.text).map_err(|error| {
            let start = error.span().map_or(0, |span| span.start);
            anyhow!("{}: {}", self.position(start), explain(error.message()))
        })
    }

    /// `file:line:column` of a dotted key such as `variant.0.file`, or of the nearest table that is there.
    pub fn place(&self, key: &str) -> String {
        let Ok(root) = DeTable::parse(&self.text) else { return self.position(0) };
        let root = DeValue::Table(root.into_inner());
        let (mut value, mut start) = (&root, 0);
        for part in key.split('.') {
            let Some(inner) = part.parse::<usize>().map_or_else(|_| value.get(part), |index| value.get(index)) else {
                break;
            };
            (value, start) = (inner.get_ref(), inner.span().start);
        }
        self.position(start)
    }

    pub fn error(&self, key: &str, message: impl Display) -> Error {
        anyhow!("{}: {message}", self.place(key))
    }

    pub fn ensure(&self, holds: bool, key: &str, message: impl Display) -> Result<()> {
        if holds { Ok(()) } else { Err(self.error(key, message)) }
    }

    /// Puts a key's place before an error.
    pub fn at<T>(&self, key: &str, result: Result<T>) -> Result<T> {
        result.with_context(|| self.place(key))
    }

    fn position(&self, offset: usize) -> String {
        let before = &self.text[..self.text.floor_char_boundary(offset)];
        let column = before.rsplit('\n').next().unwrap_or_default().chars().count();
        format!("{}:{}:{}", self.path.display(), before.matches('\n').count() + 1, column + 1)
    }

    /// Resolves a path that this file names. Either kind of slash separates folders.
    pub fn resolve(&self, key: &str, written: &str) -> Result<PathBuf> {
        self.ensure(!written.trim().is_empty(), key, "the path is empty")?;
        self.ensure(!written.contains(char::is_control), key, format_args!("the path is garbled: {BACKSLASH}"))?;
        let written = written.replace('\\', "/");
        let folder = self.path.parent().unwrap_or(Path::new(""));
        Ok(match (written.split_once('/'), std::env::home_dir()) {
            (Some(("~", rest)), Some(home)) => home.join(rest),
            // Messages read better without `configs/../`.
            (Some(("..", rest)), _) if folder.file_name().is_some() && !folder.is_symlink() => {
                folder.with_file_name(rest.trim_start_matches('/'))
            }
            _ => folder.join(written),
        })
    }
}

const BACKSLASH: &str = "between double quotes a backslash starts an escape, so write paths with / or in single quotes";

/// Rewords serde's messages in the terms of the file, and suggests what a misspelt word meant.
fn explain(message: &str) -> String {
    const REWORDED: [(&str, &str); 11] = [
        ("unknown field", "unknown key"),
        ("missing field", "missing key"),
        ("unknown variant", "unknown value"),
        ("invalid type: map, expected a sequence", "expected a list; a repeated table has double brackets, [[name]]"),
        ("invalid type: map", "invalid type: table"),
        ("invalid type: sequence", "invalid type: list"),
        ("expected a sequence", "expected a list"),
        ("expected f64", "expected a number"),
        ("expected i32", "expected a whole number"),
        ("expected u64", "expected a whole number from 0 up"),
        ("expected usize", "expected a whole number from 0 up"),
    ];
    let message = REWORDED.iter().fold(message.to_owned(), |message, (from, to)| message.replace(from, to));
    if message.contains("escape") || message.contains("unicode") {
        return format!("{message}; {BACKSLASH}");
    }
    let mut quoted = message.split('`').skip(1).step_by(2);
    let Some(word) = quoted.next().filter(|_| message.starts_with("unknown ")) else { return message };
    let likeness = |known| (strsim::jaro_winkler(&word.to_lowercase(), known), known);
    match quoted.map(likeness).max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((likeness, known)) if likeness > 0.8 => {
            format!("{}`{word}`; did you mean `{known}`?", &message[..message.find('`').unwrap_or(0)])
        }
        _ => message,
    }
}
