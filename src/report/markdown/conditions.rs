//! Which condition hurts which variant, and how far each factor can go.

use anyhow::Result;

use super::outline::{NONE, Report, VARIANTS_SHOWN, sign};
use crate::{
    numeric::Interval,
    present::{Condition, Widening},
    report::{
        figure,
        folder::Folder,
        markup::{markdown, slug, table_of_any_width},
        ranking::Ranked,
    },
    text,
};

/// The most regions in the table, and the most whose widening is shown.
const REGIONS_SHOWN: usize = 30;
const WIDENINGS_SHOWN: usize = 8;

impl Report<'_> {
    pub(super) fn conditions(&self) -> String {
        let variants: Vec<_> = self.measured().take(VARIANTS_SHOWN).collect();
        if variants.is_empty() {
            return String::new();
        }
        let names = variants.iter().map(|ranked| format!("{}>", markdown(&self.variant(ranked).label)));
        let headings: Vec<_> = ["Region".into()].into_iter().chain(names).collect();
        let row = |name: String, cell: &dyn Fn(&Ranked) -> String| {
            [name].into_iter().chain(variants.iter().map(|ranked| cell(ranked))).collect::<Vec<_>>()
        };
        let cell = |condition: Condition| match condition.share().zip(condition.worst) {
            Some((share, worst)) => {
                format!("{}\u{a0}{}, {}", sign(condition.verdict()), text::percent(share), text::at_least(worst))
            }
            None => NONE.into(),
        };
        let mut regions: Vec<_> =
            self.plan.campaign.regions.iter().zip(Condition::table(self.plan, self.snapshot)).collect();
        let mut rest = String::new();
        if regions.len() > REGIONS_SHOWN {
            regions.sort_by_key(|(_, cells)| cells.iter().map(|cell| cell.images.pass).sum::<usize>());
            rest =
                format!(" These are the {REGIONS_SHOWN} of {} regions with fewest passes.", text::count(regions.len()));
        }
        let regions = regions.iter().take(REGIONS_SHOWN);
        let regions = regions.map(|(spec, cells)| row(markdown(&spec.name), &|ranked| cell(cells[ranked.variant])));
        let alone = row("*the image alone*".into(), &|ranked| text::at_least(ranked.standing.worst_on_image));
        format!(
            "## Regions against variants\n\n{}Each cell gives the share of images that pass in the region, and the worst \
             witnessed discrepancy.{rest}\n\n",
            table_of_any_width(&headings, [alone].into_iter().chain(regions))
        )
    }

    pub(super) fn widening(&self, figures: &Folder) -> Result<String> {
        let mut page = String::new();
        for widening in Widening::of_regions(self.plan, self.snapshot).iter().take(WIDENINGS_SHOWN) {
            let has_results = |ranked: &&Ranked| widening.share(ranked.variant, widening.range).is_some();
            let variants: Vec<_> = self.ranked.iter().filter(has_results).take(VARIANTS_SHOWN).collect();
            if variants.is_empty() {
                continue;
            }
            let share = |ranked: &Ranked, range| widening.share(ranked.variant, range).unwrap_or(0.0);
            let (name, steps) = (&self.plan.regions[widening.region].name, widening.steps());
            let ranges = steps.iter().map(|(name, _)| format!("{name}>"));
            let headings: Vec<_> =
                [format!("Images that pass, at {}", widening.factor)].into_iter().chain(ranges).collect();
            let row = |ranked: &&Ranked| {
                let shares = steps.iter().map(|&(_, range)| text::percent(share(ranked, range)));
                [markdown(&self.variant(ranked).label)].into_iter().chain(shares).collect()
            };
            let names: Vec<_> = variants.iter().map(|ranked| &self.variant(ranked).label[..]).collect();
            let up_to = |row: usize, factor| {
                share(variants[row], Interval::point(factor).hull(Interval::point(widening.anchor())))
            };
            let axis = figure::FactorAxis { name: &widening.factor, range: widening.range, anchor: widening.anchor() };
            let svg = figure::widening(
                &format!("{name}: images that pass, from the unchanged image outward"),
                &axis,
                &names,
                up_to,
            )?;
            let stem = format!("widening-{}-{}", widening.region + 1, slug(name));
            page += &format!(
                "### Region {}\n\n{}",
                markdown(name),
                table_of_any_width(&headings, variants.iter().map(row))
            );
            page += &figures.figure(&stem, "The share of images that pass as the range widens", &svg)?;
        }
        let lead = "## As the range widens\n\nAn image counts while the requirement is proved on the whole range.\n\n";
        Ok(if page.is_empty() { page } else { format!("{lead}{page}") })
    }
}
