//! Figures over all of a variant's jobs.

use std::ops::Range;

use anyhow::Result;
use plotters::{prelude::*, style::text_anchor::HPos};

use super::canvas::{
    AMBER, Area, Axis, BLUE, GREEN, INK, MUTED, Mark, NAMES, SKY, VERMILION, card, chart, colour, dashes, font,
    from_zero, middle, rows, shown, span,
};
use crate::{analysis::Verdict, numeric::Interval, text};

/// One variant's discrepancies.
pub struct Spread<'a> {
    pub name: &'a str,
    pub bytes: u64,
    pub compressed_bytes: u64,
    pub verdict: Verdict,
    pub threshold: Option<f64>,
    pub median: f64,
    /// For each image, in rising order, with its verdict. There is at least one.
    pub values: Vec<(f64, Option<Verdict>)>,
}

impl Spread<'_> {
    fn worst(&self) -> f64 {
        self.values[self.values.len() - 1].0
    }
}

/// From zero to the worst discrepancy, and on to the thresholds unless they would squash the data.
fn discrepancy_range(variants: &[Spread]) -> Range<f64> {
    let worst = variants.iter().map(Spread::worst).fold(0.0, f64::max);
    let near = variants.iter().filter_map(|variant| variant.threshold).filter(|&limit| limit < 10.0 * worst);
    from_zero(near.chain([worst]))
}

fn verdict_legend(variants: &[Spread]) -> Vec<(Mark, &'static str)> {
    let threshold = variants.iter().find_map(|variant| variant.threshold).map(|_| (Mark::Threshold, "threshold"));
    let verdicts = [(Mark::Bar(GREEN), "passes"), (Mark::Bar(VERMILION), "fails"), (Mark::Bar(AMBER), "undecided")];
    verdicts.into_iter().chain(threshold).collect()
}

/// Size against discrepancy: the best variants lie at the bottom left.
pub fn trade_off(variants: &[Spread]) -> Result<String> {
    let legend =
        [&[(Mark::Dot(INK), "worst job"), (Mark::Ring(INK), "median")], &verdict_legend(variants)[..]].concat();
    card("Size against discrepancy", &legend, 300, |area| {
        let (left, right) = area.split_horizontally(area.dim_in_pixel().0 / 2);
        size_panel(&left.margin(0, 0, 0, 12), "file size", variants, |variant| variant.bytes)?;
        size_panel(&right, "compressed size", variants, |variant| variant.compressed_bytes)
    })
}

fn size_panel(area: &Area, name: &str, variants: &[Spread], bytes: fn(&Spread) -> u64) -> Result<()> {
    let largest = variants.iter().map(|variant| variant.bytes).max().unwrap_or(0) as f64;
    let (unit, symbol) = if largest < 2e6 { (1e3, "kB") } else { (1e6, "MB") };
    let (x, y) = (from_zero([1.4 * largest / unit]), discrepancy_range(variants));
    let chart = chart(
        area,
        60,
        Axis::new(&format!("{name} ({symbol})"), x.clone()),
        Axis::new("witnessed discrepancy", y.clone()),
    )?;
    let plot = chart.plotting_area();
    let is_shared = variants.iter().all(|variant| variant.threshold == variants[0].threshold);
    let mut labels: Vec<(i32, i32)> = Vec::new();
    for (place, variant) in variants.iter().enumerate() {
        let (size, colour) = (bytes(variant) as f64 / unit, colour(variant.verdict));
        if let Some(limit) = variant.threshold.filter(|limit| y.contains(limit) && (place == 0 || !is_shared)) {
            let ends = if is_shared { [x.start, x.end] } else { [size - 0.03 * x.end, size + 0.03 * x.end] };
            plot.draw(&dashes(ends.map(|end| (shown(end, &x), limit))))?;
        }
        let [worst, typical] = [variant.worst(), variant.median].map(|value| (size, shown(value, &y)));
        plot.draw(&PathElement::new([worst, typical], colour.stroke_width(2)))?;
        plot.draw(&Circle::new(typical, 4, WHITE.filled()))?;
        plot.draw(&Circle::new(typical, 4, colour.stroke_width(2)))?;
        plot.draw(&Circle::new(worst, 6, colour.filled()))?;
        // A label moves up until it is clear of those already placed.
        let (left, top) = chart.backend_coord(&worst);
        let is_free = |lift: &i32| labels.iter().all(|&(x, y)| (x - left).abs() > 130 || (y - top + lift).abs() >= 14);
        let lift = (0..).step_by(7).find(is_free).unwrap_or(0);
        labels.push((left, top - lift));
        let label = Text::new(text::clipped(variant.name, NAMES.1), (9, -10 - lift), font(&INK, HPos::Left));
        plot.draw(&(EmptyElement::at(worst) + label))?;
    }
    Ok(())
}

