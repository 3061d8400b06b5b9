//! Figures of one job.

use anyhow::Result;
use plotters::{prelude::*, style::text_anchor::HPos};

use super::canvas::{
    AMBER, Axis, BLUE, Chart, INK, MUTED, Mark, NAMES, SKY, VERMILION, card, dashes, font, from_zero, middle, rows,
    shown, span,
};
use crate::{
    analysis::{LayerSets, explain::LayerGap},
    numeric::Interval,
    text,
};

pub struct ClassRange {
    pub name: String,
    /// The original's output on the image itself.
    pub original: f64,
    /// Holds the variant's output over the region.
    pub variant: Interval,
    /// Holds the difference over the region.
    pub difference: Interval,
}

/// A pale bar leads to it from `origin`, so that a narrow range is still seen to stray.
fn whisker(chart: &Chart, row: usize, origin: f64, range: Interval, colour: RGBColor) -> Result<()> {
    let (plot, style) = (chart.plotting_area(), colour.stroke_width(2));
    let ends = [range.low, range.high].map(|end| (shown(end, &chart.x_range()), middle(row)));
    let lead = [origin, range.nearest(origin)].map(|end| (shown(end, &chart.x_range()), middle(row)));
    plot.draw(&PathElement::new(lead, colour.mix(0.22).stroke_width(10)))?;
    plot.draw(&PathElement::new(ends, colour.stroke_width(4)))?;
    for (end, _) in ends.into_iter().zip([range.low, range.high]).filter(|(_, value)| value.is_finite()) {
        plot.draw(&(EmptyElement::at(end) + PathElement::new([(0, -7), (0, 7)], style)))?;
    }
    Ok(())
}

/// For each class, the outputs on the left and their difference on the right.
pub fn whiskers(title: &str, classes: &[ClassRange], allowance: f64, threshold: Option<f64>) -> Result<String> {
    let mut legend = vec![
        (Mark::Ring(INK), "original on the image"),
        (Mark::Bar(BLUE), "variant, proved"),
        (Mark::Bar(AMBER), "measured allowance"),
    ];
    legend.extend(
        threshold.iter().flat_map(|_| [(Mark::Bar(VERMILION), "past the threshold"), (Mark::Threshold, "threshold")]),
    );
    card(title, &legend, 24 * classes.len().max(2) as u32, |area| {
        let names: Vec<_> = classes.iter().map(|class| &class.name[..]).collect();
        let (left, right) = area.split_horizontally(520);
        let x = span(classes.iter().flat_map(|class| [class.original, class.variant.low, class.variant.high]));
        let outputs = rows(&left, NAMES.0, Axis::new("output", x), &names)?;
        let limits = threshold.into_iter().flat_map(|limit| [-limit, limit]);
        let x = span(
            classes
                .iter()
                .flat_map(|class| [class.difference, class.difference.widen(allowance)])
                .flat_map(|range| [range.low, range.high])
                .chain(limits.clone())
                .chain([0.0]),
        );
        let differences = rows(&right, 36, Axis::new("original − variant", x), &names)?;
        for limit in limits.map(|limit| shown(limit, &differences.x_range())) {
            differences.plotting_area().draw(&dashes([(limit, 0.0), (limit, -(classes.len() as f64))]))?;
        }
        for (row, class) in classes.iter().enumerate() {
            let allowed = class.difference.widen(allowance);
            for beyond in [[allowed.low, class.difference.low], [class.difference.high, allowed.high]] {
                let ends = beyond.map(|end| (shown(end, &differences.x_range()), middle(row)));
                differences.plotting_area().draw(&PathElement::new(ends, AMBER.stroke_width(10)))?;
            }
            let is_beyond = threshold.is_some_and(|limit| allowed.magnitude() > limit);
            let colour = if is_beyond { VERMILION } else { BLUE };
            whisker(&outputs, row, class.original, class.variant, colour)?;
            whisker(&differences, row, 0.0, class.difference, colour)?;
            let original = (shown(class.original, &outputs.x_range()), middle(row));
            outputs.plotting_area().draw(&Circle::new(original, 4, INK.stroke_width(2)))?;
        }
        Ok(())
    })
}

