//! The input that a graph declares, and the layout that its first nodes imply.

use anyhow::{Context, Result, ensure};

use super::{
    outline::Outline,
    value::{is_byte, precision},
};
use crate::{
    graph::Shape,
    import::{input::Input, signal::Layout},
};

impl Outline<'_> {
    pub fn input(&self, images: Option<Shape>) -> Result<Input> {
        let declared = self.input.r#type.as_ref().and_then(|kind| kind.tensor_type.as_ref());
        let declared = declared.context("its input is not a tensor")?;
        let is_supported = declared.elem_type.is_some_and(|kind| precision(kind).is_some() || is_byte(kind));
        ensure!(is_supported, "its input is neither of a floating-point type nor of 8-bit integers");
        let dims = declared.shape.iter().flat_map(|shape| &shape.dim);
        let sizes = dims.map(|dim| dim.dim_value.filter(|&size| size > 0).map(|size| size as usize));
        Input::fit(sizes.collect(), images, self.implied_layout())
    }

    /// Where the first step that is not elementwise has the channels.
    fn implied_layout(&self) -> Option<Layout> {
        const ELEMENTWISE: [&str; 8] =
            ["Identity", "Cast", "QuantizeLinear", "DequantizeLinear", "Add", "Sub", "Mul", "Div"];
        let first = self.nodes.iter().find(|node| self.is_variable(node) && !ELEMENTWISE.contains(&node.operator()))?;
        match (first.operator(), first.ints("perm").ok()?.as_deref()) {
            ("Transpose", Some([0, 3, 1, 2] | [0, 2, 1])) => Some(Layout::ChannelsLast),
            ("Conv" | "QLinearConv" | "MaxPool" | "AveragePool", _) => Some(Layout::ChannelsFirst),
            _ => None,
        }
    }
}