/// A histogram for each variant, all on one axis. Each bar is stacked by its images' verdicts.
pub fn distribution(variants: &[Spread]) -> Result<String> {
    const BINS: f64 = 60.0;
    card("Discrepancy over the images", &verdict_legend(variants), 64 * variants.len() as u32, |area| {
        let x = discrepancy_range(variants);
        let names: Vec<_> = variants.iter().map(|variant| variant.name).collect();
        let chart =
            rows(area, NAMES.0, Axis::new("witnessed discrepancy in an image's worst region", x.clone()), &names)?;
        let (plot, step) = (chart.plotting_area(), x.end / BINS);
        for (row, variant) in variants.iter().enumerate() {
            // The threshold is the edge of a bin, so that no bar mixes the two sides.
            let limit = variant.threshold.filter(|limit| x.contains(limit));
            let edge = limit.unwrap_or(x.end);
            let bin = |(value, _): &(f64, _)| ((shown(*value, &x) - edge) / step).ceil();
            let bins: Vec<_> = variant.values.chunk_by(|a, b| bin(a) == bin(b)).collect();
            let tallest = bins.iter().map(|values| values.len()).max().unwrap_or(1) as f64;
            let floor = middle(row) - 0.5;
            plot.draw(&PathElement::new([(x.start, floor), (x.end, floor)], MUTED))?;
            for values in bins {
                let (place, height) = (bin(&values[0]), (0.8 * values.len() as f64 / tallest).max(0.05));
                let left = shown(edge + (place - 0.92) * step, &x);
                let right = shown(edge + (place - 0.04) * step, &x).max(left + 0.3 * step);
                let count = |verdict| values.iter().filter(|value| value.1 == Some(verdict)).count();
                let [failing, passing] = [Verdict::Fail, Verdict::Pass].map(count);
                let mut bottom = floor;
                for (images, colour) in
                    [(failing, VERMILION), (values.len() - failing - passing, AMBER), (passing, GREEN)]
                {
                    let top = bottom + height * images as f64 / values.len() as f64;
                    if images > 0 {
                        plot.draw(&Rectangle::new([(left, top), (right, bottom)], colour.filled()))?;
                    }
                    bottom = top;
                }
            }
            if let Some(limit) = limit {
                plot.draw(&dashes([(limit, floor), (limit, floor + 1.0)]))?;
            }
        }
        Ok(())
    })
}

/// A one-output variant on one image.
pub struct BandPoint {
    pub original: f64,
    /// Holds the variant's output over the region.
    pub range: Interval,
    pub samples: Vec<f64>,
}

/// The guaranteed band across images, with sampled outputs as dots.
pub fn band(title: &str, points: &[BandPoint]) -> Result<String> {
    let legend = [
        (Mark::Bar(SKY), "variant's guaranteed range"),
        (Mark::Dot(BLUE), "variant on sampled inputs"),
        (Mark::Bar(VERMILION), "original on the image"),
    ];
    card(title, &legend, 300, |area| {
        let y = span(points.iter().flat_map(|point| [point.original, point.range.low, point.range.high]));
        let whole = |place: &f64| if place.fract() == 0.0 { text::short(*place) } else { String::new() };
        let x = Axis {
            name: "images, in order of the original's output",
            range: 0.5..points.len() as f64 + 0.5,
            label: &whole,
        };
        let chart = chart(area, 70, x, Axis::new("output", y.clone()))?;
        let plot = chart.plotting_area();
        for (place, point) in (1..).map(f64::from).zip(points) {
            let across = |low, high| [(place - 0.5, shown(high, &y)), (place + 0.5, shown(low, &y))];
            plot.draw(&Rectangle::new(across(point.range.low, point.range.high), SKY.mix(0.55).filled()))?;
            plot.draw(&PathElement::new(across(point.original, point.original), VERMILION.stroke_width(2)))?;
            for (index, &sample) in point.samples.iter().enumerate() {
                let aside = 0.7 * ((index as f64 + 0.5) / point.samples.len() as f64 - 0.5);
                plot.draw(&Circle::new((place + aside, shown(sample, &y)), 1.5, BLUE.filled()))?;
            }
        }
        Ok(())
    })
}
