//! Lipschitz bounds: how much each operator can stretch the Euclidean distance between two inputs.

use std::f64::consts::PI;

use ndarray::{Array2, Array3, s};

use super::{Conv, Filter, Op, Shape};
use crate::numeric::{norm::Matrix, rounding::inflate};

/// Proved bounds for one node.
#[derive(Clone, Copy, Debug)]
pub struct Lipschitz {
    /// Bounds `‖f(x) - f(y)‖ / ‖x - y‖`. It is infinite for an operator that jumps, and for a
    /// product, which has [`ProductSizes`] instead.
    pub constant: f64,
    /// For a convolution, bounds `‖|W|x‖ / ‖x‖` over the values `x` of one window.
    pub window_norm: f64,
    /// The same for any one output channel.
    pub filter_norm: f64,
}

impl Lipschitz {
    pub(super) fn of(op: &Op, input: Shape, output: Shape) -> Self {
        let constant = match op {
            Op::Conv(conv) => return of_convolution(conv, input, output),
            Op::Input | Op::Add | Op::Concat => 1.0,
            Op::Scale(scale) => scale.largest_factor(),
            Op::Activation(activation) => activation.slopes().magnitude(),
            Op::MaxPool(window) => (window.overlap(output) as f64).sqrt(),
            Op::AvgPool { window, count_padding } => {
                let divisors = (0..output.pixels()).map(|pixel| window.divisor(input, output, pixel, *count_padding));
                (window.overlap(output) as f64 / divisors.min().unwrap_or(1) as f64).sqrt()
            }
            Op::Gather { sources, .. } => {
                let mut copies = vec![0u32; input.len()];
                sources.iter().flatten().for_each(|&source| copies[source as usize] += 1);
                f64::from(copies.into_iter().max().unwrap_or(0)).sqrt()
            }
            // Its Jacobian is `diag(p) - ppᵀ`, whose rows sum in magnitude to `2p(1 - p)`.
            Op::Softmax => 0.5,
            // Codes differ by whole steps. Two values of up to 2¹⁷ steps, each rounded to `f32`, add 2⁻⁶ of one.
            Op::Dequantize(quantizer) => 1.02 * f64::from(quantizer.scale),
            Op::Multiply | Op::Quantize(_) | Op::IntConv(_) | Op::IntPool(_) | Op::Table(_) => f64::INFINITY,
        };
        Self { constant: inflate(constant), window_norm: 0.0, filter_norm: 0.0 }
    }
}

/// How much a product stretches a change in each of its inputs, while the other stays as computed.
#[derive(Clone, Copy, Debug, Default)]
pub struct ProductSizes(pub [f64; 2]);

impl ProductSizes {
    /// Takes the magnitudes of both inputs, in the order in which they are stored.
    pub fn new(first: impl IntoIterator<Item = f64>, second: impl IntoIterator<Item = f64>) -> Self {
        let largest = |most: f64, size: f64| inflate(size).max(most);
        let (count, second) = second.into_iter().fold((0, 0.0), |(count, most), size| (count + 1, largest(most, size)));
        // A change in one value of the second is multiplied by all the values of the first that it meets.
        let mut squares = vec![f64::MIN_POSITIVE; count];
        (0..count).cycle().zip(first).for_each(|(index, size)| squares[index] += size * size);
        Self([second, squares.into_iter().map(f64::sqrt).fold(0.0, largest)])
    }

    /// The distance after the product, by `x'y' - xy = (x' - x)y + x(y' - y) + (x' - x)(y' - y)`.
    pub fn stretch(self, [first, second]: [f64; 2]) -> f64 {
        inflate(self.0[0] * first + self.0[1] * second + first * second)
    }
}

/// Groups act on their own channels, so the largest of them decides.
fn of_convolution(conv: &Conv, input: Shape, output: Shape) -> Lipschitz {
    let larger = |a: Lipschitz, b: Lipschitz| Lipschitz {
        constant: a.constant.max(b.constant),
        window_norm: a.window_norm.max(b.window_norm),
        filter_norm: a.filter_norm.max(b.filter_norm),
    };
    of_groups(conv, input, output).reduce(larger).expect("a filter has a group")
}

/// The bounds of each group of a convolution.
pub(super) fn of_groups(conv: &Conv, input: Shape, output: Shape) -> impl Iterator<Item = Lipschitz> {
    let (window, overlap) = (conv.filter.window, (conv.filter.window.overlap(output) as f64).sqrt());
    let spectrum = (overlap > 2.0 || window.stride != [1, 1]).then(|| Spectrum::of(&conv.filter, input)).flatten();
    (0..conv.filter.groups).map(move |group| {
        let taps = scaled_taps(conv, group);
        let (count, rows, columns) = taps.dim();
        let stacked = taps.view().into_shape_with_order((count * rows, columns)).expect("the taps are contiguous");
        let mut squares = vec![0.0; columns];
        for row in stacked.rows() {
            squares
                .iter_mut()
                .zip(row.as_slice().expect("the taps are contiguous"))
                .for_each(|(sum, &weight)| *sum += f64::from(weight).powi(2));
        }
        let filter_norm = squares.into_iter().fold(0.0, |largest, sum| inflate(sum.sqrt() + 1e-30).max(largest));
        let wide = if columns <= count * rows { stacked.reversed_axes() } else { stacked };
        let matrix = Matrix { entries: wide.to_owned(), is_complex: false };
        let frobenius = matrix.frobenius();
        // Covers rounding the scaled weights to `f32`, and summing them with rounded phases.
        let rounding = (count + 4) as f64 * 2.0 * f64::from(f32::EPSILON) * (count as f64).sqrt() * frobenius + 1e-30;
        let by_frequency = spectrum.as_ref().map(|spectrum| (spectrum.peak(&taps) + rounding) / spectrum.fall);
        // Each window is multiplied by one matrix, and a pixel lies in few windows.
        let norm = match by_frequency {
            Some(peak) if window.stride == [1, 1] => peak,
            _ => (overlap * (matrix.spectral(0.0) + rounding)).min(by_frequency.unwrap_or(f64::INFINITY)),
        };
        Lipschitz { constant: inflate(norm), window_norm: inflate(frobenius + rounding), filter_norm }
    })
}

