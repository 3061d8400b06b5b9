//! Widens the quantizers that clamp values which the original takes.

use crate::{graph::Quantizer, numeric::Interval};

/// Heuristic: an audit looks for the worst image, so a rare clamp counts for this many times its squared error.
const CLAMP_WEIGHT: f64 = 4.0;
/// Heuristic: a scale changes only if that leaves at most this share of the error.
const WORTH_A_CHANGE: f64 = 0.8;
/// The ratios that are tried are the first powers of this: up to 10.
const RATIO_STEP: f64 = 1.05;
const RATIOS_TRIED: i32 = 48;
/// Heuristic: other images take the logits beyond those seen, by up to this share of their range at each end.
const LOGITS_MARGIN: f64 = 0.05;
/// Heuristic: a scale gets finer only where it still leaves this share at each end, beyond so many logits.
const AMPLE_MARGIN: f64 = 0.2;
const AMPLE_LOGITS: usize = 1000;

/// A quantizer's new scale and zero point.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Widening {
    pub old: Quantizer,
    pub scale: f32,
    pub zero: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ZeroPoint {
    Stays,
    MayMove,
}

/// The scale at which rounding and clamping `wanted` do the least harm together. The zero point stays,
/// since a ReLU may rest on it and higher codes saturate sooner. So does an end that stands in for `clip`.
pub fn widen_hidden(old: Quantizer, wanted: &[f32], clip: Interval) -> Option<Widening> {
    let [low, high] = [old.low, old.high].map(|code| f64::from(old.value(code)));
    let wanted = wanted.iter().map(|&value| clip.nearest(value.into()));
    let rounded = wanted.clone().filter(|&value| value != 0.0).count() as f64;
    // No scale moves an end that is zero.
    let beyond: Vec<_> = wanted.filter(|&value| value < low && low < 0.0 || value > high && high > 0.0).collect();
    let error = |ratio: f64| {
        let clamped = beyond.iter().map(|value| (value - value.clamp(ratio * low, ratio * high)).powi(2));
        rounded * (ratio * f64::from(old.scale)).powi(2) / 12.0 + CLAMP_WEIGHT * clamped.sum::<f64>()
    };
    let ratios = (1..=RATIOS_TRIED).map(|power| RATIO_STEP.powi(power)).filter(|ratio| ratio * high <= clip.high);
    let best = ratios.map(|ratio| (ratio, error(ratio))).min_by(|a, b| a.1.total_cmp(&b.1));
    let (ratio, _) = best.filter(|best| best.1 < WORTH_A_CHANGE * error(1.0))?;
    Some(Widening { old, scale: (ratio * f64::from(old.scale)) as f32, zero: old.zero })
}

/// A range in which no logit is clamped, since a clamp there is all discrepancy. No layer reads these
/// codes, so it may also take those that were left unused against saturation.
pub fn widen_logits(old: Quantizer, wanted: &[f32], clip: Interval, zero_point: ZeroPoint) -> Option<Widening> {
    let seen = wanted.iter().fold(Interval::point(0.0), |seen, &value| seen.hull(Interval::point(value.into())));
    let (scale, [below, above]) = (f64::from(old.scale), [old.zero - old.low, old.high - old.zero].map(f64::from));
    let fits = |range: Interval| -range.low <= (below + 0.5) * scale && range.high <= (above + 0.5) * scale;
    if fits(seen.meet(clip)) || !seen.width().is_finite() {
        return None;
    }
    let range = seen.widen(LOGITS_MARGIN * seen.width()).meet(clip);
    if zero_point == ZeroPoint::Stays || clip != Interval::ALL {
        let sides = [(-range.low, below), (range.high, above)].into_iter().filter(|&(_, steps)| steps > 0.0);
        let needed = sides.map(|(reach, steps)| reach / steps).fold(0.0, f64::max);
        return (needed > scale).then_some(Widening { old, scale: needed as f32, zero: old.zero });
    }
    let ample = seen.widen(AMPLE_MARGIN * seen.width()).width() / (below + above);
    let scale =
        if wanted.len() >= AMPLE_LOGITS { scale.min(ample) } else { scale }.max(range.width() / (below + above));
    let zero = (f64::from(old.low + old.high) / 2.0 - range.middle() / scale).round() as i32;
    Some(Widening { old, scale: scale as f32, zero: zero.clamp(old.low, old.high) })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::Rounding;

    const RELU: Interval = Interval { low: 0.0, high: f64::INFINITY };

    fn byte(scale: f32, zero: i32) -> Quantizer {
        Quantizer { scale, zero, low: 0, high: 255, rounding: Rounding::Divide }
    }

    fn spread(low: f32, high: f32) -> Vec<f32> {
        (0..=1000).map(|step| low + (high - low) * step as f32 / 1000.0).collect()
    }

    #[test]
    fn a_hidden_range_grows_to_what_the_activation_leaves() {
        let old = byte(4.0 / 255.0, 0);
        assert_eq!(widen_hidden(old, &spread(-50.0, 4.0), RELU), None);
        let top = |clip| 255.0 * widen_hidden(old, &spread(-50.0, 9.0), clip).unwrap().scale;
        assert!((8.8..9.5).contains(&top(RELU)), "{}", top(RELU));
        assert!((5.7..=6.0).contains(&top(Interval::new(0.0, 6.0))), "the clamp may be all that is left of a ReLU6");
    }

    #[test]
    fn logits_take_unused_codes_before_a_coarser_scale() {
        let (old, wanted) = (byte(0.1, 50), spread(-8.0, 6.0));
        assert_eq!(widen_logits(old, &spread(-5.0, 6.0), Interval::ALL, ZeroPoint::MayMove), None);
        for (zero_point, scale) in [(ZeroPoint::MayMove, 1.4 * 14.0 / 255.0), (ZeroPoint::Stays, 8.7 / 50.0)] {
            let widening = widen_logits(old, &wanted, Interval::ALL, zero_point).unwrap();
            let new = byte(widening.scale, widening.zero);
            assert!((new.scale - scale).abs() < 1e-6 && new.value(0) < -8.0 && new.value(255) > 6.0, "{new:?}");
        }
    }
}
