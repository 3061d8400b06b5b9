//! Exactly what was proved.

use bytesize::ByteSize;

use super::outline::Report;
use crate::{
    analysis,
    campaign::Patch,
    import::Model,
    present,
    report::{
        markup::{markdown, table},
        models::{as_named, models},
    },
    text,
};

/// The most runs of image numbers that are spelt out.
const RUNS_SHOWN: usize = 8;

impl Report<'_> {
    pub(super) fn scope(&self) -> String {
        let (plan, search) = (self.plan, self.plan.campaign.search);
        let mut page = String::from(
            "## What was proved\n\nA job is one variant on one image over one region. It passes if the requirement is \
             proved for every input of the region, with the analysis's own rounding error included, and with room for \
             the allowance. It fails if a replayed input breaks the requirement. The allowance is measured, not proved: \
             it is how far a runtime's own rounding of float layers may move the difference, and 0 where every layer is \
             bit-true. Nothing is claimed about other images or regions.\n\n",
        );
        let model = |(name, file, model): (&str, String, &Model)| {
            let softmax = if model.softmax_stripped { ", less its final softmax" } else { "" };
            [markdown(name), markdown(&file), format!("{}{softmax}", model.arithmetic), format!("`{}`", model.sha256)]
        };
        page += &table(["Model", "File", "Arithmetic", "SHA-256"], models(plan).map(model));

        let region = |patches: &[Patch]| {
            let (patch, spec) = (&patches[0], &plan.campaign.regions[patches[0].spec]);
            let place = match spec.sweep {
                Some(_) => text::counted(patches.len(), "position"),
                None if !patch.is_box() => "the whole image".into(),
                None => format!("row {}, column {}", patch.at[0], patch.at[1]),
            };
            [
                markdown(&spec.name),
                present::movement(patch, plan.dataset.shape()),
                place,
                text::count(patch.free_values()),
            ]
        };
        let regions = plan.regions.chunk_by(|a, b| a.spec == b.spec);
        page += &table(["Region", "What moves", "Where", "Free values>"], regions.map(region));

        let source = plan.campaign.source.paths.iter().map(|path| markdown(&as_named(plan, path)));
        let source = source.collect::<Vec<_>>().join(", ");
        page += &format!("- **Images:** {} from {source}: {}.\n", text::count(plan.images.len()), runs(&plan.images));
        let framing = plan.dataset.framing().to_toml();
        if !framing.is_empty() {
            page += &format!("- **Framing:** `{}`.\n", framing.trim().replace('\n', "`, `"));
        }
        if let Some(input) = &plan.campaign.input {
            page += &format!("- **Input:** `{}`.\n", input.formula());
        }
        page += &format!(
            "- **Search:** method {}, tolerance {}, {} a job, {} of memory.\n",
            search.method,
            text::short(search.tolerance),
            text::duration(search.time.as_secs_f64()),
            ByteSize(search.memory as u64)
        );
        page + &format!("- **Version:** auditor {}, analysis {}.\n\n", env!("CARGO_PKG_VERSION"), analysis::VERSION)
    }
}

/// Rising numbers as `select` writes them.
fn runs(numbers: &[usize]) -> String {
    let run = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let mut runs = numbers.chunk_by(|a, b| a + 1 == *b).map(run);
    let shown = runs.by_ref().take(RUNS_SHOWN).collect::<Vec<_>>().join(", ");
    if runs.next().is_some() { shown + " and more" } else { shown }
}
