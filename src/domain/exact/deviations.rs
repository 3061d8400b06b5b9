//! How the neurons of one pixel deviate from their bases.

use crate::domain::skeleton::{places, union};

/// A row for each cause, such as a kink, over the channels that deviate at all.
#[derive(Clone, Debug, Default)]
pub struct Deviations {
    /// Rising, and counted from 1.
    pub causes: Vec<u32>,
    /// Rising.
    pub channels: Vec<u32>,
    pub values: Vec<f64>,
}

/// One for each pixel.
pub type LayerDeviations = Vec<Deviations>;

/// Columns of some deviations, each on its way to a channel of a sum.
pub struct Term<'a> {
    pub source: &'a Deviations,
    /// The column, the channel and the factor.
    pub entries: Vec<(usize, u32, f64)>,
}

impl Deviations {
    /// Zeros over these channels, with a row for each cause in any of the lists.
    pub fn zeros<'a>(causes: impl IntoIterator<Item = &'a [u32]>, channels: Vec<u32>) -> Self {
        if channels.is_empty() {
            return Self::default();
        }
        let mut causes = union(causes);
        causes.remove(0);
        Self { values: vec![0.0; causes.len() * channels.len()], causes, channels }
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    pub fn rows(&self) -> std::slice::ChunksExact<'_, f64> {
        self.values.chunks_exact(self.channels.len().max(1))
    }

    pub fn rows_mut(&mut self) -> std::slice::ChunksExactMut<'_, f64> {
        self.values.chunks_exact_mut(self.channels.len().max(1))
    }

    pub fn column_of(&self, channel: usize) -> Option<usize> {
        self.channels.binary_search(&(channel as u32)).ok()
    }

    /// Each channel times its factor, in its own place. A factor of 0 leaves it out.
    pub fn times(&self, factor: impl Fn(usize) -> f64) -> Term<'_> {
        let entries =
            self.channels.iter().enumerate().map(|(column, &channel)| (column, channel, factor(channel as usize)));
        Term { source: self, entries: entries.filter(|entry| entry.2 != 0.0).collect() }
    }

    /// A term meets one product, and one addition for each of the others.
    pub fn sum(terms: &[Term]) -> Self {
        let terms = || terms.iter().filter(|term| !term.entries.is_empty() && !term.source.is_empty());
        let mut channels: Vec<_> = terms().flat_map(|term| &term.entries).map(|entry| entry.1).collect();
        channels.sort_unstable();
        channels.dedup();
        let mut sum = Self::zeros(terms().map(|term| &term.source.causes[..]), channels);
        for Term { source, entries } in terms() {
            let place = |channel: u32| sum.column_of(channel as usize).expect("the sum has each channel");
            let entries: Vec<_> =
                entries.iter().map(|&(column, channel, factor)| (column, place(channel), factor)).collect();
            for (place, row) in places(&source.causes, &sum.causes).zip(source.rows()) {
                let sums = &mut sum.values[place as usize * sum.channels.len()..];
                entries.iter().for_each(|&(from, to, factor)| sums[to] += factor * row[from]);
            }
        }
        sum
    }

    /// Without the rows that are all zero.
    pub fn pruned(mut self) -> Self {
        let (width, mut kept) = (self.channels.len(), 0);
        for row in 0..self.causes.len() {
            if self.values[row * width..][..width].iter().any(|&value| value != 0.0) {
                if kept < row {
                    self.values.copy_within(row * width..(row + 1) * width, kept * width);
                    self.causes[kept] = self.causes[row];
                }
                kept += 1;
            }
        }
        self.causes.truncate(kept);
        self.values.truncate(kept * width);
        if kept == 0 { Self::default() } else { self }
    }
}