/// One group's weights times their channel's factor, by kernel position, input and output.
fn scaled_taps(conv: &Conv, group: usize) -> Array3<f32> {
    let filter = &conv.filter;
    let (depth, width) = (filter.depth(), filter.width());
    let factors = &conv.scale.factor[group * width..][..width];
    let mut entries = Vec::with_capacity(filter.window.taps() * depth * width);
    for (tap, channel) in ndarray::indices((filter.window.taps(), depth)) {
        let (_, weights) = filter.row(tap, group * depth + channel);
        entries.extend(weights.iter().zip(factors).map(|(&weight, factor)| (f64::from(weight) * factor) as f32));
    }
    Array3::from_shape_vec((filter.window.taps(), depth, width), entries).expect("one entry for each index")
}

/// A padded convolution is part of a circular one on a slightly larger image, whose norm is the
/// largest of one small complex matrix for each frequency.
struct Spectrum {
    /// For each frequency, the cosine and the sine that each kernel position meets.
    phases: Vec<Vec<[f32; 2]>>,
    /// The least share of the true peak that these frequencies show.
    fall: f64,
}

impl Spectrum {
    /// Gives nothing if one group's matrices cost too much.
    fn of(filter: &Filter<f32>, input: Shape) -> Option<Self> {
        const MOST_MULTIPLICATIONS: usize = 1 << 30;
        let window = filter.window;
        // On a large image, fewer frequencies do: between samples, a trigonometric polynomial falls
        // from its peak no faster than the cosine of its degree.
        let sample = |axis: usize, size: usize| {
            let span = (window.kernel[axis] - 1) * window.dilation[axis];
            let (before, after) = (window.pad_before[axis], window.pad_after[axis]);
            let exact = (size + before.max(after)).max((size + before + after).saturating_sub(span));
            match 8 * span {
                0 => (1, 1.0),
                enough if enough < exact => (enough, (PI / 16.0).cos()),
                _ => (exact, 1.0),
            }
        };
        let ((rows, row_fall), (columns, column_fall)) = (sample(0, input.height), sample(1, input.width));
        let (short, long) = (filter.depth().min(filter.width()), filter.depth().max(filter.width()));
        let cost = [columns, short, long, short + window.taps()]
            .iter()
            .fold(rows, |cost, &factor| cost.saturating_mul(factor));
        let phase = |(i, j): (usize, usize), tap: usize| {
            let offset = [tap / window.kernel[1] * window.dilation[0], tap % window.kernel[1] * window.dilation[1]];
            let turns = (i * offset[0] % rows) as f64 / rows as f64 + (j * offset[1] % columns) as f64 / columns as f64;
            let (sine, cosine) = (2.0 * PI * turns).sin_cos();
            [cosine as f32, sine as f32]
        };
        // Opposite frequencies give conjugate matrices.
        let is_needed = |&(i, j): &(usize, usize)| (rows - i) % rows >= i || (columns - j) % columns != j;
        let frequencies = ndarray::indices((rows, columns / 2 + 1)).into_iter().filter(is_needed);
        let phases = frequencies.map(|frequency| (0..window.taps()).map(|tap| phase(frequency, tap)).collect());
        let is_affordable = cost <= MOST_MULTIPLICATIONS
            && rows.saturating_mul(columns).saturating_mul(window.taps()) <= MOST_MULTIPLICATIONS >> 6;
        is_affordable.then(|| Self { phases: phases.collect(), fall: row_fall * column_fall })
    }

    /// The largest norm at any of the frequencies, for one group's weights.
    fn peak(&self, taps: &Array3<f32>) -> f64 {
        let (_, inputs, outputs) = taps.dim();
        if let (Some(weights), [1, 1]) = (taps.as_slice(), [inputs, outputs]) {
            let part = |phases: &[[f32; 2]], part: usize| -> f64 {
                phases.iter().zip(weights).map(|(phase, &weight)| f64::from(phase[part]) * f64::from(weight)).sum()
            };
            let squares = self.phases.iter().map(|phases| part(phases, 0).powi(2) + part(phases, 1).powi(2));
            return inflate(squares.map(inflate).fold(0.0, f64::max).sqrt());
        }
        let (short, long) = (inputs.min(outputs), inputs.max(outputs));
        let taps = if inputs <= outputs { taps.view() } else { taps.view().permuted_axes([0, 2, 1]) };
        let taps = taps.as_standard_layout();
        // A frequency that is no more than a little above the peak so far is not worth refining.
        let (mut peak, mut enough) = (0.0f64, 0.0);
        for phases in &self.phases {
            let mut entries = Array2::zeros((short, 2 * long));
            for (weights, &[cosine, sine]) in taps.outer_iter().zip(phases) {
                entries.slice_mut(s![.., ..long]).scaled_add(cosine, &weights);
                entries.slice_mut(s![.., long..]).scaled_add(sine, &weights);
            }
            let norm = Matrix { entries, is_complex: true }.spectral(enough);
            if norm > enough {
                enough = 1.05 * norm;
            }
            peak = peak.max(norm);
        }
        peak
    }
}
