//! What can be read from a graph without lowering it: its input, its output and the nodes between.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, bail, ensure};
use rten_onnx::onnx::{GraphProto, ModelProto, ValueInfoProto};

use super::{
    node::Node,
    value::{Array, image_view, is_float, reshaped},
};
use crate::{
    graph::Shape,
    import::{Engine, tensor},
};

const MOST_NODES: usize = 1 << 15;

const DYNAMIC: &str = "Dynamic quantization picks its scales anew for each batch, so an image has no one output to \
    audit. In Python, quantize the float model statically instead:\n    from onnxruntime.quantization import \
    quantize_static\n    quantize_static(\"float.onnx\", \"static.onnx\", calibration_data_reader)";

pub struct Outline<'a> {
    pub graph: &'a GraphProto,
    pub opset: i64,
    pub input: &'a ValueInfoProto,
    /// The name of the logits.
    pub output: &'a str,
    /// The nodes that the logits depend on, in the file's order.
    pub nodes: Vec<Node<'a>>,
    /// The final softmax, which is not among `nodes`.
    pub softmax: Option<Node<'a>>,
    /// Whether the file has integer operators of its own, as a graph that ONNX Runtime optimised does.
    pub has_integer_operators: bool,
    /// The places in `nodes` that read each name. The logits also have a reader that is in none.
    readers: HashMap<&'a str, Vec<usize>>,
    /// The names that depend on the input.
    variable: HashSet<&'a str>,
}

impl<'a> Outline<'a> {
    pub fn of(model: &'a ModelProto) -> Result<Self> {
        let graph = model.graph.as_ref().context("it starts like an ONNX file, but holds no graph")?;
        ensure!(graph.node.len() <= MOST_NODES, "it has more than the limit of {MOST_NODES} nodes");
        let standard =
            model.opset_import.iter().find(|set| matches!(set.domain.as_deref(), None | Some("" | "ai.onnx")));
        let opset = standard.and_then(|set| set.version).context("it names no operator set, so it may be truncated")?;
        let stored: HashSet<_> = graph.initializer.iter().filter_map(|tensor| tensor.name.as_deref()).collect();
        let input = only("inputs", graph.input.iter().filter(|input| !stored.contains(name_of(input))))?;
        let mut output = name_of(only("outputs", graph.output.iter())?);
        let softmax = final_softmax(graph, output);
        let mut needed = HashSet::new();
        if let Some(softmax) = &softmax {
            output = softmax.input(0).unwrap_or_default();
            needed.extend(softmax.inputs());
        }
        needed.insert(output);
        let mut nodes = Vec::new();
        for (index, proto) in graph.node.iter().enumerate().rev() {
            if proto.output.iter().any(|name| needed.contains(name.as_str())) {
                let node = Node::new(index, proto);
                needed.extend(node.inputs());
                nodes.push(node);
            }
        }
        nodes.reverse();
        let (mut readers, mut variable) =
            (HashMap::from([(output, vec![usize::MAX])]), HashSet::from([name_of(input)]));
        for (place, node) in nodes.iter().enumerate() {
            ensure!(!node.operator().starts_with("DynamicQuantize"), "at {node}: {DYNAMIC}");
            node.inputs().for_each(|name| readers.entry(name).or_default().push(place));
            if node.inputs().any(|name| variable.contains(name)) {
                variable.insert(node.output());
            }
        }
        let has_integer_operators = nodes.iter().any(Node::is_integer);
        Ok(Self { graph, opset, input, output, nodes, softmax, has_integer_operators, readers, variable })
    }

    pub fn is_variable(&self, node: &Node) -> bool {
        self.variable.contains(node.output())
    }

