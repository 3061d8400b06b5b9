//! From the `[[region]]` tables as written to checked regions.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};

use super::syntax::{self, Either};
use crate::{
    analysis::Factor,
    campaign::{Directions, Extent, RegionSpec, Sweep, document::Document},
    numeric::Interval,
};

/// Past this, any 8-bit image is black and white, and little but rounding error would be audited.
const LARGEST_FACTOR: f64 = 1e3;

impl Document {
    pub(super) fn regions(&self, regions: &[syntax::Region]) -> Result<Vec<RegionSpec>> {
        self.ensure(!regions.is_empty(), "region", "a campaign needs at least one [[region]]")?;
        let mut names = HashSet::new();
        let checked = regions.iter().enumerate().map(|(index, region)| {
            let (table, name) = (format!("region.{index}"), region.name.clone());
            let name = name.unwrap_or_else(|| format!("region{}", index + 1));
            self.region(&table, self.unique_name(&format!("{table}.name"), name, &mut names)?, region)
        });
        checked.collect()
    }

    fn region(&self, table: &str, name: String, region: &syntax::Region) -> Result<RegionSpec> {
        let key = |name: &str| format!("{table}.{name}");
        let extent = self.extent(table, region)?;
        let placing = [
            ("at", region.at.is_some()),
            ("size", region.size.is_some()),
            ("channels", region.channels.is_some()),
            ("sweep", region.sweep.is_some()),
        ];
        for (name, is_given) in placing {
            let message = format_args!("`{}` acts on the whole image, so it takes no `{name}`", extent.key());
            self.ensure(!is_given || extent.is_box(), &key(name), message)?;
        }
        let sweep = region.sweep.as_ref().map(|sweep| self.sweep(&key("sweep"), sweep)).transpose()?;
        self.ensure(sweep.is_none() || region.at.is_none(), &key("at"), "a swept region takes no `at`")?;
        self.ensure(sweep.is_none() || region.size.is_some(), &key("sweep"), "a swept region needs a `size`")?;
        let size = self.tuple(&key("size"), region.size.as_deref(), "[rows, columns]")?;
        self.ensure(size.is_none_or(|size| !size.contains(&0)), &key("size"), "the region is empty")?;
        let channels = region.channels.as_ref().map(|channels| channels.as_slice().iter().copied().collect());
        self.ensure(channels != Some([].into()), &key("channels"), "the list of channels is empty")?;
        let at = self.tuple(&key("at"), region.at.as_deref(), "[row, column]")?.unwrap_or_default();
        Ok(RegionSpec { name, at, size, channels, extent, sweep })
    }

    fn extent(&self, table: &str, region: &syntax::Region) -> Result<Extent> {
        let key = |name: &str| format!("{table}.{name}");
        let mut extents = Vec::new();
        match (self.amount(&key("radius"), region.radius)?, &region.directions) {
            (Some(radius), Some(file)) => {
                let directions = Directions::read(&self.resolve(&key("directions"), file)?, radius);
                extents.push(Extent::Directions(self.at(&key("directions"), directions)?));
            }
            (None, Some(_)) => return Err(self.error(&key("directions"), "`directions` needs a `radius`")),
            (radius, None) => extents.extend(radius.map(Extent::Radius)),
        }
        if let Some(levels) = region.levels {
            extents.push(Extent::Levels(
                self.at(&key("levels"), levels.try_into().ok().context("`levels` is at most 255"))?,
            ));
        }
        let factors = self.factors(table, region)?;
        extents.extend((!factors.is_empty()).then_some(Extent::Factors(factors)));
        extents.extend(region.stuck.then_some(Extent::Stuck));
        if let [first, second, ..] = &extents[..] {
            let (first, second) = (first.key(), second.key());
            let message =
                format_args!("a region takes either `{first}` or `{second}`; give each a [[region]] of its own");
            return Err(self.error(&key(&second), message));
        }
        extents.pop().ok_or_else(|| {
            let factors = "`brightness`, `contrast`, `saturation`, `sharpness`";
            self.error(table, format_args!("a region needs one of {factors}, `stuck = true`, `radius` or `levels`"))
        })
    }

    fn factors(&self, table: &str, region: &syntax::Region) -> Result<Vec<(Factor, Interval)>> {
        let written = [
            (Factor::Brightness, &region.brightness),
            (Factor::Contrast, &region.contrast),
            (Factor::Saturation, &region.saturation),
            (Factor::Sharpness, &region.sharpness),
        ];
        let given = written.into_iter().filter_map(|(factor, ends)| Some((factor, ends.as_ref()?.as_slice())));
        given
            .map(|(factor, ends)| Ok((factor, self.at(&format!("{table}.{factor}"), factor_range(factor, ends))?)))
            .collect()
    }

    fn sweep(&self, table: &str, sweep: &Either<syntax::Everywhere, syntax::Sweep>) -> Result<Sweep> {
        let Either::Nested(sweep) = sweep else { return Ok(Sweep { stride: 1, sample: None, seed: 0 }) };
        self.ensure(sweep.stride != Some(0), &format!("{table}.stride"), "the stride must be at least 1")?;
        let (sample, seed) = self.sample(table, sweep.sample, sweep.seed)?;
        Ok(Sweep { stride: sweep.stride.unwrap_or(1), sample, seed })
    }
}

fn factor_range(factor: Factor, ends: &[f64]) -> Result<Interval> {
    const FORM: &str = "write the lowest and the highest factor, such as [0.9, 1.1], where 1 is the unchanged image";
    ensure!(!ends.is_empty(), "the range of `{factor}` is empty; {FORM}");
    let &[low, high] = ends else { bail!("`{factor}` is a range; {FORM}") };
    ensure!(!(low < 0.0 || high < 0.0), "`{factor}` has a negative factor; {FORM}");
    ensure!(
        low <= LARGEST_FACTOR && high <= LARGEST_FACTOR,
        "`{factor}` takes finite factors from 0 to {LARGEST_FACTOR}"
    );
    ensure!(low <= high, "the range of `{factor}` is reversed, and so empty; write [{high}, {low}]");
    // Adding zero turns -0 into 0, so that equal ranges have equal keys.
    Ok(Interval::new(low + 0.0, high + 0.0))
}
