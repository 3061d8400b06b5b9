//! The names of a model's classes, and the class folders that go with them.

use std::{collections::HashMap, path::Path};

use anyhow::{Context, Result, bail, ensure};

use crate::file;

pub const CIFAR10_CLASSES: [&str; 10] =
    ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"];

const LARGEST_FILE: usize = 16 << 20;

/// What may stand between an ID and a name. The first two also occur in names that only start with a number.
const SEPARATORS: [char; 6] = [' ', ':', '\t', ',', ';', '|'];

/// In the order of the model's outputs.
#[derive(Clone, Debug, PartialEq)]
pub struct ClassNames(Vec<Class>);

#[derive(Clone, Debug, PartialEq)]
struct Class {
    /// A number or WordNet ID that stands before the name.
    id: Option<String>,
    /// It may list synonyms, with commas between them.
    name: String,
}

impl ClassNames {
    pub fn listed(names: &[impl AsRef<str>]) -> Self {
        Self(names.iter().map(|name| Class { id: None, name: name.as_ref().into() }).collect())
    }

    pub fn cifar10() -> Self {
        Self::listed(&CIFAR10_CLASSES)
    }

    /// Reads a text file with a class on each line.
    pub fn read(path: &Path) -> Result<Self> {
        file::read_text(path, LARGEST_FILE)
            .and_then(|text| Self::parse(&text))
            .with_context(|| path.display().to_string())
    }

    fn parse(text: &str) -> Result<Self> {
        ensure!(!text.trim_start().starts_with(['{', '[']), "it is JSON or Python; write one class name on each line");
        let lines: Vec<&str> = text.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty()).collect();
        let Some(mut classes) = rows_of_a_table(&lines).into_iter().map(Class::with_id).collect::<Option<Vec<_>>>()
        else {
            return Ok(Self::listed(&lines));
        };
        let number = |class: &Class| class.id.as_ref().and_then(|id| id.parse::<usize>().ok());
        if classes.iter().all(|class| number(class).is_some()) {
            classes.sort_by_key(number);
            let counts_from = |first: usize| classes.iter().map(number).eq((first..).take(classes.len()).map(Some));
            // Other numbers are part of the names, as in `20 km/h` and `30 km/h`.
            if !counts_from(0) && !counts_from(1) {
                return Ok(Self::listed(&lines));
            }
        }
        Ok(Self(classes))
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// The names as they are shown: of synonyms after an ID, the first.
    pub(super) fn shown(&self) -> Vec<String> {
        let shown = |class: &Class| match class.id {
            Some(_) => class.name.split(',').next().unwrap_or_default().trim().into(),
            None => class.name.clone(),
        };
        self.0.iter().map(shown).collect()
    }

    /// The class of each folder: by its whole name, else by its ID, else by a synonym, else by its number.
    pub(super) fn positions(&self, folders: &[String]) -> Result<Vec<usize>> {
        let index = |spellings: &dyn Fn(&Class) -> Vec<&str>| {
            let mut classes = HashMap::<String, Vec<usize>>::new();
            for (position, class) in self.0.iter().enumerate() {
                for spelling in spellings(class) {
                    classes.entry(folded(spelling)).or_default().push(position);
                }
            }
            classes.values_mut().for_each(Vec::dedup);
            classes
        };
        let ways = [
            index(&|class| vec![&class.name]),
            index(&|class| class.id.as_deref().into_iter().collect()),
            index(&|class| class.name.split(',').collect()),
        ];
        let position = |folder: &String| match ways.iter().find_map(|way| way.get(&folded(folder))).map(Vec::as_slice) {
            Some(&[position]) => Ok(position),
            Some(several) => {
                bail!("the class folder `{folder}` could be any of the classes {several:?}; name it by number")
            }
            None => (folder.parse().ok().filter(|&position| position < self.0.len()))
                .with_context(|| format!("the class folder `{folder}` is not among the class names")),
        };
        folders.iter().map(position).collect()
    }
}

impl Class {
    /// From a line such as `3 cat`, `3: cat` or `n02123045 tabby, tabby cat`.
    fn with_id(line: &str) -> Option<Self> {
        let (id, name) = line.split_once(SEPARATORS)?;
        let (id, name) = (id.trim_matches('"'), name.trim_matches(SEPARATORS));
        let digits = id.strip_prefix('n').unwrap_or(id);
        let is_id = !digits.is_empty() && digits.bytes().all(|digit| digit.is_ascii_digit());
        (is_id && !name.is_empty()).then(|| Self { id: Some(id.into()), name: name.trim_matches('"').into() })
    }
}

/// A spreadsheet's table of IDs and names loses its title, its header and its empty rows. Other lines all stay.
fn rows_of_a_table<'a>(lines: &[&'a str]) -> Vec<&'a str> {
    let is_row = |line: &&str| {
        Class::with_id(line).is_some()
            && line.matches(SEPARATORS).next().is_some_and(|mark| mark.contains(&SEPARATORS[2..]))
    };
    let Some(first) = lines.iter().position(is_row) else { return lines.into() };
    lines[first..].iter().copied().filter(|line| !line.trim_matches(SEPARATORS).is_empty()).collect()
}

/// Folders often have another case, and underscores for spaces.
fn folded(name: &str) -> String {
    name.trim().to_lowercase().replace('_', " ")
}

pub(super) fn as_label(number: f64) -> Option<usize> {
    (number.fract() == 0.0 && (0.0..=f64::from(u32::MAX)).contains(&number)).then_some(number as usize)
}
