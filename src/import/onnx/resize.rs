//! Resizing by nearest neighbours, which only repeats or drops values.

use anyhow::{Context, Result, bail, ensure};
use rten_onnx::onnx::AttributeType;

use super::{lowering::Lowering, node::Node, shapes::distinct_axes};
use crate::import::signal::Signal;

impl Lowering<'_> {
    pub fn resize(&self, node: &Node) -> Result<Signal> {
        let mut signal = self.signal(node, 0)?;
        let mode = node.text("mode")?.unwrap_or("nearest");
        ensure!(mode == "nearest", "the operator {} is supported only in the mode `nearest`", node.operator());
        // These concern only the other modes.
        node.ignore(&["cubic_coeff_a", "exclude_outside", "extrapolation_value", "antialias"]);
        let policy = node.text("keep_aspect_ratio_policy")?.unwrap_or("stretch");
        ensure!(policy == "stretch", "its `keep_aspect_ratio_policy` {policy} is not supported");
        let rank = signal.dims().len();
        let axes = node.ints("axes")?.map_or_else(|| Ok((0..rank).collect()), |axes| distinct_axes(&axes, rank))?;
        let is_old = node.is("Upsample") || self.outline.opset < 11;
        let scales = match node.attribute("scales", AttributeType::FLOATS)? {
            Some(scales) => scales.floats.clone(),
            None => {
                self.optional(node, if is_old { 1 } else { 2 })?.map_or(Ok(Vec::new()), |scales| scales.floats())?
            }
        };
        let sizes = self.optional(node, 3)?.map(|sizes| sizes.ints()).unwrap_or_default();
        ensure!(scales.len() + sizes.len() == axes.len(), "it needs a scale or a size for each axis");
        let (transform, rounding) = match is_old {
            true => ("asymmetric", "floor"),
            false => (
                node.text("coordinate_transformation_mode")?.unwrap_or("half_pixel"),
                node.text("nearest_mode")?.unwrap_or("round_prefer_floor"),
            ),
        };
        let round = rounding_rule(rounding)?;
        for (index, &axis) in axes.iter().enumerate() {
            let old = signal.dims()[axis];
            let (new, scale) = match (scales.get(index), sizes.get(index)) {
                (Some(&scale), None) => ((scale * old as f32) as usize, scale),
                // One image stands for a batch of the exported size.
                (None, Some(&size)) if axis == 0 && size == self.batch as i64 => (old, 1.0),
                (None, Some(&size)) => (usize::try_from(size).context("a size is negative")?, size as f32 / old as f32),
                _ => bail!("it has both scales and sizes"),
            };
            ensure!(scale >= 1.0 || !is_old, "it shrinks its input, which is supported from operator set 11");
            let position = source_position(transform, [old, new].map(|size| size as f32), scale)?;
            if scale != 1.0 {
                signal = signal.resized(axis, new, |index| round(position(index as f32)) as usize)?;
            }
        }
        Ok(signal)
    }
}

/// Where each new index lies among the old ones, in `f32` as ONNX Runtime computes it.
fn source_position(transform: &str, [old, new]: [f32; 2], scale: f32) -> Result<Box<dyn Fn(f32) -> f32>> {
    Ok(match transform {
        "pytorch_half_pixel" | "align_corners" if new <= 1.0 => Box::new(|_| 0.0),
        "asymmetric" => Box::new(move |index| index / scale),
        "half_pixel" | "pytorch_half_pixel" => Box::new(move |index| (index + 0.5) / scale - 0.5),
        "tf_half_pixel_for_nn" => Box::new(move |index| (index + 0.5) / scale),
        "align_corners" => Box::new(move |index| index * (old - 1.0) / (new - 1.0)),
        other => bail!("its `coordinate_transformation_mode` {other} is not supported"),
    })
}

fn rounding_rule(mode: &str) -> Result<fn(f32) -> f32> {
    Ok(match mode {
        "floor" => f32::floor,
        "ceil" => f32::ceil,
        "round_prefer_floor" => |position| (position - 0.5).ceil(),
        "round_prefer_ceil" => f32::round,
        other => bail!("its `nearest_mode` {other} is not supported"),
    })
}
