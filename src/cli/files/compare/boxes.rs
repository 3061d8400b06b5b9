//! Audits a union of boxes as one job.

use std::time::Instant;

use anyhow::Result;

use crate::{
    analysis::{Agreement, Axis, Outcome, Region, Settings, Stop, Stopped, Subject, Unwatched, Verdict, Witness},
    import::Model,
    numeric::Interval,
};

/// The outcome on one box, with the centre of that box.
struct Part {
    centre: Vec<f32>,
    outcome: Outcome,
}

/// The job's image is the centre of the box that holds the witness. Each box gets an equal share of
/// the time that is left, and those that ran out of it get what the others leave.
pub(super) fn audit(boxes: &[Vec<Interval>], models: &[Model; 2], settings: &Settings) -> Result<Outcome> {
    let started = Instant::now();
    let audit_box = |ranges: &[Interval], waiting: usize, has_failed: bool| {
        let (centre, region) = centre_and_region(ranges, &models[0].input_order);
        let is_decided = has_failed && settings.stop == Stop::Verdict;
        let left = if is_decided { Default::default() } else { settings.time.saturating_sub(started.elapsed()) };
        let settings = Settings { time: left / waiting as u32, ..*settings };
        let outcome =
            Subject::new(&models[0].graph, &centre).audit(&models[1].graph, &region, &settings, None, &Unwatched)?;
        anyhow::Ok(Part { centre, outcome })
    };
    let has_failed = |parts: &[Part]| parts.iter().any(|part| part.outcome.verdict(&settings.require) == Verdict::Fail);
    let mut parts = Vec::new();
    for (index, ranges) in boxes.iter().enumerate() {
        parts.push(audit_box(ranges, boxes.len() - index, has_failed(&parts))?);
    }
    let cut_off: Vec<usize> = (0..boxes.len()).filter(|&index| parts[index].outcome.stopped == Stopped::Time).collect();
    for (turn, &index) in cut_off.iter().enumerate() {
        let waiting = cut_off.len() - turn;
        let share = settings.time.saturating_sub(started.elapsed()).as_secs_f64() / waiting as f64;
        if share > parts[index].outcome.seconds {
            let mut again = audit_box(&boxes[index], waiting, has_failed(&parts))?;
            again.outcome.absorb(&parts[index].outcome);
            parts[index] = again;
        }
    }
    Ok(Outcome { seconds: started.elapsed().as_secs_f64(), ..join(parts, settings) })
}

/// `order` takes the file's inputs to channel, row, column order. An input that is fixed at an
/// `f32` needs no axis.
fn centre_and_region(ranges: &[Interval], order: &[usize]) -> (Vec<f32>, Region) {
    let (mut centre, mut axes) = (vec![0.0; ranges.len()], Vec::new());
    for (&range, &index) in ranges.iter().zip(order) {
        centre[index] = range.middle() as f32;
        if range != Interval::point(centre[index].into()) {
            axes.push(Axis::within(index, range));
        }
    }
    axes.sort_by_key(Axis::index);
    (centre, Region::of(axes))
}

fn join(mut parts: Vec<Part>, settings: &Settings) -> Outcome {
    parts.sort_by(|a, b| b.outcome.witnessed_discrepancy.total_cmp(&a.outcome.witnessed_discrepancy));
    let Part { centre: image, outcome: mut whole } = parts.remove(0);
    for Part { centre, outcome } in &parts {
        for class in 0..whole.proved.len() {
            whole.proved[class] = whole.proved[class].hull(outcome.proved[class]);
            whole.witnessed[class] = whole.witnessed[class].hull(outcome.witnessed[class]);
            whole.variant_range[class] = whole.variant_range[class].hull(outcome.variant_range[class]);
        }
        whole.agreement = match (whole.agreement, &outcome.agreement) {
            (refuted @ Agreement::Refuted { .. }, _) => refuted,
            (_, &Agreement::Refuted { ref witness, original, variant }) => {
                Agreement::Refuted { witness: as_change_of(&image, &witness.input(centre)), original, variant }
            }
            (Agreement::Proved, Agreement::Proved) => Agreement::Proved,
            _ => Agreement::Unknown,
        };
        if whole.stopped == Stopped::Tolerance {
            whole.stopped = outcome.stopped;
        }
        whole.allowance = whole.allowance.max(outcome.allowance);
        whole.obstacle = whole.obstacle.or(outcome.obstacle);
        whole.unchecked_bound = whole.unchecked_bound.zip(outcome.unchecked_bound).map(|(a, b)| a.max(b));
        whole.sets += outcome.sets;
        // Draws from one box are not uniform over the union.
        whole.sampled = None;
    }
    // A box that stayed open does no harm where the others reach further than its bounds.
    if !parts.is_empty() && whole.gap() <= settings.tolerance {
        whole.stopped = Stopped::Tolerance;
    }
    whole
}

fn as_change_of(image: &[f32], input: &[f32]) -> Witness {
    let indices: Vec<usize> = (0..image.len()).filter(|&index| input[index] != image[index]).collect();
    Witness { values: indices.iter().map(|&index| input[index]).collect(), indices, ..Witness::default() }
}
