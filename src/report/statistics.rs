//! What a sample of images says about all of them.

use crate::numeric::Interval;

/// The median of values in rising order, of which there is at least one.
pub fn median(sorted: &[f64]) -> f64 {
    f64::midpoint(sorted[(sorted.len() - 1) / 2], sorted[sorted.len() / 2])
}

/// Wilson's 95% confidence interval for a share, from at least one trial.
pub fn confidence_interval(successes: usize, trials: usize) -> Interval {
    const Z: f64 = 1.959964;
    let lower = |successes: usize| {
        let (k, n) = (successes as f64, trials as f64);
        let spread = Z * (k * (n - k) / n + Z * Z / 4.0).sqrt();
        if successes == 0 { 0.0 } else { (k + Z * Z / 2.0 - spread) / (n + Z * Z) }
    };
    Interval::new(lower(successes), 1.0 - lower(trials - successes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_has_its_textbook_values() {
        for (successes, trials, low, high) in [(81, 263, 0.2553, 0.3662), (0, 20, 0.0, 0.1611), (29, 29, 0.8830, 1.0)] {
            let interval = confidence_interval(successes, trials);
            assert!((interval.low - low).abs() < 1e-4 && (interval.high - high).abs() < 1e-4, "{interval:?}");
        }
    }

    #[test]
    fn the_median_of_an_even_count_lies_between() {
        assert_eq!([median(&[1.0]), median(&[1.0, 2.0, 4.0, 9.0])], [1.0, 3.0]);
    }
}
