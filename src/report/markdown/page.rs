//! The sections in their order, with those that compare the variants and list the witnesses.

use std::path::PathBuf;

use anyhow::Result;
use rayon::prelude::*;

use super::{
    outline::{Report, VARIANTS_SHOWN},
    variant,
};
use crate::{
    report::{
        against::Changes,
        figure::{self, Spread},
        folder::{Draft, Folder},
        markup::{markdown, table},
        ranking::Ranked,
        witnesses::Exporter,
    },
    store::Reader,
    text,
};

impl Report<'_> {
    /// Writes into the campaign's output folder, with the witnesses of up to `witnesses` jobs for
    /// each variant. Returns the page's path.
    pub async fn write(&self, reader: &mut Reader, against: Option<&Changes>, witnesses: usize) -> Result<PathBuf> {
        let (plan, draft) = (self.plan, Draft::new(&self.plan.campaign.output)?);
        let figures = draft.figures();
        let mut studies = Vec::new();
        for ranked in self.measured().take(VARIANTS_SHOWN) {
            studies.extend(variant::Study::read(self, ranked, reader).await?);
        }
        let graphs = studies.par_iter().map(|study| &study.case.variant().model.graph);
        graphs.chain([&plan.original.graph]).for_each(|graph| graph.prepare());
        let sections: Result<Vec<_>> = studies.par_iter().map(|study| study.section(self, &figures)).collect();

        let mut page = self.summary();
        page += &against.map(|changes| changes.section(plan, self.snapshot)).unwrap_or_default();
        page += &self.conditions();
        page += &self.widening(&figures)?;
        page += &self.comparison(&figures)?;
        page += &self.scope();
        page += &self.undecided();
        page += &self.errors();
        page += &sections?.concat();
        if self.measured().count() > VARIANTS_SHOWN {
            page += &format!(
                "Only the first {VARIANTS_SHOWN} variants have a section. `auditor show` explains any job.\n\n"
            );
        }
        let folder = draft.witnesses();
        page += &self.witnesses(reader, Exporter { plan, snapshot: self.snapshot, folder, limit: witnesses }).await?;
        draft.publish(&format!("{}\n", page.trim_end()))
    }

    fn comparison(&self, figures: &Folder) -> Result<String> {
        let spread = |ranked: &Ranked| {
            let variant = self.variant(ranked);
            let mut values: Vec<_> =
                ranked.images.iter().filter_map(|image| Some((image.witnessed?, image.verdict))).collect();
            values.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
            Some(Spread {
                name: &variant.label,
                bytes: variant.model.file_bytes,
                compressed_bytes: ranked.compressed_bytes,
                verdict: ranked.verdict(),
                threshold: variant.require.max_discrepancy,
                median: ranked.median?,
                values,
            })
        };
        let spreads: Vec<_> = self.ranked.iter().filter_map(spread).take(VARIANTS_SHOWN).collect();
        if spreads.is_empty() {
            return Ok(String::new());
        }
        let size = figures.figure("size", "Size against discrepancy", &figure::trade_off(&spreads)?)?;
        let images = figures.figure("images", "Discrepancy over the images", &figure::distribution(&spreads)?)?;
        Ok(format!("## The variants compared\n\n{}{size}{images}", self.sizes()))
    }

    async fn witnesses(&self, reader: &mut Reader, exporter: Exporter<'_>) -> Result<String> {
        let mut rows = Vec::new();
        for ranked in &self.ranked {
            let Some(exported) = exporter.export(reader, ranked).await? else { continue };
            let [inputs, targets, index] = exported.arrays;
            let pictures = exported.pictures.iter().map(|(image, link)| format!("[![image {image}]({link})]({link})"));
            rows.push([
                markdown(&self.variant(ranked).label),
                text::count(ranked.standing.tally.jobs.fail),
                text::count(exported.count),
                format!("[inputs]({inputs}), [targets]({targets}), [index]({index})"),
                pictures.collect::<Vec<_>>().join(" "),
            ]);
        }
        if rows.is_empty() {
            return Ok(String::new());
        }
        Ok(format!(
            "## Witnesses\n\nThe inputs behind each variant's worst failures (up to {}, which `--witnesses` sets), or \
             behind its worst job if none fails. The targets are the original's outputs on them. Regions in `levels` \
             and stuck pixels also give exact pictures.\n\n{}",
            text::count(exporter.limit),
            table(["Variant", "Jobs that fail>", "Witnesses>", "Arrays", "Pictures"], rows)
        ))
    }
}
