//! An explanation of a witness, in sentences.

use crate::{
    analysis::explain::{Explanation, LayerGap, Limits},
    campaign::Plan,
    text::{self, number},
};

/// A limit is the cause if lifting it takes away this share of the discrepancy.
const MOST: f64 = 0.5;
/// Less than this share can be the chance of rounding differently.
const SOME: f64 = 0.1;

/// Labelled sentences on where the difference comes from.
pub fn causes(plan: &Plan, explanation: &Explanation) -> Vec<(&'static str, String)> {
    let (class, discrepancy) = (explanation.class, explanation.discrepancy());
    let [original, variant] = explanation.outputs.each_ref().map(|outputs| number(outputs[class]));
    let outputs = format!("the original gives {original} and the variant {variant}");
    let named =
        if explanation.outputs[0].len() > 1 { format!("for {}, ", plan.class_name(class)) } else { String::new() };
    let mut causes = vec![("At the witness", named + &outputs), ("Growth", growth(&explanation.layers))];
    if let Some(limits) = &explanation.limits {
        causes.push(("Clamps", clamps(limits, discrepancy)));
        causes.extend(limits.unsaturated.filter(|&left| left != discrepancy).map(|left| {
            let verdict = blame(discrepancy - left, discrepancy);
            ("Saturation", format!("{verdict}: without the engine's 16-bit sums the discrepancy is {}", number(left)))
        }));
    }
    causes
}

fn blame(removed: f64, discrepancy: f64) -> &'static str {
    match removed / discrepancy {
        MOST.. => "the cause",
        SOME.. => "part of the cause",
        _ => "not the cause",
    }
}

/// `layers` start with the input, and end with the output.
fn growth(layers: &[LayerGap]) -> String {
    if layers.len() <= 2 {
        return "no hidden layer of the variant lines up with one of the original".into();
    }
    let rise = |pair: &&[LayerGap]| pair[1].relative - pair[0].relative;
    let steepest = layers.windows(2).max_by(|a, b| rise(a).total_cmp(&rise(b))).unwrap_or(layers);
    let [before, after] = [0, 1].map(|side| text::short(100.0 * steepest[side].relative));
    format!(
        "the difference grows most at layer {}, from {before}% to {after}% of the original's values",
        steepest[1].layer
    )
}

fn clamps(limits: &Limits, discrepancy: f64) -> String {
    let Some(worst) = limits.clamps.first() else { return "not the cause: no quantizer clamps a value here".into() };
    let before = limits.unsaturated.unwrap_or(discrepancy);
    format!(
        "{}: without them the discrepancy goes from {} to {}. {} clamps {} of {} values, the furthest from {} to {}",
        blame(before - limits.unclamped, discrepancy),
        number(before),
        number(limits.unclamped),
        worst.layer,
        text::count(worst.clamped),
        text::count(worst.values),
        number(worst.wanted),
        number(worst.limit),
    )
}
