//! The tables of layers that `check` prints.

use std::io::Write;

use anyhow::Result;

use crate::{
    cli::output,
    graph::{Activation, Graph, Op, Window},
    import::Model,
    text,
};

/// Models with the same layers share one table.
pub(super) fn print_layers(out: &mut dyn Write, models: &[(&str, &Model)]) -> Result<()> {
    let mut tables: Vec<(Vec<&str>, Vec<Vec<String>>)> = Vec::new();
    for (name, model) in models {
        let rows = layer_rows(&model.graph);
        match tables.iter_mut().find(|(_, known)| *known == rows) {
            Some((names, _)) => names.push(name),
            None => tables.push((vec![name], rows)),
        }
    }
    for (names, rows) in tables {
        writeln!(out, "Layers of {}", text::printable(&names.join(", ")))?;
        output::table(out, &rows, 2)?;
        writeln!(out)?;
    }
    Ok(())
}

/// An activation joins the row of the layer that it follows.
fn layer_rows(graph: &Graph) -> Vec<Vec<String>> {
    let mut rows: Vec<Vec<String>> = Vec::new();
    for (id, node) in graph.nodes().iter().enumerate() {
        let operation = describe(&node.op, node.shape.pixels() == 1);
        match (&node.op, rows.last_mut()) {
            (Op::Activation(_), Some(row)) if node.inputs == [id - 1] => row[1] += &format!(", {operation}"),
            _ => rows.push(vec![text::clipped(&node.name, 40), operation, node.shape.to_string()]),
        }
    }
    rows
}

fn describe(op: &Op, gives_vector: bool) -> String {
    let sliding = |name: &str, Window { kernel, stride, pad_before, .. }: Window| {
        let pair =
            |[rows, columns]: [usize; 2]| if rows == columns { rows.to_string() } else { format!("{rows}×{columns}") };
        let stride = (stride != [1; 2]).then(|| format!(" stride {}", pair(stride)));
        let padding = (pad_before != [0; 2]).then(|| format!(" padding {}", pair(pad_before)));
        format!("{name} {}×{}{}{}", kernel[0], kernel[1], stride.unwrap_or_default(), padding.unwrap_or_default())
    };
    let filter = |window: Window| match gives_vector && window == Window::sliding(window.kernel) {
        true => "linear".into(),
        false => sliding("conv", window),
    };
    match op {
        Op::Input => String::new(),
        Op::Conv(conv) => filter(conv.filter.window),
        Op::IntConv(conv) => format!("integer {}", filter(conv.filter.window)),
        Op::MaxPool(window) => sliding("max pool", *window),
        Op::AvgPool { window, .. } => sliding("average pool", *window),
        Op::IntPool(pool) => sliding("integer average pool", pool.window),
        Op::Activation(activation) if *activation == Activation::RELU => "relu".into(),
        Op::Activation(Activation::Clip { low, high }) => format!("clip {low} to {high}"),
        Op::Activation(Activation::LeakyRelu(slope)) => format!("leaky relu {}", *slope as f32),
        Op::Activation(activation) => activation.name().into(),
        Op::Scale(_) => "scale and shift".into(),
        Op::Add => "add".into(),
        Op::Multiply => "multiply".into(),
        Op::Concat => "concatenate".into(),
        Op::Gather { .. } => "rearrange".into(),
        Op::Softmax => "softmax".into(),
        Op::Quantize(quantizer) => format!("quantize to codes {}..{}", quantizer.low, quantizer.high),
        Op::Dequantize(_) => "dequantize".into(),
        Op::Table(_) => "table of codes".into(),
    }
}
