//! Linear forms for the channels of one pixel. They list only the symbols that reach it.

use std::sync::Arc;

use crate::{
    domain::skeleton::{Form, places, union},
    graph::{Filter, add_compensated},
    numeric::{
        Double, Interval,
        rounding::{gamma, inflate, sum_by, two_sum},
        vectorised,
    },
};

#[derive(Clone, Debug)]
pub struct PixelForms {
    /// Rising, and starting with 0.
    pub symbols: Vec<u32>,
    /// A row over the channels for each symbol.
    pub coefficients: Vec<f64>,
    /// In double-double arithmetic, the low word of each coefficient. Otherwise empty.
    los: Vec<f64>,
}

/// Neighbouring channels that are copied from one pixel's forms to another's.
pub struct Run<'a> {
    pub forms: &'a PixelForms,
    pub from: usize,
    pub to: usize,
    pub len: usize,
}

/// For each channel of a pixel: the ends of its form's range, and its *reach*, which is the sum of its terms' magnitudes.
pub struct Spread {
    low: Vec<f64>,
    high: Vec<f64>,
    pub reach: Vec<f64>,
    /// Bounds the error of an end, as a share of the reach.
    share: f64,
}

impl Spread {
    #[inline]
    pub fn range(&self, channel: usize) -> Interval {
        // The margin also covers its own subtraction and addition, and any low words.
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

impl PixelForms {
    pub fn zeros(symbols: Vec<u32>, channels: usize) -> Self {
        Self { coefficients: vec![0.0; symbols.len() * channels], symbols, los: Vec::new() }
    }

    pub fn channels(&self) -> usize {
        self.coefficients.len() / self.symbols.len()
    }

    fn has_low_words(&self) -> bool {
        !self.los.is_empty()
    }

    /// Gives each coefficient a low word, if it has none.
    pub fn fill_low_words(&mut self) {
        self.los.resize(self.coefficients.len(), 0.0);
    }

    /// Zeros with as many words as any of `sources`.
    fn zeros_like<'a>(symbols: Vec<u32>, channels: usize, sources: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut zeros = Self::zeros(symbols, channels);
        if sources.into_iter().any(Self::has_low_words) {
            zeros.fill_low_words();
        }
        zeros
    }

    /// Forms that are these constants.
    pub fn constant(values: Vec<f64>) -> Self {
        Self { symbols: vec![0], coefficients: values, los: Vec::new() }
    }

    /// How many numbers it holds.
    pub fn numbers(&self) -> usize {
        self.coefficients.len() + self.los.len()
    }

    /// The forms of these channels alone, without the symbols that have no part in any.
    pub fn picked(&self, channels: &[u32]) -> Self {
        let (width, room) = (self.channels(), self.symbols.len() * channels.len());
        let mut picked = Self { symbols: Vec::new(), coefficients: Vec::with_capacity(room), los: Vec::new() };
        for (index, (&symbol, row)) in self.symbols.iter().zip(self.coefficients.chunks(width)).enumerate() {
            if row.iter().any(|&coefficient| coefficient != 0.0) {
                picked.symbols.push(symbol);
                picked.coefficients.extend(channels.iter().map(|&channel| row[channel as usize]));
                if self.has_low_words() {
                    picked.los.extend(channels.iter().map(|&channel| self.los[index * width + channel as usize]));
                }
            }
        }
        picked
    }

    /// Zeros for the sums of a convolution that reads these forms.
    pub fn sums_over<'a>(sources: impl Iterator<Item = &'a Self> + Clone, channels: usize) -> Self {
        Self::zeros_like(union(sources.clone().map(|source| &source.symbols[..])), channels, sources)
    }

