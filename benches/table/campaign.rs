//! The jobs of one row, and the files that state them.

use std::{fmt, fs, path::Path};

use anyhow::Result;
use auditor::{analysis::Method, campaign::Plan, numeric::Interval};
use serde_json::json;

use crate::family::Family;

#[derive(Clone, Copy, PartialEq)]
pub enum Region {
    /// One channel of the pixel in this row and column.
    Value(usize),
    Pixel(usize),
    /// The top-left 2×2 pixels.
    Patch,
    /// The same, moving by one 8-bit level.
    PatchLevels,
    Image,
    /// From 0.9 to 1.1.
    Brightness,
    /// Both, from 0.95 to 1.05.
    BrightnessAndContrast,
    Stuck,
}

pub const CORNER: usize = 0;
pub const CENTRE: usize = 16;

impl fmt::Display for Region {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let place = |at| if at == CORNER { "corner" } else { "centre" };
        match *self {
            Self::Value(at) => write!(out, "1-{}", place(at)),
            Self::Pixel(at) => write!(out, "3-{}", place(at)),
            Self::Patch => write!(out, "12-corner"),
            Self::PatchLevels => write!(out, "12-levels"),
            Self::Image => write!(out, "image"),
            Self::Brightness => write!(out, "brightness"),
            Self::BrightnessAndContrast => write!(out, "brightness+contrast"),
            Self::Stuck => write!(out, "stuck"),
        }
    }
}

#[derive(Clone)]
pub struct Campaign {
    pub family: Family,
    pub images: usize,
    pub region: Region,
    pub radius: f64,
    pub max_discrepancy: f64,
    pub method: Method,
    pub tolerance: f64,
    pub stops_at_verdict: bool,
    pub seconds: f64,
    pub memory: &'static str,
}

impl Campaign {
    /// `variants` are names joined by `+`.
    pub fn new(family: &Family, variants: &str, region: Region, images: usize) -> Self {
        let mut family = family.clone();
        family.variants.retain(|variant| variants.split('+').any(|name| name == variant.name));
        Self {
            family,
            images,
            region,
            radius: 0.05,
            max_discrepancy: 1.0,
            method: Method::Auto,
            tolerance: if matches!(region, Region::Patch | Region::PatchLevels | Region::Image) { 1e-2 } else { 1e-3 },
            stops_at_verdict: false,
            seconds: 60.0,
            memory: "4 GiB",
        }
    }

    pub fn within(self, seconds: f64) -> Self {
        Self { seconds, ..self }
    }

    pub fn shrink(&mut self, factor: usize) {
        self.images = self.images.div_ceil(factor);
        self.seconds /= factor as f64;
    }

    pub fn name(&self) -> String {
        let variants: Vec<_> = self.family.variants.iter().map(|variant| variant.name).collect();
        format!("{}/{}/{}", self.family.name, variants.join("+"), self.region)
    }

    pub fn selection(&self) -> String {
        let first = self.family.images.first;
        format!("{first}-{}", first + self.images - 1)
    }

    pub fn stop(&self) -> &'static str {
        if self.stops_at_verdict { "verdict" } else { "tolerance" }
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        let (Family { original, layers, variants, images, .. }, radius) = (&self.family, self.radius);
        let model = |file, extras: &[(&str, serde_json::Value)]| {
            let mut table = json!({ "file": file });
            extras.iter().filter(|(_, value)| !value.is_null()).for_each(|(key, value)| table[key] = value.clone());
            table
        };
        let variants = variants.iter().map(|v| model(&v.file, &[("name", json!(v.name)), ("engine", json!(v.engine))]));
        let region = match self.region {
            Region::Value(at) => json!({ "at": [at, at], "size": [1, 1], "channels": [0], "radius": radius }),
            Region::Pixel(at) => json!({ "at": [at, at], "size": [1, 1], "radius": radius }),
            Region::Patch => json!({ "size": [2, 2], "radius": radius }),
            Region::PatchLevels => json!({ "size": [2, 2], "levels": 1 }),
            Region::Image => json!({ "radius": radius }),
            Region::Brightness => json!({ "brightness": [0.9, 1.1] }),
            Region::BrightnessAndContrast => json!({ "brightness": [0.95, 1.05], "contrast": [0.95, 1.05] }),
            Region::Stuck => json!({ "stuck": true }),
        };
        let campaign = json!({
            "input": { "mean": images.mean, "std": images.std },
            "images": { "source": images.source, "select": self.selection(), "allow_chance": images.is_foreign },
            "original": model(original, &[("layers", json!(layers))]),
            "variant": variants.collect::<Vec<_>>(),
            "region": [region],
            "require": { "max_discrepancy": self.max_discrepancy },
            "search": {
                "method": self.method,
                "tolerance": self.tolerance,
                "stop": self.stop(),
                "seconds": self.seconds,
                "memory": self.memory,
            },
        });
        Ok(fs::write(path, toml::to_string(&campaign)?)?)
    }
}

/// Writes the region of a plan's first job in VNN-LIB.
pub fn write_box(plan: &Plan, path: &Path) -> Result<()> {
    let image = plan.image(plan.images[0])?;
    let bounds = |(index, Interval { low, high }): (usize, Interval)| {
        format!("(declare-const X_{index} Real)\n(assert (>= X_{index} {low}))\n(assert (<= X_{index} {high}))\n")
    };
    let mut ranges: Vec<_> = image.input.iter().map(|&value| Interval::point(value.into())).collect();
    image.region(0).axes.iter().for_each(|axis| axis.index().into_iter().for_each(|index| ranges[index] = axis.range));
    Ok(fs::write(path, ranges.into_iter().enumerate().map(bounds).collect::<String>())?)
}
