//! What a sample of images or inputs says about all of them.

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

/// Clopper and Pearson's one-sided 95% bound on a share: the one at which so few `hits`, or fewer,
/// have a chance of 5%.
pub fn upper_confidence_bound(hits: u32, trials: u32) -> f64 {
    const RISK: f64 = 0.05;
    /// Enough to find a bound of 1e-9 to six digits.
    const HALVINGS: usize = 50;
    let (k, n) = (f64::from(hits), f64::from(trials));
    let log_choose: f64 = (0..hits).map(f64::from).map(|i| ((n - i) / (i + 1.0)).ln()).sum();
    // The binomial terms from `hits` down. Above the observed share, each is smaller than the last.
    let chance_of_so_few = |share: f64| {
        let mut term = (log_choose + k * share.ln() + (n - k) * (-share).ln_1p()).exp();
        let mut sum = term;
        for i in (1..=hits).rev().map(f64::from) {
            term *= i / (n - i + 1.0) * (1.0 - share) / share;
            sum += term;
        }
        sum
    };
    let (mut low, mut high) = (k / n, 1.0);
    for _ in 0..HALVINGS {
        let middle = f64::midpoint(low, high);
        if chance_of_so_few(middle) > RISK { low = middle } else { high = middle }
    }
    high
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

    /// The values are SciPy's `beta.ppf(0.95, hits + 1, trials - hits)`.
    #[test]
    fn the_exact_bound_is_the_beta_quantile() {
        for (hits, trials, bound) in
            [(0, 1000, 0.00299125), (3, 200, 0.0383097), (9, 10, 0.994884), (5000, 100000, 0.0511483), (7, 7, 1.0)]
        {
            assert!((upper_confidence_bound(hits, trials) / bound - 1.0).abs() < 1e-5, "{hits} of {trials}");
        }
    }

    #[test]
    fn the_median_of_an_even_count_lies_between() {
        assert_eq!([median(&[1.0]), median(&[1.0, 2.0, 4.0, 9.0])], [1.0, 3.0]);
    }
}
