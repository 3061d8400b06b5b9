//! The operators that only move values. They serve a constant's values and a signal's view alike.

use anyhow::{Context, Result, ensure};
use ndarray::Axis;

use super::call::Call;
use crate::import::lowering::signal::{self, Array, ensure_size, reshaped, shuffled_channels, slice_indices};

/// None for any other operator. `shapes` has the sizes of each result, as the file states them.
pub fn rearranged<T: Clone>(call: &Call, array: &Array<T>, shapes: &[Vec<usize>]) -> Result<Option<Vec<Array<T>>>> {
    let (rank, dims) = (array.ndim(), shapes.first().context("it has no result")?);
    let size = |axis: usize| array.shape()[axis];
    let result = match call.node.operator() {
        "alias" | "clone" | "contiguous" | "detach" | "lift_fresh" => array.clone(),
        "dropout" | "feature_dropout" | "alpha_dropout" | "feature_alpha_dropout" => {
            let (share, is_training) = (call.needed("p")?, call.is_set("train")?);
            ensure!(share == 0.0 || !is_training, "it is in training mode: export the model after `model.eval()`");
            array.clone()
        }
        "view" | "_unsafe_view" | "reshape" | "view_as" | "reshape_as" | "flatten" | "unflatten" | "squeeze"
        | "unsqueeze" => {
            ensure!(!call.node.target.ends_with(".dtype"), "it reads the bits of one type as another");
            call.skip(&["size", "sizes", "shape", "other", "start_dim", "end_dim", "dim"]);
            reshaped(array, dims)?
        }
        "expand" | "expand_as" => {
            call.skip(&["size", "other"]);
            ensure_size(dims)?;
            array.broadcast(&dims[..]).context("it cannot expand its input")?.to_shared()
        }
        "t" => array.clone().reversed_axes(),
        "transpose" => {
            let mut swapped = array.clone();
            swapped.swap_axes(call.axis("dim0", 0, rank)?, call.axis("dim1", 0, rank)?);
            swapped
        }
        "permute" => {
            let order =
                call.ints("dims")?.into_iter().map(|axis| signal::axis(axis, rank)).collect::<Result<Vec<_>>>()?;
            ensure!(order.len() == rank && (0..rank).all(|axis| order.contains(&axis)), "it does not list each axis");
            array.clone().permuted_axes(order)
        }
        "slice" => {
            let (axis, step) = (call.axis("dim", 0, rank)?, call.int("step", 1)?);
            ensure!(step > 0, "its step is not positive");
            picked(
                array,
                axis,
                slice_indices(size(axis), call.int("start", 0)?, call.int("end", i32::MAX.into())?, step),
            )?
        }
        "select" | "narrow" => {
            let (axis, start) = (call.axis("dim", 0, rank)?, call.int("index", 0)? + call.int("start", 0)?);
            let start = signal::axis(start, size(axis))?;
            let part = picked(array, axis, (start..size(axis)).take(call.int("length", 1)? as usize))?;
            reshaped(&part, dims)?
        }
        "chunk" | "split" | "split_with_sizes" => {
            call.skip(&["chunks", "split_size", "split_sizes"]);
            let axis = call.axis("dim", 0, rank)?;
            let mut indices = 0..size(axis);
            let part =
                |dims: &Vec<usize>| picked(array, axis, indices.by_ref().take(dims.get(axis).copied().unwrap_or(0)));
            return shapes.iter().map(part).collect::<Result<_>>().map(Some);
        }
        "channel_shuffle" => {
            picked(array, 1, shuffled_channels(size(signal::axis(1, rank)?), call.int("groups", 1)? as usize)?)?
        }
        "upsample_nearest1d" | "upsample_nearest2d" | "_upsample_nearest_exact1d" | "_upsample_nearest_exact2d" => {
            upsampled(call, array, dims)?
        }
        _ => return Ok(None),
    };
    Ok(Some(vec![result]))
}

fn picked<T: Clone>(array: &Array<T>, axis: usize, indices: impl IntoIterator<Item = usize>) -> Result<Array<T>> {
    let indices: Vec<_> = indices.into_iter().collect();
    ensure!(!indices.is_empty(), "its result is empty");
    Ok(array.select(Axis(axis), &indices).into_shared())
}

/// PyTorch finds each source in `f32`, from the factor if one was given and else from the sizes.
fn upsampled<T: Clone>(call: &Call, array: &Array<T>, dims: &[usize]) -> Result<Array<T>> {
    call.skip(&["output_size"]);
    ensure_size(dims)?;
    ensure!(dims.len() == array.ndim() && dims.iter().take(2).eq(array.shape().iter().take(2)), "its sizes do not fit");
    let factors = call.numbers("scale_factors")?.unwrap_or_default();
    let offset = if call.node.operator().contains("exact") { 0.5 } else { 0.0 };
    (2..dims.len()).try_fold(array.clone(), |array, axis| {
        let (old, new) = (array.shape()[axis], dims[axis]);
        let step = match factors.get(axis - 2) {
            Some(factor) => {
                // Kernels differ in whether they use a factor that does not give the new size exactly.
                ensure!(old as f64 * factor == new as f64, "its factor of {factor} does not give a whole size");
                factor.recip() as f32
            }
            None => old as f32 / new as f32,
        };
        let last = old.checked_sub(1).context("its input is empty")?;
        picked(&array, axis, (0..new).map(|index| (((index as f32 + offset) * step) as usize).min(last)))
    })
}
