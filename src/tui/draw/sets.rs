//! The set explosion: what became of the sets at each layer, on a log scale.

use ratatui::{
    Frame,
    layout::Constraint::Length,
    prelude::*,
    widgets::{Cell, Paragraph, Row, Table},
};

use super::theme;
use crate::{analysis::LayerSets, present::busiest_layers, text};

/// The columns of a count.
const COUNT: usize = 4;
/// From this width on, there is room for whole names and for the unstable neurons.
const WIDE: u16 = 72;

const SERIES: [(&str, Color); 4] =
    [("alive", Color::Yellow), ("split", Color::Cyan), ("dropped", Color::Blue), ("unstable", Color::Magenta)];

fn counts(layer: &LayerSets) -> [u64; 4] {
    [layer.alive, layer.split, layer.dropped, layer.unstable]
}

pub fn draw(frame: &mut Frame, area: Rect, title: &str, layers: &[LayerSets]) {
    let panel = theme::panel(&text::clipped(title, usize::from(area.width).saturating_sub(4)));
    let inner = panel.inner(area);
    let (names, series) = if inner.width < WIDE { (17, &SERIES[..3]) } else { (22, &SERIES[..]) };
    let has_counts = |layer: &&LayerSets| counts(layer)[..series.len()].iter().any(|&count| count > 0);
    let layers = &layers.iter().filter(has_counts).cloned().collect::<Vec<_>>();
    let shown = busiest_layers(layers, usize::from(inner.height).saturating_sub(1));
    if shown.is_empty() {
        return frame.render_widget(Paragraph::new("Nothing has been split.").dim().block(panel), area);
    }
    let width = (inner.width.saturating_sub(names) / series.len() as u16).saturating_sub(1);
    let length = |count: u64| (count as f64).ln_1p();
    let longest =
        shown.iter().flat_map(|layer| counts(layer).into_iter().take(series.len())).max().unwrap_or(0).max(100);
    let row = |layer: &&LayerSets| {
        let cell = |(count, &(_, colour)): (u64, &(&str, Color))| {
            let bar = theme::bar(length(count) / length(longest), usize::from(width).saturating_sub(COUNT + 1));
            let figure = Span::from(format!("{:>COUNT$} ", abridged(count)));
            Cell::from(Line::from(vec![if count == 0 { figure.dim() } else { figure }, bar.fg(colour)]))
        };
        let name = Cell::from(text::clipped(&layer.layer, names.into()));
        Row::new([name].into_iter().chain(counts(layer).into_iter().zip(series).map(cell)))
    };
    let headings = ["layer".dim()].into_iter().chain(series.iter().map(|&(name, colour)| name.fg(colour)));
    let widths = [Length(names)].into_iter().chain(series.iter().map(|_| Length(width)));
    let hidden = layers.len() - shown.len();
    let remark =
        if hidden == 0 { "log scale".into() } else { format!("log scale, {} hidden", text::counted(hidden, "layer")) };
    let table = Table::new(shown.iter().map(row), widths).header(Row::new(headings));
    frame.render_widget(table.block(panel.title_bottom(theme::aside(&remark))), area);
}

/// At most four characters, up to a thousand trillion.
fn abridged(count: u64) -> String {
    let thousands = if count < 10_000 { 0 } else { (count.ilog10() / 3).min(4) };
    format!("{}{}", count / 1000u64.pow(thousands), ["", "k", "M", "G", "T"][thousands as usize])
}
