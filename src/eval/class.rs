//! Which class some outputs give.

/// The index of the largest value. A tie goes to the lower index.
pub fn top_class(values: impl IntoIterator<Item = f64>) -> usize {
    let keep_larger = |best: (usize, f64), next: (usize, f64)| if next.1 > best.1 { next } else { best };
    values.into_iter().enumerate().fold((0, f64::NEG_INFINITY), keep_larger).0
}
