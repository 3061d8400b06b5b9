//! Drafts a commented campaign for model files and images.

use std::{
    collections::HashSet,
    fmt::Write,
    path::{self, Path},
};

use anyhow::{Context, Result};

use super::{
    findings::{Findings, Given},
    guess::Guess,
};
use crate::{
    import::{Engine, ModelSpec},
    text,
};

/// A draft audits a sample of this many images, if there are more.
const FIRST_IMAGES: usize = 100;

const ENDING: &str = r#"
[require]
max_discrepancy = 1.0   # GUESS: set it to the largest change of a logit that you can accept
# same_class = true     # also require both models to give the same class

[search]
tolerance = 1e-3        # how near the proved and the witnessed range must come
seconds = 60            # for one job
"#;

pub struct Draft {
    pub text: String,
    /// What must be done before the campaign can run.
    pub remaining: Vec<String>,
}

impl Draft {
    /// Paths inside `folder`, which is where the draft will be saved, are written relative to it.
    pub fn new(given: &Given, folder: Option<&Path>) -> Result<Self> {
        let found = Findings::new(given)?;
        let mut draft = Self {
            text: "# Drafted by `auditor init`. Confirm each line marked GUESS.\n".into(),
            remaining: Vec::new(),
        };
        if found.dataset.is_8_bit() {
            draft.write_input(&found)?;
        }
        draft.write_images(&found, given, folder)?;
        writeln!(draft.text, "\n[original]")?;
        draft.write_model(&found.original, &given.original, None, folder)?;
        let mut taken = HashSet::new();
        for (variant, given) in found.variants.iter().zip(&given.variants) {
            writeln!(draft.text, "\n[[variant]]\nname = {}", quoted(&unused_name(&given.file, &mut taken)))?;
            draft.write_model(variant, given, Some(&found.original), folder)?;
        }
        draft.text += "\n[[region]]\nname = \"corner\"\nat = [0, 0]             # row and column\nsize = [1, 1]\n\
            channels = [0]          # leave out for the whole pixel\n\
            radius = 0.05           # in the network's input units\n\
            # sweep = { sample = 8 }  # in place of `at`, to try other positions\n";
        draft.text += ENDING;
        Ok(draft)
    }

    fn write_input(&mut self, found: &Findings) -> Result<()> {
        let names: Vec<&str> = found.normalisations.iter().map(|&(name, _)| name).collect();
        writeln!(self.text, "\n[input]")?;
        match &found.ranking[..] {
            [] => writeln!(self.text, "# GUESS: {}. No labels could test it, so see your training script.", names[0])?,
            [best, others @ ..] => {
                writeln!(self.text, "# GUESS: {}, which scores {}.", names[best.entrant], best.accuracy)?;
                if let Some(next) = others.first() {
                    writeln!(self.text, "# The next best guess is {}.", names[next.entrant])?;
                }
            }
        }
        self.text += &found.normalisation().to_toml();
        Ok(())
    }

    fn write_images(&mut self, found: &Findings, given: &Given, folder: Option<&Path>) -> Result<()> {
        let (dataset, source) = (&found.dataset, quoted_path(&given.source.paths[0], folder)?);
        let count = dataset.count();
        writeln!(
            self.text,
            "\n[images]\n# {} of {}\nsource = {source}",
            text::counted(count, "image"),
            dataset.shape()
        )?;
        if let Some(shape) = given.source.shape {
            writeln!(self.text, "shape = {:?}", [shape.channels, shape.height, shape.width])?;
        }
        if dataset.framing() != given.source.framing {
            writeln!(self.text, "# GUESS: the `Resize` and `CenterCrop` of your evaluation script.")?;
        }
        self.text += &dataset.framing().to_toml();
        if let Some(path) = &given.class_names {
            writeln!(self.text, "class_names = {}", quoted_path(path, folder)?)?;
        } else if dataset.lacks_class_folders(found.original.classes) {
            writeln!(self.text, "# class_names = \"classes.txt\"   # the model's outputs in order, one on each line")?;
            self.remaining.push("set `class_names`: there are fewer class folders than the model has outputs".into());
        }
        if count > FIRST_IMAGES {
            writeln!(self.text, "{:24}# leave out to audit them all", format!("sample = {FIRST_IMAGES}"))?;
        }
        Ok(())
    }

    fn write_model(
        &mut self,
        guess: &Guess,
        given: &ModelSpec,
        original: Option<&Guess>,
        folder: Option<&Path>,
    ) -> Result<()> {
        let (spec, name) = (&guess.spec, text::printable(&guess.spec.file.display().to_string()));
        writeln!(self.text, "file = {}", quoted_path(&spec.file, folder)?)?;
        if let Some(accuracy) = guess.accuracy {
            writeln!(self.text, "# It scores {accuracy}.")?;
            if accuracy.is_near_chance(guess.classes) {
                self.remaining.push(format!("{name} scores near chance: correct its layers or [input]"));
            }
        }
        if let Some(key) = &spec.key {
            writeln!(self.text, "key = {}", quoted(key))?;
        }
        match (spec.engine, &guess.needs.engines[..]) {
            (None, _) => {}
            (Some(engine), engines) if engines.len() <= 1 || given.engine == Some(engine) => {
                writeln!(self.text, "engine = \"{engine}\"")?;
            }
            (Some(engine), engines) => {
                writeln!(self.text, "# CHOOSE the runtime that you ship with, which the file does not say:")?;
                writeln!(self.text, "# {}\n# engine = \"{engine}\"", Engine::list(engines))?;
                self.remaining.push(format!("choose the `engine` of {name}"));
            }
        }
        if let Some(range) = spec.activation_range {
            let mark =
                if given.activation_range.is_none() { "  # GUESS: your qconfig's quant_min and quant_max" } else { "" };
            writeln!(self.text, "activation_range = {range:?}{mark}")?;
        }
        let is_inherited = original.is_some_and(|original| original.spec.layers == spec.layers);
        if let Some(layers) = spec.layers.as_ref().filter(|_| !is_inherited) {
            if !guess.candidates.is_empty() {
                writeln!(self.text, "# GUESS: a state dict holds no strides, padding, pools or activations.")?;
                writeln!(self.text, "# Compare this list with the model's `forward`.")?;
            }
            self.text += &layers.to_toml();
        }
        Ok(())
    }
}

fn unused_name(file: &Path, taken: &mut HashSet<String>) -> String {
    let [stem, name] = [file.file_stem(), file.file_name()].map(|part| part.unwrap_or_default().to_string_lossy());
    let numbered = (2..).map(|number| format!("{stem}-{number}"));
    let mut names = [stem.to_string(), name.to_string()].into_iter().chain(numbered);
    names.find(|name| taken.insert(name.clone())).expect("there is no last number")
}

fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}

fn quoted_path(path: &Path, folder: Option<&Path>) -> Result<String> {
    let path = path::absolute(path)?;
    let inside = folder.and_then(|folder| path.strip_prefix(folder).ok()).filter(|rest| *rest != Path::new(""));
    let text = inside.unwrap_or(&path).to_str();
    Ok(quoted(text.with_context(|| format!("{}: TOML cannot hold a path that is not UTF-8", path.display()))?))
}
