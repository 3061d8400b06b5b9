//! Max and average pools, and the windows that they share with convolutions.

use anyhow::{Context, Result, bail, ensure};

use super::{
    lowering::Lowering,
    node::Node,
    quantized::Target,
    shapes::distinct_axes,
    value::{Form, Signal, reshaped},
};
use crate::{
    graph::{IntPool, NodeId, Op, PoolRule, Shape, Window},
    import::kernels,
};

/// A pool's input as an image, with its window.
struct Pool {
    input: NodeId,
    window: Window,
    channels_last: bool,
    keeps_axes: bool,
}

impl Lowering<'_> {
    pub fn max_pool(&mut self, node: &Node) -> Result<Signal> {
        node.ignore(&["storage_order"]);
        let signal = self.signal(node, 0)?;
        let pool = self.pool(node, &signal)?;
        let mut form = signal.form;
        if let Form::Dequantized { is_direct, .. } = &mut form {
            *is_direct &= node.operator() == "MaxPool";
        }
        self.pooled(&pool, Op::MaxPool(pool.window), form)
    }

    pub fn average_pool(&mut self, node: &Node) -> Result<Signal> {
        let signal = self.signal(node, 0)?;
        let output = if node.operator() == "ReduceMean" { None } else { self.fused_output(node, &[&signal])? };
        self.averaged(node, &signal, output)
    }

    /// On codes if there is an `output` to fuse with.
    pub fn averaged(&mut self, node: &Node, signal: &Signal, output: Option<Target>) -> Result<Signal> {
        let count_padding = node.flag("count_include_pad")?;
        let integer = output.zip(signal.form.quantizer());
        let signal = if integer.is_some() { signal.clone() } else { self.reals(signal)? };
        let pool = self.pool(node, &signal)?;
        let (window, shape) = (pool.window, self.network.shape(pool.input));
        let overhangs = |axis: usize, size: usize| {
            let room = (size + window.pad_before[axis] + window.pad_after[axis]).saturating_sub(window.kernel[axis]);
            window.ceil && !room.is_multiple_of(window.stride[axis])
        };
        ensure!(
            !count_padding
                || window.pad_before == window.pad_after && !overhangs(0, shape.height) && !overhangs(1, shape.width),
            "runtimes disagree on what `count_include_pad` means for uneven padding, or a window that `ceil_mode` adds"
        );
        let Some((output, input)) = integer else {
            return self.pooled(&pool, Op::AvgPool { window, count_padding }, Form::Real);
        };
        let is_global =
            window.kernel == [shape.height, shape.width] && [window.pad_before, window.pad_after] == [[0; 2]; 2];
        let rule = if is_global { PoolRule::ScaledSum } else { PoolRule::FloatSum };
        let op = Op::IntPool(IntPool { window, count_padding, rule, input, output: kernels::whole(output.quantizer) });
        self.pooled(&pool, op, output.form())
    }

    fn pool(&mut self, node: &Node, signal: &Signal) -> Result<Pool> {
        let operator = node.operator();
        let mut channels_last =
            operator == "NhwcMaxPool" || operator.starts_with("QLinear") && node.flag("channels_last")?;
        let mut keeps_axes = true;
        if operator.starts_with("Reduce") {
            node.ignore(&["noop_with_empty_axes"]);
            let mut axes = distinct_axes(&self.list(node, "axes", 1)?.unwrap_or_default(), signal.dims().len())?;
            axes.sort_unstable();
            ensure!(axes == [1, 2] || axes == [2, 3], "it is supported only over the rows and columns of an image");
            (channels_last, keeps_axes) = (axes == [1, 2], node.int("keepdims", 1)? != 0);
        }
        let input = self.as_image(signal, channels_last)?;
        let shape = self.network.shape(input);
        let window = match operator.starts_with("Reduce") || operator.contains("Global") {
            true => Window::covering(shape),
            false => Window { ceil: node.flag("ceil_mode")?, ..window(node, None, shape)? },
        };
        Ok(Pool { input, window, channels_last, keeps_axes })
    }

    fn pooled(&mut self, pool: &Pool, op: Op, form: Form) -> Result<Signal> {
        let name = self.network.number("pool");
        let node = self.network.push(&name, op, &[pool.input])?;
        let mut signal = self.image(node, form, pool.channels_last);
        if !pool.keeps_axes {
            signal.view = reshaped(&signal.view, &[1, signal.view.len()])?;
        }
        Ok(signal)
    }
}

/// Reads the attributes of a window. A convolution's weights give its `kernel`.
pub fn window(node: &Node, kernel: Option<[usize; 2]>, input: Shape) -> Result<Window> {
    fn sizes<const N: usize>(node: &Node, name: &'static str, least: i64) -> Result<Option<[usize; N]>> {
        let Some(list) = node.ints(name)? else { return Ok(None) };
        let sizes = <[i64; N]>::try_from(&list[..])
            .ok()
            .filter(|sizes| sizes.iter().all(|size| (least..=1 << 12).contains(size)));
        Ok(Some(
            sizes
                .with_context(|| format!("its `{name}` is {list:?}, which does not suit an image"))?
                .map(|size| size as usize),
        ))
    }
    let is_pool = kernel.is_none();
    let stated = sizes(node, "kernel_shape", 1)?;
    let kernel = kernel.or(stated).context("it lacks the attribute `kernel_shape`")?;
    ensure!(stated.is_none_or(|stated| stated == kernel), "its `kernel_shape` is not that of its weights");
    let (stride, dilation) =
        (sizes(node, "strides", 1)?.unwrap_or([1; 2]), sizes(node, "dilations", 1)?.unwrap_or([1; 2]));
    let [top, left, bottom, right] = sizes(node, "pads", 0)?.unwrap_or([0; 4]);
    let total = [(0, input.height), (1, input.width)].map(|(axis, size): (usize, usize)| {
        let span = kernel[axis].saturating_sub(1) * dilation[axis] + 1;
        ((size.div_ceil(stride[axis]) - 1) * stride[axis] + span) as isize - size as isize
    });
    let is_disputed = is_pool && dilation != [1; 2] || total.iter().any(|&total| total < -1);
    let total = total.map(|total| total.max(0) as usize);
    let (less, more) = (total.map(|total| total / 2), total.map(|total| total.div_ceil(2)));
    let (pad_before, pad_after) = match node.text("auto_pad")?.unwrap_or_default() {
        "" | "NOTSET" => ([top, left], [bottom, right]),
        "VALID" => ([0; 2], [0; 2]),
        "SAME_UPPER" | "SAME_LOWER" if is_disputed => bail!("runtimes disagree on its `auto_pad`: state its `pads`"),
        "SAME_UPPER" => (less, more),
        "SAME_LOWER" => (more, less),
        other => bail!("its `auto_pad` is {other}, which is not supported"),
    };
    Ok(Window { kernel, stride, dilation, pad_before, pad_after, ceil: false })
}
