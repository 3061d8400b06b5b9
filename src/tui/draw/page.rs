//! One job in full.

use unicode_width::UnicodeWidthStr;

use ratatui::{
    Frame,
    layout::Constraint::{Fill, Length},
    prelude::*,
    widgets::{Paragraph, Row, Table},
};

use super::{
    curve,
    picture::{self, Panel},
    scene::Scene,
    sets,
    theme::{self, right},
};
use crate::{analysis::Outcome, numeric::Interval, present::Case, text, tui::view::Side};

/// The width of the image's panel: 32 pixels and a border.
const PICTURE: u16 = 34;
/// The rows that the facts keep, and the columns of their labels.
const FACTS: u16 = 8;
const LABELS: usize = 12;
/// The height of the curve's panel.
const CURVE: u16 = 12;

impl Scene<'_> {
    pub(super) fn page(self, frame: &mut Frame, area: Rect, job: usize) {
        let (case, outcome) = (self.case(job), self.board.outcome_of(job));
        let [title, body] = Layout::vertical([Length(1), Fill(1)]).areas(area);
        let name = format!("  {}", text::printable(&case.title()));
        frame.render_widget(Line::from(vec![" ".into(), self.job_badge(job), name.bold()]), title);

        let below = Some(body.height.saturating_sub(24)).filter(|&rows| rows >= 6).unwrap_or(0);
        let [body, below] = Layout::vertical([Fill(1), Length(below)]).areas(body);
        let activity = self.board.activity(job).map(|activity| &activity.progress);
        let layers = activity.map(|progress| &progress.layers).or(outcome.map(|outcome| &outcome.layers));
        sets::draw(frame, below, "Sets", layers.map_or(&[], |layers| layers));

        let has_picture = self.plan.dataset.shape().pixels() > 1 && area.width >= 78;
        let [left, rest] = Layout::horizontal([Length(if has_picture { PICTURE } else { 0 }), Fill(1)]).areas(body);
        let Some(detail) = self.board.detail.as_ref().filter(|detail| detail.job == job) else { return };
        let (mut facts, is_witness) = (detail.facts.clone(), self.view.side == Side::Witness);
        if has_picture {
            let (title, picture) = match detail.witness.as_ref().filter(|_| is_witness) {
                Some(picture) => ("Witness".into(), Some(picture)),
                None => (format!("Image {}", case.image_name()), detail.image.as_ref()),
            };
            let panel = Panel { title, picture, mark: detail.mark, caption: case.region() };
            picture::draw(frame, left, panel, self.has_colour);
        } else {
            facts.push(("Region", case.region()));
        }
        if let Some(progress) = activity {
            let (witnessed, proved) = (text::at_least(progress.witnessed), text::at_most(progress.proved));
            facts.insert(
                0,
                ("Now", format!("{witnessed} witnessed, {proved} proved, after {}", text::duration(progress.seconds))),
            );
        }
        facts.push(("Arithmetic", case.variant().model.arithmetic.to_string()));

        if let Some((outcome, along)) =
            outcome.and_then(|outcome| Some(outcome).zip(outcome.curve.as_ref())).filter(|_| is_witness)
        {
            let [chart, result] =
                Layout::vertical([Length(CURVE.min(rest.height.saturating_sub(FACTS - 2))), Fill(1)]).areas(rest);
            curve::draw(frame, chart, &case, outcome, along);
            return self.facts(frame, result, &facts);
        }
        let rows =
            outcome.map_or(0, |outcome| outcome.original.len().min(rest.height.saturating_sub(FACTS + 3).into()));
        let [classes, result] =
            Layout::vertical([Length(if rows > 0 { rows as u16 + 3 } else { 0 }), Fill(1)]).areas(rest);
        if let Some(outcome) = outcome {
            class_table(frame, classes, &case, outcome, rows);
        }
        self.facts(frame, result, &facts);
    }

    fn facts(self, frame: &mut Frame, area: Rect, facts: &[(&'static str, String)]) {
        let panel = theme::panel("Result");
        let inner = panel.inner(area);
        // A narrow panel runs each label into its text.
        let (width, indent) = (usize::from(inner.width), if inner.width < 60 { 1 } else { LABELS });
        let mut lines = Vec::new();
        for (label, fact) in facts {
            let mut line = Line::from(format!("{label:0$}", indent - 1).fg(theme::ACCENT));
            for word in text::printable(fact).split(' ') {
                if line.width() + 1 + word.width() > width {
                    lines.push(std::mem::replace(&mut line, Line::from(" ".repeat(indent - 1))));
                }
                line.push_span(format!(" {word}"));
            }
            lines.push(line);
        }
        let first = self.view.page_scroll.within(lines.len(), inner.height.into());
        let more = if first + usize::from(inner.height) < lines.len() { "↓ more" } else { "" };
        frame.render_widget(Paragraph::new(lines.split_off(first)).block(panel.title_bottom(theme::aside(more))), area);
    }
}

fn class_table(frame: &mut Frame, area: Rect, case: &Case, outcome: &Outcome, rows: usize) {
    let (limit, all) = (case.variant().require.max_discrepancy, outcome.original.len());
    let remark = if rows < all { format!("{rows} of {}", text::count(all)) } else { String::new() };
    let panel = theme::panel("Proved original − variant").title(theme::aside(&remark));
    let classes = case.classes(outcome, rows);
    let longest = classes.iter().map(|&class| case.plan.class_name(class).width()).max().unwrap_or(0);
    let name_width = longest.min(usize::from(area.width) / 3).max(10);
    let mut widths = vec![Length(name_width as u16), Length(9), Length(9), Fill(1)];
    let has_original = area.width >= 64;
    if has_original {
        widths.insert(1, Length(9));
    }
    let track = usize::from(Layout::horizontal(&widths).spacing(1).split(panel.inner(area))[widths.len() - 1].width);
    let sizes = outcome.proved.iter().chain(&outcome.witnessed).map(|range| range.magnitude());
    let reach = 1.1 * sizes.chain(limit).filter(|size| size.is_finite()).fold(1e-300, f64::max);
    let row = |class: usize| {
        let (proved, witnessed) = (outcome.proved[class], outcome.witnessed[class]);
        let style = match limit {
            Some(limit) if witnessed.magnitude() > limit => Style::new().red().bold(),
            Some(limit) if proved.magnitude() + outcome.allowance > limit => Style::new().yellow().bold(),
            _ => Style::new(),
        };
        let mut cells = vec![text::clipped(&case.plan.class_name(class), name_width).into()];
        cells.extend(has_original.then(|| right(text::number(outcome.original[class]))));
        cells.extend([right(text::at_least(proved.low)), right(text::at_most(proved.high))]);
        cells.push(whisker([proved, witnessed], limit, reach, track).into());
        Row::new(cells).style(style)
    };
    let names = ["class", "original", "from", "to"].into_iter().filter(|&name| has_original || name != "original");
    let legend = theme::aside("■ witnessed  ─ proved  ┊ threshold");
    let table = Table::new(classes.into_iter().map(row), widths).header(theme::headings(names, 1));
    frame.render_widget(table.block(panel.title_bottom(legend)), area);
}

/// A class's ranges on a track of `width` columns from `-reach` to `reach`.
fn whisker([proved, witnessed]: [Interval; 2], limit: Option<f64>, reach: f64, width: usize) -> Line<'static> {
    let column = |value: f64| (((value / reach + 1.0) / 2.0 * width as f64) as usize).min(width.saturating_sub(1));
    let covers = |range: Interval, place: usize| (column(range.low)..=column(range.high)).contains(&place);
    let symbol = |place: usize| match limit {
        _ if covers(witnessed, place) => "■".into(),
        Some(limit) if [column(-limit), column(limit)].contains(&place) => "┊".yellow().not_bold(),
        _ if covers(proved, place) => "─".into(),
        _ if place == column(0.0) => "·".dim(),
        _ => Span::from(" "),
    };
    (0..width).map(symbol).collect()
}
