//! Linear forms for the channels of one pixel. They list only the symbols that reach it.

use super::{
    Form,
    form::{places, union},
};
use crate::numeric::{
    Double, Interval,
    rounding::{gamma, sum_by},
    vectorised,
};

#[derive(Clone, Debug)]
pub(super) struct Patch {
    /// Rising, and starting with 0.
    pub symbols: Vec<u32>,
    /// A row over the channels for each symbol.
    pub coefficients: Vec<f64>,
    /// In twice the precision: what rounding each coefficient lost. Otherwise empty.
    pub rests: Vec<f64>,
}

/// For each channel of a patch: the ends of its range, and the sum of its terms' magnitudes.
pub(super) struct Spread {
    low: Vec<f64>,
    high: Vec<f64>,
    pub reach: Vec<f64>,
    share: f64,
}

impl Spread {
    #[inline]
    pub fn range(&self, channel: usize) -> Interval {
        // The margin also covers its own subtraction and addition, and any rests.
        let margin = self.share * self.reach[channel];
        Interval::new(self.low[channel] - margin, self.high[channel] + margin)
    }

    /// The range of each channel plus its base.
    pub fn around(&self, base: &[f64]) -> Vec<Interval> {
        let mut ranges = vec![Interval::ALL; base.len()];
        shift_ranges(self, base, &mut ranges);
        ranges
    }

    pub fn squared_reach(&self) -> f64 {
        sum_by(&self.reach, |reach| reach * reach)
    }
}

impl Patch {
    pub fn zeros(symbols: Vec<u32>, channels: usize) -> Self {
        Self { coefficients: vec![0.0; symbols.len() * channels], symbols, rests: Vec::new() }
    }

    pub fn channels(&self) -> usize {
        self.coefficients.len() / self.symbols.len()
    }

    pub fn is_doubled(&self) -> bool {
        !self.rests.is_empty()
    }

    /// Gives each coefficient a rest, if it has none.
    pub fn fill_rests(&mut self) {
        self.rests.resize(self.coefficients.len(), 0.0);
    }

    pub fn doubled_if(mut self, is_doubled: bool) -> Self {
        if is_doubled {
            self.fill_rests();
        }
        self
    }

    pub fn constants(&mut self) -> &mut [f64] {
        let channels = self.channels();
        &mut self.coefficients[..channels]
    }

    pub fn column(&self, channel: usize) -> impl Iterator<Item = f64> {
        self.coefficients[channel..].iter().step_by(self.channels()).copied()
    }

    /// One form for each channel, plus `base`.
    pub fn forms(&self, base: &[f64], slop: f64, ranges: &[Interval]) -> Vec<Form> {
        let symbols: std::sync::Arc<[u32]> = self.symbols[..].into();
        let forms = base.iter().enumerate().map(|(channel, &base)| {
            let own = Form { symbols: symbols.clone(), coefficients: self.column(channel).collect(), slop };
            Form::combine(&[(1.0, &own), (1.0, &Form::constant(Interval::point(base)))], ranges)
        });
        forms.collect()
    }

    pub fn from_forms(forms: &[Form]) -> Self {
        let mut patch = Self::zeros(union(forms.iter().map(|form| &form.symbols[..])), forms.len());
        for (channel, form) in forms.iter().enumerate() {
            for (place, &coefficient) in places(&form.symbols, &patch.symbols).zip(&form.coefficients) {
                patch.coefficients[place as usize * forms.len() + channel] = coefficient;
            }
        }
        patch
    }

    /// Adds each new symbol to its channel.
    pub fn add_symbols(&mut self, units: &[(usize, u32)]) {
        let (channels, start) = (self.channels(), self.coefficients.len());
        self.coefficients.resize(start + units.len() * channels, 0.0);
        if self.is_doubled() {
            self.fill_rests();
        }
        for (row, &(channel, symbol)) in self.coefficients[start..].chunks_mut(channels).zip(units) {
            row[channel] = 1.0;
            self.symbols.push(symbol);
        }
    }

    pub fn scale(&mut self, factors: &[f64]) {
        match self.is_doubled() {
            true => self.scale_doubled(&factors.iter().map(|&factor| factor.into()).collect::<Vec<_>>()),
            false => scale_rows(&mut self.coefficients, factors),
        }
    }

    pub fn scale_doubled(&mut self, factors: &[Double]) {
        scale_doubled_rows(self, factors);
    }

