//! What the figures share: colours, the card, axes and rows.

use std::ops::Range;

use anyhow::Result;
use plotters::{
    coord::{Shift, types::RangedCoordf64},
    prelude::*,
    style::text_anchor::{HPos, Pos, VPos},
};

use crate::{analysis::Verdict, text};

const WIDTH: u32 = 840;
const MARGIN: u32 = 12;
/// The room above a chart for the title and the legend.
const HEADER: u32 = 62;
/// The room below a chart for its ticks and the name of its axis.
const FOOTER: u32 = 46;
/// The room for the names of rows, and how many columns of text fit there.
pub const NAMES: (u32, usize) = (180, 22);

// Okabe and Ito's colours, which most colour-blind readers can tell apart.
pub const BLUE: RGBColor = RGBColor(0, 114, 178);
pub const SKY: RGBColor = RGBColor(86, 180, 233);
pub const GREEN: RGBColor = RGBColor(0, 158, 115);
pub const AMBER: RGBColor = RGBColor(230, 159, 0);
pub const VERMILION: RGBColor = RGBColor(213, 94, 0);
pub const ROSE: RGBColor = RGBColor(204, 121, 167);
pub const INK: RGBColor = RGBColor(31, 35, 40);
pub const MUTED: RGBColor = RGBColor(101, 109, 118);
pub const GRID: RGBColor = RGBColor(230, 233, 237);

pub type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
pub type Chart<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;

/// How a series looks in the legend.
#[derive(Clone, Copy)]
pub enum Mark {
    Bar(RGBColor),
    Dot(RGBColor),
    Ring(RGBColor),
    Threshold,
}

pub fn colour(verdict: Verdict) -> RGBColor {
    match verdict {
        Verdict::Pass => GREEN,
        Verdict::Fail => VERMILION,
        Verdict::Undecided => AMBER,
        Verdict::Error => MUTED,
    }
}

pub fn font(colour: &'static RGBColor, align: HPos) -> TextStyle<'static> {
    TextStyle::from(("sans-serif", 15)).color(colour).pos(Pos::new(align, VPos::Center))
}

/// Draws on an opaque card, so that the figure reads the same on a light page and a dark one.
pub fn card(
    title: &str,
    legend: &[(Mark, &str)],
    height: u32,
    draw: impl FnOnce(&Area) -> Result<()>,
) -> Result<String> {
    let mut svg = String::new();
    {
        let root = SVGBackend::with_string(&mut svg, (WIDTH, HEADER + height + FOOTER + MARGIN)).into_drawing_area();
        root.fill(&WHITE)?;
        let bold = ("sans-serif", 18, FontStyle::Bold).into_font().color(&INK);
        root.draw(&Text::new(text::clipped(title, 90), (16, 14), bold))?;
        let (mut x, y) = (16, 44);
        for &(mark, label) in legend {
            match mark {
                Mark::Bar(colour) => root.draw(&Rectangle::new([(x, y - 5), (x + 12, y + 5)], colour.filled()))?,
                Mark::Dot(colour) => root.draw(&Circle::new((x + 6, y), 4, colour.filled()))?,
                Mark::Ring(colour) => root.draw(&Circle::new((x + 6, y), 4, colour.stroke_width(2)))?,
                Mark::Threshold => root.draw(&dashes([(x + 6, y - 7), (x + 6, y + 7)]))?,
            }
            root.draw(&Text::new(label, (x + 18, y), font(&MUTED, HPos::Left)))?;
            x += 38 + label.len() as i32 * 13 / 2;
        }
        draw(&root.margin(HEADER, MARGIN, MARGIN, 2 * MARGIN))?;
        root.present()?;
    }
    Ok(svg)
}

pub fn dashes<P: Clone>(ends: [P; 2]) -> plotters::element::DashedPathElement<std::array::IntoIter<P, 2>, i32> {
    plotters::element::DashedPathElement::new(ends, 5, 3, INK.stroke_width(1))
}

/// A range that holds the finite values with a margin, and is never empty.
pub fn span(values: impl IntoIterator<Item = f64>) -> Range<f64> {
    let finite = values.into_iter().filter(|value| value.abs() < 1e300);
    let (low, high) =
        finite.map(|value| (value, value)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or_default();
    let margin = if high - low > 1e-200 { 0.06 * (high - low) } else { 1.0 }.max(1e-3 * high.abs());
    low - margin..high + margin
}

pub fn from_zero(values: impl IntoIterator<Item = f64>) -> Range<f64> {
    0.0..span(values.into_iter().chain([0.0])).end
}

pub struct Axis<'a> {
    pub name: &'a str,
    pub range: Range<f64>,
    pub label: &'a dyn Fn(&f64) -> String,
}

impl<'a> Axis<'a> {
    pub fn new(name: &'a str, range: Range<f64>) -> Self {
        Self { name, range, label: &|value| text::short(*value) }
    }

    /// Ticks are placed by adding up steps, which can just miss zero.
    fn tick(&self, value: f64) -> String {
        (self.label)(if value.abs() < 1e-9 * (self.range.end - self.range.start) { &0.0 } else { &value })
    }
}

/// A chart with `left` pixels for its vertical axis, which is left bare if it has no name.
pub fn chart<'a, 'b>(area: &'a Area<'b>, left: u32, x: Axis, y: Axis) -> Result<Chart<'a, 'b>> {
    let (x_label, y_label) = (|value: &f64| x.tick(*value), |value: &f64| y.tick(*value));
    let ticks = (area.dim_in_pixel().0 - left) as usize / 50;
    let mut chart = ChartBuilder::on(area)
        .x_label_area_size(FOOTER)
        .y_label_area_size(left)
        .build_cartesian_2d(x.range.clone(), y.range.clone())?;
    let label_style = ("sans-serif", 15).into_font().color(&MUTED);
    let mut mesh = chart.configure_mesh();
    mesh.max_light_lines(0).light_line_style(TRANSPARENT).bold_line_style(GRID).axis_style(MUTED);
    mesh.label_style(label_style).x_labels(ticks.min(9)).y_labels(7).x_desc(x.name).y_desc(y.name);
    mesh.x_label_formatter(&x_label).y_label_formatter(&y_label);
    if y.name.is_empty() {
        mesh.disable_y_mesh().disable_y_axis();
    }
    mesh.draw()?;
    Ok(chart)
}

/// A chart with a row for each name, from the top. Row `i` lies between `-i - 1` and `-i`.
pub fn rows<'a, 'b>(area: &'a Area<'b>, left: u32, x: Axis, names: &[&str]) -> Result<Chart<'a, 'b>> {
    let start = x.range.start;
    let chart = chart(area, left, x, Axis::new("", -(names.len().max(1) as f64)..0.0))?;
    for (row, name) in names.iter().enumerate().filter(|_| left >= NAMES.0) {
        let label = Text::new(text::clipped(name, NAMES.1), (-10, 0), font(&INK, HPos::Right));
        chart.plotting_area().draw(&(EmptyElement::at((start, middle(row))) + label))?;
    }
    Ok(chart)
}

pub fn middle(row: usize) -> f64 {
    -(row as f64) - 0.5
}

/// The nearest value that the range shows, so that an end with no bound runs to the edge.
pub fn shown(value: f64, range: &Range<f64>) -> f64 {
    value.max(range.start).min(range.end)
}
