//! Drafts a commented campaign for model files and images.

use std::{
    collections::HashSet,
    fmt::Write,
    path::{self, Path},
};

use anyhow::{Context, Result};

use super::{
    findings::{Findings, Given},
    guess::{Guess, export_advice},
    measure::{Measured, measure},
};
use crate::{
    analysis::Factor,
    campaign::{Extent, Patch},
    dataset::{Dataset, seeded_sample},
    import::{Engine, ModelSpec},
    numeric::Interval,
    text,
};

/// A draft audits a sample of this many images, if there are more, or of fewer where they are large.
const FIRST_IMAGES: usize = 100;
const FIRST_PHOTOS: usize = 20;

const MORE_REGIONS: &str = r#"
# [[region]]
# name = "blur"
# sharpness = [0.0, 1.0]

# [[region]]
# name = "stuck"
# stuck = true          # any one pixel, with each channel dead or saturated

# [[region]]
# name = "corner"
# size = [1, 1]
# channels = [0]
# radius = 0.05         # in the network's input units
"#;

const SEARCH: &str = "
[search]
tolerance = 1e-3        # how near the proved and the witnessed range must come
seconds = 60            # for one job
";

pub struct Draft {
    pub text: String,
    /// What must be done before the campaign can run.
    pub remaining: Vec<String>,
}

impl Draft {
    /// Paths inside `folder`, which is where the draft will be saved, are written relative to it.
    pub fn new(given: &Given, folder: Option<&Path>) -> Result<Self> {
        let found = Findings::new(given)?;
        let regions = first_regions(&found);
        let images = seeded_sample(0..found.dataset.count(), sample_size(&found.dataset), 0);
        let measured = measure(&found, &images, &regions)?;
        let mut draft = Self {
            text: "# Drafted by `auditor init`. Confirm each line marked GUESS.\n".into(),
            remaining: Vec::new(),
        };
        if found.has_pixels {
            draft.write_input(&found)?;
        }
        draft.write_images(&found, given, folder)?;
        writeln!(draft.text, "\n[original]")?;
        draft.write_model(&found.original, &given.original, None, folder)?;
        let mut taken = HashSet::new();
        for ((variant, given), measured) in found.variants.iter().zip(&given.variants).zip(&measured) {
            writeln!(draft.text, "\n[[variant]]\nname = {}", quoted(&unused_name(&given.file, &mut taken)))?;
            draft.write_model(variant, given, Some(&found.original), folder)?;
            let [median, worst, allowance] = [measured.median, measured.worst, measured.allowance].map(text::short);
            let images = text::counted(measured.images, "image");
            writeln!(
                draft.text,
                "# Sampled on {images}, its discrepancy has a median of {median} and reaches {worst}.\n\
                 # A pass also needs room for the measured allowance, which reaches {allowance}."
            )?;
            if found.variants.len() > 1 {
                writeln!(draft.text, "# max_discrepancy = {:?}  # for this variant alone", measured.threshold())?;
            }
        }
        draft.write_regions(&regions)?;
        draft.write_requirement(&measured, found.original.classes)?;
        draft.text += SEARCH;
        Ok(draft)
    }

    fn write_input(&mut self, found: &Findings) -> Result<()> {
        let names: Vec<&str> = found.normalisations.iter().map(|&(name, _)| name).collect();
        writeln!(self.text, "\n[input]")?;
        match &found.ranking[..] {
            _ if !found.dataset.is_8_bit() => {
                writeln!(self.text, "# GUESS: {}, of which these floats were made.", names[0])?
            }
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
        if count > sample_size(dataset) {
            writeln!(self.text, "{:24}# leave out to audit them all", format!("sample = {}", sample_size(dataset)))?;
        }
        Ok(())
    }

    fn write_regions(&mut self, regions: &[Patch]) -> Result<()> {
        for patch in regions {
            writeln!(self.text, "\n[[region]]\nname = {}", quoted(&patch.name))?;
            for (factor, range) in patch.factors() {
                writeln!(
                    self.text,
                    "{:24}# every real factor; 1 is the image",
                    format!("{factor} = {:?}", [range.low, range.high])
                )?;
            }
            if let Extent::Radius(radius) = patch.extent {
                writeln!(self.text, "at = [0, 0]             # row and column\nsize = [1, 1]\nchannels = [0]")?;
                writeln!(self.text, "{:24}# in the network's input units", format!("radius = {radius}"))?;
            }
        }
        if !regions[0].is_box() {
            self.text += MORE_REGIONS;
        }
        Ok(())
    }

    fn write_requirement(&mut self, measured: &[Measured], classes: usize) -> Result<()> {
        let largest = |figure: fn(&Measured) -> f64| measured.iter().map(figure).fold(0.0, f64::max);
        self.text +=
            "\n[require]\n# GUESS: these leave half as much again as was sampled above. Set what you can accept.\n";
        if classes > 1 {
            let margin = format!("margin = {:?}", largest(Measured::margin));
            writeln!(self.text, "same_class = true       # each variant gives the original's class")?;
            writeln!(self.text, "{margin:24}# wherever the original's top logit leads its second by this much")?;
        }
        let threshold = format!("max_discrepancy = {:?}", largest(Measured::threshold));
        Ok(writeln!(self.text, "{threshold:23} # the largest change of any logit")?)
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
                self.remaining.push(match spec.input.filter(|_| !guess.candidates.is_empty()) {
                    Some(input) => {
                        format!("{name} scores near chance with every usual layer list. {}", export_advice(input))
                    }
                    None if spec.layers.is_some() => {
                        format!("{name} scores near chance: correct its layers or [input]")
                    }
                    None => format!("{name} scores near chance: correct [input], or the images' size or labels"),
                });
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
                writeln!(
                    self.text,
                    "# Compare this list with the model's `forward`, or export a .pt2 file, which needs none."
                )?;
            }
            self.text += &layers.to_toml();
        }
        Ok(())
    }
}

fn sample_size(dataset: &Dataset) -> usize {
    if dataset.holds_photos() { FIRST_PHOTOS } else { FIRST_IMAGES }
}

/// Changes of light where the images are pictures, and otherwise one free value.
fn first_regions(Findings { dataset, has_pixels, .. }: &Findings) -> Vec<Patch> {
    let whole = Patch::whole(dataset.shape(), 0.05);
    if !has_pixels || dataset.shape().pixels() == 1 || !matches!(dataset.shape().channels, 1 | 3) {
        return vec![Patch { name: "corner".into(), size: [1, 1], channels: vec![0], ..whole }];
    }
    let of_factor = |(name, factor): (&str, Factor)| Patch {
        name: name.into(),
        extent: Extent::Factors(vec![(factor, Interval::new(0.9, 1.1))]),
        ..whole.clone()
    };
    [("light", Factor::Brightness), ("contrast", Factor::Contrast)].map(of_factor).into()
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