/// A bar from zero, with its value written after it.
fn bar(chart: &Chart, [top, bottom]: [f64; 2], length: f64, colour: RGBColor, label: String) -> Result<()> {
    let (plot, length) = (chart.plotting_area(), shown(length, &chart.x_range()));
    plot.draw(&Rectangle::new([(0.0, top), (length, bottom)], colour.filled()))?;
    let style = TextStyle { font: ("sans-serif", 13).into(), ..font(&MUTED, HPos::Left) };
    plot.draw(&(EmptyElement::at((length, 0.5 * (top + bottom))) + Text::new(label, (5, 0), style)))?;
    Ok(())
}

/// The difference at a witness, layer by layer. `clamped` names the layers whose quantizer clamps.
pub fn growth(title: &str, layers: &[LayerGap], clamped: &[&str]) -> Result<String> {
    let legend = [(Mark::Bar(BLUE), "after this layer"), (Mark::Bar(VERMILION), "its quantizer clamps values")];
    card(title, &legend[..1 + usize::from(!clamped.is_empty())], 22 * layers.len() as u32, |area| {
        let names: Vec<_> = layers.iter().map(|gap| &gap.layer[..]).collect();
        let (left, right) = area.split_horizontally(520);
        let x = from_zero(layers.iter().map(|gap| 115.0 * gap.relative));
        let relative = rows(&left, NAMES.0, Axis::new("length of the difference (% of the original's)", x), &names)?;
        let x = from_zero(layers.iter().map(|gap| 1.2 * gap.largest));
        let largest = rows(&right, 36, Axis::new("largest difference", x), &names)?;
        for (row, gap) in layers.iter().enumerate() {
            let colour = if clamped.contains(&&gap.variant_layer[..]) { VERMILION } else { BLUE };
            let edges = [middle(row) + 0.32, middle(row) - 0.32];
            bar(&relative, edges, 100.0 * gap.relative, colour, format!("{:.1}%", 100.0 * gap.relative))?;
            bar(&largest, edges, gap.largest, colour, text::number(gap.largest))?;
        }
        Ok(())
    })
}

/// Unstable neurons and sets at each layer, on a log scale.
pub fn sets(title: &str, layers: &[&LayerSets]) -> Result<String> {
    let series = [(AMBER, "unstable neurons"), (BLUE, "sets made"), (SKY, "sets dropped")];
    let legend = series.map(|(colour, label)| (Mark::Bar(colour), label));
    card(title, &legend, 38 * layers.len() as u32, |area| {
        let counts = |layer: &LayerSets| [layer.unstable, layer.split, layer.dropped];
        // One lies a decade from the axis, so that it still has a bar.
        let length = |count: u64| 1.0 + (count as f64).log10();
        let decade =
            |x: &f64| if *x >= 1.0 && x.fract() == 0.0 { text::short(10f64.powf(x - 1.0)) } else { String::new() };
        let longest = layers.iter().flat_map(|layer| counts(layer)).map(length).fold(2.0, f64::max);
        let names: Vec<_> = layers.iter().map(|layer| &layer.layer[..]).collect();
        let chart = rows(
            area,
            NAMES.0,
            Axis { name: "count, on a log scale", range: 0.0..1.15 * longest, label: &decade },
            &names,
        )?;
        for (row, layer) in layers.iter().enumerate() {
            for (place, count) in counts(layer).into_iter().enumerate().filter(|&(_, count)| count > 0) {
                let top = middle(row) + 0.42 - 0.28 * place as f64;
                bar(&chart, [top, top - 0.25], length(count), series[place].0, text::count(count))?;
            }
        }
        Ok(())
    })
}