    /// Adds one kernel position's share of a convolution. `source` holds the forms of `channels`.
    pub fn add_product(&mut self, filter: &Filter<f32>, tap: usize, channels: &[u32], source: &Self) {
        let targets: Vec<_> = places(&source.symbols, &self.symbols).collect();
        if !source.has_low_words() {
            return filter.add_product(tap, channels, &source.coefficients, &targets, &mut self.coefficients);
        }
        filter.add_product(tap, channels, &source.los, &targets, &mut self.los);
        for (&target, values) in targets.iter().zip(source.coefficients.chunks(channels.len())) {
            let row = target as usize * filter.outputs..(target as usize + 1) * filter.outputs;
            let (his, los) = (&mut self.coefficients[row.clone()], &mut self.los[row]);
            add_compensated(filter, tap, channels, values, his, los);
            his.iter_mut().zip(los).for_each(|(hi, lo)| (*hi, *lo) = two_sum(*hi, *lo));
        }
    }

    /// The symbols that these runs bring.
    pub fn symbols_of(runs: &[Run]) -> Vec<u32> {
        union(runs.chunk_by(|a, b| std::ptr::eq(a.forms, b.forms)).map(|runs| &runs[0].forms.symbols[..]))
    }

    /// The channels that no run fills are zero.
    pub fn gathered(channels: usize, runs: &[Run]) -> Self {
        let mut out = Self::zeros_like(Self::symbols_of(runs), channels, runs.iter().map(|run| run.forms));
        for runs in runs.chunk_by(|a, b| std::ptr::eq(a.forms, b.forms)) {
            let (forms, width) = (runs[0].forms, runs[0].forms.channels());
            for (row, place) in places(&forms.symbols, &out.symbols).enumerate() {
                for &Run { from, to, len, .. } in runs {
                    let (from, to) = (row * width + from, place as usize * channels + to);
                    out.coefficients[to..][..len].copy_from_slice(&forms.coefficients[from..][..len]);
                    if forms.has_low_words() {
                        out.los[to..][..len].copy_from_slice(&forms.los[from..][..len]);
                    }
                }
            }
        }
        out
    }

    /// One channel's form in plain `f64`. `symbols` are its own, and `reach` is that of its spread.
    pub fn form(&self, symbols: &Arc<[u32]>, channel: usize, reach: f64) -> Form {
        // A low word is under one rounding of its high word.
        let error = if self.has_low_words() { inflate(gamma(2) * reach) } else { 0.0 };
        Form { symbols: symbols.clone(), coefficients: self.column(channel).collect(), error }
    }

    pub fn constants(&mut self) -> &mut [f64] {
        let channels = self.channels();
        &mut self.coefficients[..channels]
    }

    pub fn column(&self, channel: usize) -> impl Iterator<Item = f64> {
        self.coefficients[channel..].iter().step_by(self.channels()).copied()
    }

    /// One form for each channel, plus `base`.
    pub fn forms(&self, base: &[f64], ranges: &[Interval]) -> Vec<Form> {
        let symbols: Arc<[u32]> = self.symbols[..].into();
        let forms = base.iter().enumerate().map(|(channel, &base)| {
            let own = Form { symbols: symbols.clone(), coefficients: self.column(channel).collect(), error: 0.0 };
            Form::combine(&[(1.0, &own), (1.0, &Form::constant(Interval::point(base)))], ranges)
        });
        forms.collect()
    }

    pub fn from_forms(forms: &[Form]) -> Self {
        let mut pixel = Self::zeros(union(forms.iter().map(|form| &form.symbols[..])), forms.len());
        for (channel, form) in forms.iter().enumerate() {
            for (place, &coefficient) in places(&form.symbols, &pixel.symbols).zip(&form.coefficients) {
                pixel.coefficients[place as usize * forms.len() + channel] = coefficient;
            }
        }
        pixel
    }

