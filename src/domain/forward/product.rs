//! The product of two layers. With `x = x₀ + Δx` and `y = y₀ + Δy` it moves by `y₀Δx + x₀Δy + ΔxΔy`, and
//! the last term is `((aΔx + Δy/a)² - (aΔx - Δy/a)²) / 4` for any `a`.

use super::{
    activation::Neurons,
    layer::LayerForms,
    pixel::PixelForms,
    propagation::{NodeForms, Propagation},
};
use crate::{
    domain::{Halt, skeleton::Curve},
    graph::{NodeId, ProductSizes},
    numeric::rounding::gamma,
};

/// A linear term meets a product and an addition, and three more in the sum with the squares, which
/// meet as many. An argument rounds once, which moves a quarter of its square by less than that.
const PRODUCT_ROUNDINGS: usize = 5;

impl Propagation<'_> {
    /// For each channel of one pixel of a product's input: its base and its reach.
    fn operand(&self, input: NodeId, forms: &LayerForms, pixel: usize) -> (Vec<f64>, Vec<f64>) {
        let (pixel, ranges) = (pixel % forms.len(), &self.skeleton.ranges);
        let base = self.pass.base(input, pixel).into_owned();
        let reach = forms[pixel].as_ref().map_or_else(|| vec![0.0; base.len()], |forms| forms.spread(ranges).reach);
        (base, reach)
    }

    pub fn product_sizes(&self, id: NodeId, inputs: &[NodeForms]) -> ProductSizes {
        let sizes = |side: usize| {
            let (input, forms) = (self.site(id).node().inputs[side], &inputs[side].forms);
            let pixels = (0..forms.len()).map(move |pixel| self.operand(input, forms, pixel));
            pixels.flat_map(|(base, reach)| base.into_iter().zip(reach).map(|(base, reach)| base.abs() + reach))
        };
        ProductSizes::new(sizes(0), sizes(1))
    }

    pub fn multiply(&mut self, id: NodeId, inputs: [&LayerForms; 2]) -> Result<NodeForms, Halt> {
        let node = self.site(id).node();
        let (channels, mut forms) = (node.shape.channels, vec![None; node.shape.pixels()]);
        let (mut squares, mut squared_size, mut numbers) = (Vec::new(), 0.0, 0);
        for (pixel, out) in forms.iter_mut().enumerate() {
            let moves = inputs.map(|forms| forms[pixel % forms.len()].as_ref());
            if moves.iter().all(Option::is_none) {
                continue;
            }
            let [(x, x_reach), (y, y_reach)] = [0, 1].map(|side| self.operand(node.inputs[side], inputs[side], pixel));
            let sum = |factors: [&[f64]; 2]| {
                let terms = moves.into_iter().zip(factors).filter_map(|(forms, factors)| Some((forms?, factors)));
                PixelForms::combine(&terms.collect::<Vec<_>>(), channels)
            };
            let (firsts, seconds): (Vec<_>, Vec<_>) =
                x_reach.iter().zip(&y_reach).map(|(&x, &y)| balance(x, y)).unzip();
            for channel in 0..channels {
                let argument = firsts[channel] * x_reach[channel] + seconds[channel] * y_reach[channel];
                let linear = y[channel].abs() * x_reach[channel] + x[channel].abs() * y_reach[channel];
                squared_size += (linear + argument * argument).powi(2);
            }
            // The linear part, two arguments and their sum.
            numbers += 4 * out.insert(sum([&y, &x])).numbers();
            self.budget().check_numbers(numbers)?;
            if moves.iter().all(Option::is_some) {
                for seconds in [&seconds, &seconds.iter().map(|factor| -factor).collect()] {
                    let zeros = vec![0.0; channels];
                    squares.push(Neurons::new(pixel, zeros.clone(), zeros, sum([&firsts, seconds]), Curve::Square));
                }
            }
        }
        let mut error = self.relax(&mut squares)?;
        let weights = [1.0, 0.25, -0.25].map(|weight| vec![weight; channels]);
        let squared_reach = |neurons: &Neurons| neurons.forms.spread(&self.skeleton.ranges).squared_reach();
        error +=
            gamma(PRODUCT_ROUNDINGS) * (squared_size.sqrt() + squares.iter().map(squared_reach).sum::<f64>().sqrt());
        for [sum, difference] in squares.as_chunks().0 {
            forms[sum.pixel] = forms[sum.pixel].as_ref().map(|linear| {
                let terms = [(linear, &weights[0][..]), (&sum.forms, &weights[1]), (&difference.forms, &weights[2])];
                PixelForms::combine(&terms, channels)
            });
        }
        Ok((forms, error).into())
    }
}

/// `a` and `1/a`, as powers of two that bring both moves to about one size. Where either value stays
/// still they are zeros, so that the squares need no units.
fn balance(first_reach: f64, second_reach: f64) -> (f64, f64) {
    if first_reach == 0.0 || second_reach == 0.0 {
        return (0.0, 0.0);
    }
    let a = 2f64.powi((0.5 * (second_reach.log2() - first_reach.log2())).round().clamp(-200.0, 200.0) as i32);
    (a, a.recip())
}
