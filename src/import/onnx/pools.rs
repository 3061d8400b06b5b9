//! Max and average pools, and the windows that they share with convolutions.

use anyhow::{Context, Result, bail, ensure};

use super::{lowering::Lowering, node::Node, shapes::distinct_axes, value::Target};
use crate::{
    graph::{PoolRule, Window},
    import::lowering::{
        filters::{padded_same, same_padding},
        operators::Average,
        signal::{Layout, Signal},
    },
};

impl<'a> Lowering<'a> {
    pub fn max_pool(&mut self, node: &Node) -> Result<Signal> {
        node.ignore(&["storage_order"]);
        let signal = self.signal(node, 0)?;
        let (layout, window) = self.pool_window(node, &signal)?;
        squeezed(node, self.network.max_pool(&signal, layout, window)?)
    }

    pub fn average_pool(&mut self, node: &Node<'a>) -> Result<Signal> {
        let output = if node.is("ReduceMean") { None } else { self.fused_output(node, 1)? };
        self.averaged(node, &self.signal(node, 0)?, output)
    }

    /// On codes if there is an `output` to fuse with.
    pub fn averaged(&mut self, node: &Node, signal: &Signal, output: Option<Target>) -> Result<Signal> {
        let (layout, window) = self.pool_window(node, signal)?;
        let (shape, count_padding) = (signal.image_shape(layout)?, node.flag("count_include_pad")?);
        let overhangs = |axis: usize, size: usize| {
            let room = (size + window.pad_before[axis] + window.pad_after[axis]).abs_diff(window.kernel[axis]);
            window.ceil && !room.is_multiple_of(window.stride[axis])
        };
        ensure!(
            !count_padding
                || window.pad_before == window.pad_after && !overhangs(0, shape.height) && !overhangs(1, shape.width),
            "runtimes disagree on what `count_include_pad` means for uneven padding, or a window that `ceil_mode` adds"
        );
        let average = Average { window, count_padding };
        let Some(output) = output else { return squeezed(node, self.network.average_pool(signal, layout, average)?) };
        let is_global =
            window.kernel == [shape.height, shape.width] && [window.pad_before, window.pad_after] == [[0; 2]; 2];
        let rule = if is_global { PoolRule::ScaledSum } else { PoolRule::FloatSum };
        self.network.average_codes(signal, layout, average, rule, output.quantizer)
    }

    fn pool_window(&self, node: &Node, signal: &Signal) -> Result<(Layout, Window)> {
        let (operator, rank) = (node.operator(), signal.dims().len());
        let layout = if operator.starts_with("Reduce") {
            node.ignore(&["noop_with_empty_axes"]);
            let mut axes = distinct_axes(&self.list(node, "axes", 1)?.unwrap_or_default(), rank)?;
            axes.sort_unstable();
            Layout::reduced_over(rank, &axes)?
        } else if operator == "NhwcMaxPool" || node.is_integer() && node.flag("channels_last")? {
            Layout::ChannelsLast
        } else {
            Layout::ChannelsFirst
        };
        let window = match operator.starts_with("Reduce") || operator.contains("Global") {
            true => Window::covering(signal.image_shape(layout)?),
            false => Window { ceil: node.flag("ceil_mode")?, ..window(node, None, signal, layout)? },
        };
        Ok((layout, window))
    }
}

/// A reduction may drop the axes that it reduces.
fn squeezed(node: &Node, pooled: Signal) -> Result<Signal> {
    let drops_axes = node.operator().starts_with("Reduce") && node.int("keepdims", 1)? == 0;
    if drops_axes { pooled.reshaped(&[1, pooled.view.len()]) } else { Ok(pooled) }
}

/// Reads the attributes of a window. A convolution's weights give its `kernel`.
pub fn window(node: &Node, kernel: Option<&[usize]>, input: &Signal, layout: Layout) -> Result<Window> {
    let (shape, axes) = (input.image_shape(layout)?, input.dims().len() - 2);
    let sizes = |name: &'static str, count: usize, least: i64| {
        let Some(list) = node.ints(name)? else { return Ok(None) };
        let suits = list.len() == count && list.iter().all(|size| (least..=1 << 12).contains(size));
        ensure!(suits, "its `{name}` is {list:?}, which does not suit its input of {:?}", input.dims());
        Ok(Some(list.iter().map(|&size| size as usize).collect::<Vec<_>>()))
    };
    let stated = sizes("kernel_shape", axes, 1)?;
    let size = kernel.or(stated.as_deref()).context("it lacks the attribute `kernel_shape`")?;
    ensure!(stated.as_ref().is_none_or(|stated| stated == size), "its `kernel_shape` is not that of its weights");
    let pads = sizes("pads", 2 * axes, 0)?.unwrap_or_default();
    let (before, after) = pads.split_at(pads.len() / 2);
    let window = Window {
        stride: pair(&sizes("strides", axes, 1)?.unwrap_or_default(), 1),
        dilation: pair(&sizes("dilations", axes, 1)?.unwrap_or_default(), 1),
        ..Window::sliding(pair(size, 1))
    };
    let has_gaps = same_padding(window, shape).iter().any(|&total| total < -1);
    let same = padded_same(window, shape);
    Ok(match node.text("auto_pad")?.unwrap_or_default() {
        "" | "NOTSET" => Window { pad_before: pair(before, 0), pad_after: pair(after, 0), ..window },
        "VALID" => window,
        "SAME_UPPER" | "SAME_LOWER" if has_gaps || kernel.is_none() && window.dilation != [1; 2] => {
            bail!("runtimes disagree on its `auto_pad`: state its `pads`")
        }
        "SAME_UPPER" => same,
        "SAME_LOWER" => Window { pad_before: same.pad_after, pad_after: same.pad_before, ..same },
        other => bail!("its `auto_pad` is {other}, which is not supported"),
    })
}

/// A setting for rows and columns. A sequence has columns only.
fn pair(sizes: &[usize], default: usize) -> [usize; 2] {
    match *sizes {
        [rows, columns] => [rows, columns],
        [columns] => [default, columns],
        _ => [default; 2],
    }
}