    /// Adds each new symbol to its channel. Several channels may share one.
    pub fn add_symbols(&mut self, units: &mut [(usize, u32)]) {
        let channels = self.channels();
        units.sort_by_key(|unit| unit.1);
        self.coefficients.reserve_exact(units.len() * channels);
        for sharers in units.chunk_by(|a, b| a.1 == b.1) {
            let start = self.coefficients.len();
            self.coefficients.resize(start + channels, 0.0);
            sharers.iter().for_each(|&(channel, _)| self.coefficients[start + channel] = 1.0);
            self.symbols.push(sharers[0].1);
        }
        if self.has_low_words() {
            self.fill_low_words();
        }
    }

    pub fn scale(&mut self, factors: &[f64]) {
        match self.has_low_words() {
            true => self.scale_doubled(&factors.iter().map(|&factor| factor.into()).collect::<Vec<_>>()),
            false => scale_rows(&mut self.coefficients, factors),
        }
    }

    pub fn scale_doubled(&mut self, factors: &[Double]) {
        scale_doubled_rows(self, factors);
    }

    /// Adds to the constants, in double-double arithmetic.
    pub fn shift_doubled(&mut self, shifts: impl IntoIterator<Item = Double>) {
        for ((hi, lo), shift) in self.coefficients.iter_mut().zip(&mut self.los).zip(shifts) {
            Double { hi: *hi, lo: *lo } = Double { hi: *hi, lo: *lo } + shift;
        }
    }

    /// The sum of pixels' forms, each times a factor for each channel.
    pub fn combine(terms: &[(&Self, &[f64])], channels: usize) -> Self {
        let mut sum = Self::sums_over(terms.iter().map(|term| term.0), channels);
        for (forms, factors) in terms {
            if sum.has_low_words() {
                add_scaled_doubled(&mut sum, forms, factors)
            } else {
                add_scaled(&mut sum, forms, factors)
            }
        }
        sum
    }

    pub fn spread(&self, ranges: &[Interval]) -> Spread {
        let blank = || vec![0.0; self.channels()];
        // A term meets a product and an addition for each symbol. The margin takes the other five.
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
    fn add_scaled(sum: &mut PixelForms, forms: &PixelForms, factors: &[f64]) {
        for (place, row) in places(&forms.symbols, &sum.symbols).zip(forms.coefficients.chunks(factors.len())) {
            let sums = &mut sum.coefficients[place as usize * factors.len()..];
            sums.iter_mut().zip(row).zip(factors).for_each(|((sum, coefficient), factor)| *sum += coefficient * factor);
        }
    }
);

vectorised!(
    fn scale_doubled_rows(forms: &mut PixelForms, factors: &[Double]) {
        for (his, los) in forms.coefficients.chunks_mut(factors.len()).zip(forms.los.chunks_mut(factors.len())) {
            for ((hi, lo), &factor) in his.iter_mut().zip(los).zip(factors) {
                Double { hi: *hi, lo: *lo } = Double { hi: *hi, lo: *lo } * factor;
            }
        }
    }
);

vectorised!(
    fn add_scaled_doubled(sum: &mut PixelForms, forms: &PixelForms, factors: &[f64]) {
        assert_eq!(forms.los.len(), forms.coefficients.len());
        let rows = forms.coefficients.chunks(factors.len()).zip(forms.los.chunks(factors.len()));
        for (place, (his, los)) in places(&forms.symbols, &sum.symbols).zip(rows) {
            let start = place as usize * factors.len();
            let terms = his.iter().zip(los).zip(factors).map(|((&hi, &lo), &factor)| Double { hi, lo } * factor.into());
            for ((hi, lo), term) in sum.coefficients[start..].iter_mut().zip(&mut sum.los[start..]).zip(terms) {
                Double { hi: *hi, lo: *lo } = Double { hi: *hi, lo: *lo } + term;
            }
        }
    }
);

vectorised!(
    fn add_spread(spread: &mut Spread, forms: &PixelForms, ranges: &[Interval]) {
        for (&symbol, row) in forms.symbols.iter().zip(forms.coefficients.chunks(forms.channels())) {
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