    /// Adds to the constants, in twice the precision.
    pub fn shift_doubled(&mut self, shifts: impl IntoIterator<Item = Double>) {
        for ((head, rest), shift) in self.coefficients.iter_mut().zip(&mut self.rests).zip(shifts) {
            Double { head: *head, rest: *rest } = Double { head: *head, rest: *rest } + shift;
        }
    }

    /// The sum of patches, each times a factor for each channel.
    pub fn combine(terms: &[(&Self, &[f64])], channels: usize) -> Self {
        let is_doubled = terms.iter().any(|(patch, _)| patch.is_doubled());
        let mut sum =
            Self::zeros(union(terms.iter().map(|(patch, _)| &patch.symbols[..])), channels).doubled_if(is_doubled);
        for (patch, factors) in terms {
            if is_doubled { add_scaled_doubled(&mut sum, patch, factors) } else { add_scaled(&mut sum, patch, factors) }
        }
        sum
    }

    pub fn spread(&self, ranges: &[Interval]) -> Spread {
        let blank = || vec![0.0; self.channels()];
        let mut spread = Spread { low: blank(), high: blank(), reach: blank(), share: gamma(self.symbols.len() + 6) };
        add_spread(&mut spread, self, ranges);
        spread
    }
}

vectorised!(
    fn shift_ranges(spread: &Spread, base: &[f64], ranges: &mut [Interval]) {
        let count = spread.reach.len();
        assert!([spread.low.len(), spread.high.len(), base.len(), ranges.len()] == [count; 4]);
        for channel in 0..count {
            ranges[channel] = Interval::point(base[channel]) + spread.range(channel);
        }
    }
);

vectorised!(
    fn scale_rows(rows: &mut [f64], factors: &[f64]) {
        for row in rows.chunks_mut(factors.len()) {
            row.iter_mut().zip(factors).for_each(|(coefficient, factor)| *coefficient *= factor);
        }
    }
);

vectorised!(
    fn add_scaled(sum: &mut Patch, patch: &Patch, factors: &[f64]) {
        for (place, row) in places(&patch.symbols, &sum.symbols).zip(patch.coefficients.chunks(factors.len())) {
            let sums = &mut sum.coefficients[place as usize * factors.len()..];
            sums.iter_mut().zip(row).zip(factors).for_each(|((sum, coefficient), factor)| *sum += coefficient * factor);
        }
    }
);

vectorised!(
    fn scale_doubled_rows(patch: &mut Patch, factors: &[Double]) {
        for (heads, rests) in patch.coefficients.chunks_mut(factors.len()).zip(patch.rests.chunks_mut(factors.len())) {
            for ((head, rest), &factor) in heads.iter_mut().zip(rests).zip(factors) {
                Double { head: *head, rest: *rest } = Double { head: *head, rest: *rest } * factor;
            }
        }
    }
);

vectorised!(
    fn add_scaled_doubled(sum: &mut Patch, patch: &Patch, factors: &[f64]) {
        assert_eq!(patch.rests.len(), patch.coefficients.len());
        let rows = patch.coefficients.chunks(factors.len()).zip(patch.rests.chunks(factors.len()));
        for (place, (heads, rests)) in places(&patch.symbols, &sum.symbols).zip(rows) {
            let start = place as usize * factors.len();
            let terms = heads
                .iter()
                .zip(rests)
                .zip(factors)
                .map(|((&head, &rest), &factor)| Double { head, rest } * factor.into());
            for ((head, rest), term) in sum.coefficients[start..].iter_mut().zip(&mut sum.rests[start..]).zip(terms) {
                Double { head: *head, rest: *rest } = Double { head: *head, rest: *rest } + term;
            }
        }
    }
);

vectorised!(
    fn add_spread(spread: &mut Spread, patch: &Patch, ranges: &[Interval]) {
        for (&symbol, row) in patch.symbols.iter().zip(patch.coefficients.chunks(patch.channels())) {
            let range = ranges[symbol as usize];
            for (((low, high), reach), &coefficient) in
                spread.low.iter_mut().zip(&mut spread.high).zip(&mut spread.reach).zip(row)
            {
                let (a, b) = (coefficient * range.low, coefficient * range.high);
                *low += if a < b { a } else { b };
                *high += if a < b { b } else { a };
                *reach += coefficient.abs() * range.magnitude();
            }
        }
    }
);