    pub fn only_reader(&self, node: &Node) -> Option<&Node<'a>> {
        if let [only] = self.readers.get(node.output())?[..] { self.nodes.get(only) } else { None }
    }

    pub fn reader_count(&self, node: &Node) -> usize {
        self.readers.get(node.output()).map_or(0, Vec::len)
    }

    /// Empty unless activations are quantized.
    pub fn engines(&self) -> Vec<Engine> {
        match self.nodes.iter().any(|node| node.operator() == "QuantizeLinear" && self.is_variable(node)) {
            true => vec![Engine::OnnxruntimeAvx2, Engine::OnnxruntimeVnni, Engine::Simulated],
            false => Vec::new(),
        }
    }

    /// Matches the input that the file declares to the images' shape.
    pub fn input(&self, images: Option<Shape>) -> Result<Input> {
        let declared = self
            .input
            .r#type
            .as_ref()
            .and_then(|kind| kind.tensor_type.as_ref())
            .context("its input is not a tensor")?;
        ensure!(declared.elem_type.is_some_and(is_float), "its input is not of a floating-point type");
        let declared = declared.shape.iter().flat_map(|shape| &shape.dim);
        let mut sizes: Vec<_> =
            declared.map(|dim| dim.dim_value.filter(|&size| size > 0).map(|size| size as usize)).collect();
        if sizes.is_empty() {
            sizes = vec![None; 4];
        }
        tensor::count(&sizes.iter().map(|size| size.unwrap_or(1)).collect::<Vec<_>>())?;
        let has_batch = match sizes[..] {
            [_] | [Some(2..), Some(1)] => false,
            [Some(a), Some(b), Some(c)] => a == 1 || images != Some(Shape::new(a, b, c)),
            _ => true,
        };
        let batch = if has_batch { sizes.remove(0).unwrap_or(1) } else { 1 };
        let fits = |shape: [usize; 3]| {
            sizes.len() == 3 && sizes.iter().zip(shape).all(|(size, n)| size.is_none_or(|size| size == n))
        };
        let image = images.filter(|images| images.pixels() > 1);
        let channels_last = has_batch
            && match image.map(|i| [fits([i.channels, i.height, i.width]), fits([i.height, i.width, i.channels])]) {
                Some([first, last]) if first != last => last,
                _ => self.suggests_channels_last(&sizes),
            };
        let wanted = match (images, sizes.len()) {
            (Some(i), 3) if channels_last => vec![i.height, i.width, i.channels],
            (Some(i), 3) => vec![i.channels, i.height, i.width],
            (Some(i), 2) => vec![i.height, i.width],
            (Some(i), 1) => vec![i.len()],
            _ => Vec::new(),
        };
        let filled = sizes.iter().enumerate().map(|(axis, size)| size.or(wanted.get(axis).copied()));
        let mut dims: Vec<_> = filled.collect::<Option<_>>().context("it does not state the size of its input")?;
        let len = tensor::count(&dims)?;
        let own = match dims[..] {
            [height, width, channels] if channels_last => Shape::new(channels, height, width),
            [channels, height, width] => Shape::new(channels, height, width),
            [height, width] if height > 1 && width > 1 => Shape::new(1, height, width),
            _ => Shape::vector(len),
        };
        let is_flat = dims.iter().filter(|&&size| size > 1).count() <= 1;
        let shape = match images {
            None => own,
            Some(images) if images == own || is_flat && images.len() == len => images,
            Some(images) if images.pixels() == 1 && images.len() == len => own,
            Some(images) => bail!("its input is {own}, but the images are {images}"),
        };
        if has_batch {
            dims.insert(0, 1);
        }
        Ok(Input { shape, dims, channels_last: channels_last && shape == own, batch })
    }

    /// Whether the first step that is not elementwise, or else the sizes, put the channels last.
    fn suggests_channels_last(&self, sizes: &[Option<usize>]) -> bool {
        const ELEMENTWISE: [&str; 8] =
            ["Identity", "Cast", "QuantizeLinear", "DequantizeLinear", "Add", "Sub", "Mul", "Div"];
        let first = self.nodes.iter().find(|node| self.is_variable(node) && !ELEMENTWISE.contains(&node.operator()));
        match first.map(|node| (node.operator(), node.ints("perm"))) {
            Some(("Transpose", Ok(Some(order)))) if order == [0, 3, 1, 2] => sizes.len() == 3,
            Some(("Conv" | "QLinearConv" | "MaxPool" | "AveragePool", _)) => false,
            _ => matches!(sizes, [Some(5..), Some(2..), Some(1..=4)]),
        }
    }
}

pub struct Input {
    pub shape: Shape,
    /// The tensor's shape in the file, for one image.
    dims: Vec<usize>,
    channels_last: bool,
    /// The batch size that the file was exported with.
    pub batch: usize,
}

impl Input {
    pub fn view(&self) -> Result<Array<u32>> {
        reshaped(&image_view(self.shape, self.channels_last), &self.dims)
    }

    /// See [`crate::import::Model::input_order`].
    pub fn order(&self) -> Option<Vec<usize>> {
        let planar = |stored: usize| stored % self.shape.channels * self.shape.pixels() + stored / self.shape.channels;
        self.channels_last.then(|| (0..self.shape.len()).map(planar).collect())
    }
}

pub fn name_of(value: &ValueInfoProto) -> &str {
    value.name.as_deref().unwrap_or_default()
}

fn only<'a>(what: &str, values: impl Iterator<Item = &'a ValueInfoProto>) -> Result<&'a ValueInfoProto> {
    match values.collect::<Vec<_>>()[..] {
        [only] => Ok(only),
        ref values => {
            bail!("it has {} {what}, and needs exactly one: cut it down with `onnx.utils.extract_model`", values.len())
        }
    }
}

/// Looks back from the output, through what only stores or reshapes probabilities.
fn final_softmax<'a>(graph: &'a GraphProto, mut output: &'a str) -> Option<Node<'a>> {
    for (index, proto) in graph.node.iter().enumerate().rev() {
        let node = Node::new(index, proto);
        match node.operator() {
            _ if node.output() != output => {}
            "Softmax" | "LogSoftmax" | "QLinearSoftmax" => return Some(node),
            "Identity" | "Cast" | "QuantizeLinear" | "DequantizeLinear" | "Reshape" | "Flatten" | "Squeeze" | "Log" => {
                output = node.input(0)?;
            }
            _ => break,
        }
    }
    None
}
