//! What a convolution of forms reads, and what it writes.

use crate::{
    domain::{forward::pixel::PixelForms, skeleton::places},
    graph::Filter,
    numeric::{Columns, Interval, Product},
};

/// One input pixel, without its channels and symbols that are all zero.
pub struct Packed {
    pub channels: Vec<u32>,
    pub forms: PixelForms,
    pub squared_reach: f64,
}

impl Packed {
    pub fn new(forms: &PixelForms, ranges: &[Interval]) -> Self {
        let spread = forms.spread(ranges);
        let channels: Vec<_> =
            (0..forms.channels() as u32).filter(|&channel| spread.reach[channel as usize] != 0.0).collect();
        Self { forms: forms.picked(&channels), channels, squared_reach: spread.squared_reach() }
    }
}

/// One output pixel.
pub struct Target<'a> {
    /// For each kernel position: the input pixel there, if it has forms.
    pub sources: Vec<Option<(usize, &'a Packed)>>,
    pub forms: PixelForms,
}

impl Target<'_> {
    /// With `live` channels, only those are computed, side by side at the start of each row.
    pub fn add_tap(&mut self, filter: &Filter<f32>, tap: usize, live: Option<&Columns>) {
        let Some((_, Packed { channels, forms, .. })) = self.sources[tap] else { return };
        let Some(live) = live else { return self.forms.add_product(filter, tap, channels, forms) };
        let targets: Vec<_> = places(&forms.symbols, &self.forms.symbols).collect();
        let (right, width) = (filter.rows(tap, channels), filter.outputs);
        Product { left: &forms.coefficients, left_steps: (channels.len(), 1), right, targets: &targets, width }
            .add_columns_to(live, &mut self.forms.coefficients, width);
    }
}
