//! Which of a model's classes to show, where there is no room for all.

use crate::analysis::{Agreement, Outcome};

/// Up to `count` classes. If all fit, they come in their own order. Otherwise they are the likeliest
/// first, and are chosen by turns from those that differ most and those that the models give.
pub fn classes_that_matter(outcome: &Outcome, label: Option<usize>, count: usize) -> Vec<usize> {
    let all = outcome.original.len();
    if all <= count {
        return (0..all).collect();
    }
    let falling = |weight: &dyn Fn(usize) -> f64| {
        let mut classes: Vec<_> = (0..all).collect();
        classes.sort_by(|&a, &b| weight(b).total_cmp(&weight(a)));
        classes
    };
    let [likeliest, variant] = [&outcome.original, &outcome.variant].map(|outputs| falling(&|class| outputs[class]));
    let [widest, least_proved] =
        [&outcome.witnessed, &outcome.proved].map(|ranges| falling(&|class| ranges[class].magnitude()));
    let disputed = match outcome.agreement {
        Agreement::Refuted { original, variant, .. } => vec![original, variant],
        _ => Vec::new(),
    };
    let first = disputed.into_iter().chain([widest[0], likeliest[0], variant[0], least_proved[0]]).chain(label);
    let by_turns = likeliest.iter().zip(&widest).flat_map(|(&likely, &wide)| [likely, wide]);
    let mut chosen = Vec::new();
    for class in first.filter(|&class| class < all).chain(by_turns) {
        if chosen.len() < count && !chosen.contains(&class) {
            chosen.push(class);
        }
    }
    likeliest.into_iter().filter(|class| chosen.contains(class)).collect()
}
