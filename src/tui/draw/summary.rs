//! What to ask of each variant, which region hurts it, and how far each factor can go.

use ratatui::{Frame, prelude::*, widgets::Paragraph};
use unicode_width::UnicodeWidthStr;

use super::{scene::Scene, theme};
use crate::{
    present::{self, Condition, PERCENTAGES},
    text,
    tui::detail::Tables,
};

/// The most columns for a variant's name.
const WIDEST_NAME: usize = 16;
/// The columns of a region's cell, and the most of any other.
const CONDITION: usize = 19;
const WIDEST_CELL: usize = 13;

impl Scene<'_> {
    pub(super) fn summary(self, frame: &mut Frame, area: Rect) {
        let panel = theme::panel("Summary");
        let inner = panel.inner(area);
        let mut lines = self.board.tables.as_ref().map_or(Vec::new(), |tables| self.tables(tables, inner.width.into()));
        let first = self.view.summary_scroll.within(lines.len(), inner.height.into());
        let more = if first + usize::from(inner.height) < lines.len() { "↓ more" } else { "" };
        frame.render_widget(Paragraph::new(lines.split_off(first)).block(panel.title_bottom(theme::aside(more))), area);
    }

    fn tables(self, tables: &Tables, width: usize) -> Vec<Line<'static>> {
        let names: Vec<_> =
            self.plan.variants.iter().map(|variant| text::clipped(&variant.label, WIDEST_NAME)).collect();
        let name_width = names.iter().map(|name| name.width()).max().unwrap_or(0);
        let (room, mut lines) = (width.saturating_sub(name_width), Vec::new());
        let mut table = |title: &str, cell: usize, headings: Vec<String>, row: &dyn Fn(usize) -> Vec<Span<'static>>| {
            let line = |name: &str, cells: Vec<Span<'static>>| {
                let name = Span::from(format!("{name}{}", " ".repeat(name_width - name.width())));
                let padded = |span: Span<'static>| {
                    let content = text::clipped(&span.content, cell - 1);
                    Span::styled(format!("{}{content}", " ".repeat(cell - content.width())), span.style)
                };
                Line::from_iter([name].into_iter().chain(cells.into_iter().map(padded)))
            };
            lines.extend((!lines.is_empty()).then(Line::default));
            lines.push(text::printable(title).fg(theme::ACCENT).bold().into());
            lines.push(line("", headings.into_iter().map(Span::from).collect()).dim());
            lines.extend(names.iter().enumerate().map(|(variant, name)| line(name, row(variant))));
        };

        let regions = &self.plan.campaign.regions;
        let fit = (room / CONDITION).clamp(1, regions.len());
        let first = self.view.region_scroll.within(regions.len(), fit);
        let place = (fit < regions.len()).then(|| format!(" ({}-{} of {}, ←→)", first + 1, first + fit, regions.len()));
        let title = format!("Regions: images that pass, worst discrepancy{}", place.unwrap_or_default());
        let headings = regions[first..first + fit].iter().map(|region| region.name.clone()).collect();
        let row = |variant: usize| {
            tables.conditions[first..first + fit].iter().map(|cells| condition(cells[variant])).collect()
        };
        table(&title, CONDITION, headings, &row);

        let cell = (room / 5).clamp(2, WIDEST_CELL);
        for widening in &tables.widenings {
            let row = |variant: usize| {
                widening.shares[variant].map(|share| share.map_or(String::new(), text::percent).into()).into()
            };
            table(&widening.title, cell, widening.ranges.to_vec(), &row);
        }

        let headings =
            PERCENTAGES.map(|percent| format!("on {percent}%")).into_iter().chain(["size".into(), "gzipped".into()]);
        let row = |variant: usize| {
            let met = tables.thresholds[variant].map(|met| met.map(text::at_most)).unwrap_or_default();
            let compressed = self.board.compressed.as_ref().map(|sizes| present::size(sizes.variants[variant]));
            let sizes = [present::file_size(&self.plan.variants[variant].model), compressed.unwrap_or_default()];
            met.into_iter().chain(sizes).map(Span::from).collect()
        };
        table(
            "The threshold met on a share of the images, with the measured allowance",
            cell,
            headings.collect(),
            &row,
        );
        lines
    }
}

fn condition(condition: Condition) -> Span<'static> {
    let (sign, style) = theme::sign(condition.verdict());
    let share = condition.share().map(text::percent).unwrap_or_default();
    Span::styled(format!("{sign} {share:>5} {:>8}", condition.worst.map(text::at_least).unwrap_or_default()), style)
}
