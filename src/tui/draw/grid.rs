//! Variants by images, each cell with the worst verdict of its jobs.

use std::ops::Range;

use unicode_width::UnicodeWidthStr;

use ratatui::{Frame, prelude::*, widgets::Paragraph};

use super::{scene::Scene, theme};
use crate::{
    analysis::Verdict::{Error, Fail, Pass, Undecided},
    text,
};

/// The most columns for a variant's name, and for one cell.
const WIDEST_NAME: usize = 16;
const WIDEST_CELL: usize = 3;

impl Scene<'_> {
    /// The jobs of one variant on one image, and the number of images.
    fn grid_size(self) -> (usize, usize) {
        let regions = self.plan.regions.len();
        (regions, self.board.verdicts.first().map_or(0, Vec::len) / regions)
    }

    /// The columns for the names, and those left for the cells in a panel of this width.
    fn grid_columns(self, width: u16) -> (usize, usize) {
        let names = self.plan.variants.iter().map(|variant| text::clipped(&variant.label, WIDEST_NAME).width());
        let names = names.max().unwrap_or(0) + 1;
        (names, usize::from(width) - 4 - names)
    }

    /// The lines for each variant that give each image a cell of its own.
    pub(super) fn grid_lines(self, width: u16) -> u16 {
        self.grid_size().1.div_ceil(self.grid_columns(width).1).clamp(1, 4) as u16
    }

    pub(super) fn grid(self, frame: &mut Frame, area: Rect, variants: Range<usize>, lines: u16) {
        let ((regions, images), (names, columns)) = (self.grid_size(), self.grid_columns(area.width));
        let (per_cell, lines) = (images.div_ceil(columns * usize::from(lines)).max(1), usize::from(lines));
        let cell_width = (columns / images.max(1)).clamp(1, WIDEST_CELL);
        let mut rows = Vec::new();
        for variant in variants {
            let mut cells = self.board.verdicts[variant].chunks(regions * per_cell).map(|verdicts| {
                let gravest_first = [Some(Fail), Some(Error), Some(Undecided), None];
                let verdict =
                    gravest_first.into_iter().find(|verdict| verdicts.contains(verdict)).unwrap_or(Some(Pass));
                let (sign, style) = theme::sign(verdict);
                let style = if self.has_colour && verdict.is_some() { style.reversed() } else { style };
                Span::styled(format!("{sign:^cell_width$}"), style)
            });
            for line in 0..lines {
                let name = text::clipped(if line == 0 { &self.plan.variants[variant].label } else { "" }, WIDEST_NAME);
                let label = Span::from(format!("{name}{}", " ".repeat(names - name.width())));
                let row = Line::from_iter([label].into_iter().chain(cells.by_ref().take(columns)));
                // A rule keeps apart variants that take several lines.
                rows.push(if line > 0 && line + 1 == lines { row.underlined() } else { row });
            }
        }
        let scale = match per_cell {
            1 => format!("{}, a cell each", text::counted(images, "image")),
            _ => format!("{}, the worst of {per_cell} in a cell", text::counted(images, "image")),
        };
        let legend = crate::present::VERDICTS
            .into_iter()
            .flat_map(|verdict| [" ".into(), theme::badge(verdict).not_dim(), " ".into()]);
        let panel =
            theme::panel("Images").title(theme::aside(&scale)).title_bottom(Line::from_iter(legend).right_aligned());
        frame.render_widget(Paragraph::new(rows).block(panel), area);
    }
}
