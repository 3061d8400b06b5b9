//! Linear functions of a skeleton's symbols.

use std::sync::Arc;

use crate::numeric::{
    Interval,
    rounding::{add_up, gamma, inflate},
};

/// A value that lies within `error` of `Σ coefficient · symbol`. Symbol 0 is the constant 1.
#[derive(Clone, Debug)]
pub struct Form {
    /// Rising, and starting with 0.
    pub symbols: Arc<[u32]>,
    pub coefficients: Vec<f64>,
    pub error: f64,
}

impl Form {
    pub fn constant(value: Interval) -> Self {
        Self { symbols: [0].into(), coefficients: vec![value.middle()], error: value.radius() }
    }

    pub fn symbol(symbol: u32) -> Self {
        Self { symbols: [0, symbol].into(), coefficients: vec![0.0, 1.0], error: 0.0 }
    }

    pub fn terms(&self) -> impl Iterator<Item = (usize, f64)> {
        self.symbols.iter().map(|&symbol| symbol as usize).zip(self.coefficients.iter().copied())
    }

    /// The weighted sum. `ranges` holds each symbol's.
    pub fn combine(terms: &[(f64, &Self)], ranges: &[Interval]) -> Self {
        let symbols = union(terms.iter().map(|(_, form)| &form.symbols[..]));
        let (mut coefficients, mut error) = (vec![0.0; symbols.len()], 0.0);
        for &(weight, form) in terms {
            for (place, coefficient) in places(&form.symbols, &symbols).zip(&form.coefficients) {
                coefficients[place as usize] += weight * coefficient;
            }
            // Each coefficient meets one product, and one addition for each term.
            error += weight.abs() * (form.error + gamma(terms.len() + 1) * form.size(ranges));
        }
        Self { symbols: symbols.into(), coefficients, error: inflate(error) }
    }

    /// `Σ |coefficient · symbol|` at its largest.
    pub fn size(&self, ranges: &[Interval]) -> f64 {
        self.terms().map(|(symbol, coefficient)| coefficient.abs() * ranges[symbol].magnitude()).sum()
    }

    /// Holds the value, if each symbol can be anywhere in its range.
    pub fn range(&self, ranges: &[Interval]) -> Interval {
        let (mut low, mut high, mut size) = (0.0, 0.0, 0.0);
        for (symbol, coefficient) in self.terms() {
            let (a, b) = (coefficient * ranges[symbol].low, coefficient * ranges[symbol].high);
            let (least, most) = if a < b { (a, b) } else { (b, a) };
            (low, high, size) = (low + least, high + most, size + most.max(-least));
        }
        // Each term meets one product, and one addition for each symbol.
        Interval::new(low, high).widen(inflate(self.error + gamma(self.symbols.len() + 1) * size))
    }
}

/// An upper bound that is linear in the inputs.
#[derive(Clone, Debug, Default)]
pub struct Plane {
    /// Its largest value on the box that it was made for.
    pub top: f64,
    pub slopes: Vec<f64>,
}

impl Plane {
    /// Its largest value on `part` of its box, `whole`.
    pub fn top_on(&self, whole: &[Interval], part: &[Interval]) -> f64 {
        let trimmed = whole.iter().zip(part).map(|(whole, part)| (part.low - whole.low, whole.high - part.high));
        let fall: f64 =
            self.slopes.iter().zip(trimmed).map(|(&slope, (below, above))| (slope * above).max(-slope * below)).sum();
        // A term of `fall` meets a subtraction, a product and the additions, and this product two more.
        add_up(self.top, -fall * (1.0 - gamma(self.slopes.len() + 4)))
    }
}

/// The union of rising lists, with 0 in it.
pub fn union<'a>(lists: impl IntoIterator<Item = &'a [u32]>) -> Vec<u32> {
    let (mut all, mut merged) = (vec![0], Vec::new());
    for list in lists {
        if list == all {
            continue;
        }
        merged.clear();
        let (mut i, mut j) = (0, 0);
        while i < all.len() && j < list.len() {
            let least = all[i].min(list[j]);
            merged.push(least);
            (i, j) = (i + usize::from(all[i] == least), j + usize::from(list[j] == least));
        }
        merged.extend(all[i..].iter().chain(&list[j..]));
        std::mem::swap(&mut all, &mut merged);
    }
    all
}

/// Where each of `part` stands in `all`. Both rise, and `all` holds `part`.
pub fn places(part: &[u32], all: &[u32]) -> impl Iterator<Item = u32> {
    let mut place = 0;
    part.iter().map(move |&symbol| {
        while all[place] != symbol {
            place += 1;
        }
        place as u32
    })
}
