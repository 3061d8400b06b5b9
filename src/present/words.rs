//! Verdicts, bounds, requirements and regions in a few words each.

use super::statistics::upper_confidence_bound;
use crate::{
    analysis::{Outputs, Verdict},
    campaign::{Patch, Variant},
    graph::Shape,
    numeric::Interval,
    runner::Counts,
    store::{Draws, Record, Summary},
    text,
};

/// Every state of a job, in the order in which they are listed. One with no result has no verdict.
pub const VERDICTS: [Option<Verdict>; 5] =
    [Some(Verdict::Pass), Some(Verdict::Fail), Some(Verdict::Undecided), Some(Verdict::Error), None];

pub fn word(verdict: Option<Verdict>) -> &'static str {
    match verdict {
        Some(Verdict::Pass) => "pass",
        Some(Verdict::Fail) => "fail",
        Some(Verdict::Undecided) => "undecided",
        Some(Verdict::Error) => "error",
        None => "not run",
    }
}

/// Such as `46 pass, 2 fail`.
pub fn counts(mut counts: Counts) -> String {
    let parts =
        VERDICTS.map(|verdict| (*counts.of(verdict), word(verdict))).into_iter().filter(|&(count, _)| count > 0);
    let parts: Vec<_> = parts.map(|(count, word)| format!("{} {word}", text::count(count))).collect();
    if parts.is_empty() { "no jobs".into() } else { parts.join(", ") }
}

/// Such as `0.3 witnessed, 0.4 proved, measured allowance 2e-6`, each rounded so that it stays true.
pub fn discrepancy(summary: &Summary) -> String {
    let doubt = if summary.witness_error > 0.0 { " (its evaluation error could not be bounded)" } else { "" };
    let [proved, allowance] = [summary.proved, summary.allowance].map(text::at_most);
    format!("{} witnessed{doubt}, {proved} proved, measured allowance {allowance}", text::at_least(summary.witnessed))
}

/// All that a record's ranges say, in a line. Empty if it has none.
pub fn findings(record: &Record) -> String {
    let Some(summary) = &record.summary else { return String::new() };
    let classes = if summary.same_class == Some(false) { ", classes can differ" } else { "" };
    let holds = record.holds.map(|range| format!(", holds {}", factor_range(range))).unwrap_or_default();
    format!("{}, image alone {}{classes}{holds}", discrepancy(summary), text::at_least(summary.on_image))
}

pub fn sampled(Draws { all, broken }: Draws) -> String {
    let bound = text::at_most(100.0 * upper_confidence_bound(broken, all));
    format!(
        "{} of {} random inputs break the requirement, so at most {bound}% of the region does, at 95% confidence \
         (Clopper–Pearson). This is sampled, and no proof",
        text::count(broken),
        text::count(all)
    )
}

/// A range of factors, rounded inward so that what holds on it stays true.
pub fn factor_range(range: Interval) -> String {
    let trimmed = |end: String| end.parse().map_or(end, text::short);
    match [text::at_most(range.low), text::at_least(range.high)].map(trimmed) {
        [low, high] if low.parse::<f64>().ok() <= high.parse().ok() => format!("from {low} to {high}"),
        _ => format!("from {} to {}", range.low, range.high),
    }
}

pub fn threshold(limit: Option<f64>) -> String {
    limit.map_or("none".into(), text::short)
}

pub fn witnessed_range(range: Interval) -> String {
    format!("{} to {}", text::number(range.low), text::number(range.high))
}

/// Rounded outward, so that it stays true.
pub fn proved_range(range: Interval) -> String {
    format!("{} to {}", text::at_least(range.low), text::at_most(range.high))
}

pub fn unchecked_bound(bound: f64) -> String {
    format!("the MILP solver's bound is {}, which is no proof", text::number(bound))
}

/// What a variant must meet, such as `logits within 1.5, on every image`.
pub fn requirement(Variant { require, share, .. }: &Variant) -> String {
    let outputs = if require.outputs == Outputs::Logits { "logits" } else { "probabilities" };
    let within = require.max_discrepancy.map(|limit| format!("{outputs} within {limit}"));
    let class = require.same_class.then(|| match require.margin {
        0.0 => "the same class".into(),
        margin => format!("the same class wherever the original's top logit leads by {margin}"),
    });
    let parts: Vec<_> = within.into_iter().chain(class).collect();
    let required = if parts.is_empty() { format!("{outputs} closed to the tolerance") } else { parts.join(" and ") };
    let images = share.map_or("every image".into(), |share| format!("{}% of the images", (100.0 * share) as f32));
    format!("{required}, on {images}")
}

pub fn channel_name(channel: usize, shape: Shape) -> String {
    match shape.channels {
        3 if shape.pixels() > 1 => ["red", "green", "blue"][channel].into(),
        _ if shape.pixels() == 1 => format!("input {channel}"),
        _ => format!("channel {channel}"),
    }
}

/// What moves in a region and how far, such as `1×1, red, ±0.05`.
pub fn movement(patch: &Patch, shape: Shape) -> String {
    if !patch.is_box() {
        return patch.extent.to_string();
    }
    let channels = match patch.channels.len() {
        all if all == shape.channels => "all channels".into(),
        many @ 4.. => format!("{many} channels"),
        _ => patch.channels.iter().map(|&channel| channel_name(channel, shape)).collect::<Vec<_>>().join(" and "),
    };
    format!("{}×{}, {channels}, {}", patch.size[0], patch.size[1], patch.extent)
}
