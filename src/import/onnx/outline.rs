//! The structure of a graph: its nodes in order, what reads what, and the type of each tensor.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, HashMap, HashSet},
};

use anyhow::{Context, Result, bail, ensure};
use rten_onnx::onnx::{DataType, GraphProto, ModelProto, ValueInfoProto};

use super::{
    node::Node,
    value::{is_byte, precision},
};
use crate::{
    graph::Shape,
    import::{
        engine::Engine,
        lowering::{families::ensure_supported_family, input::Input, signal::Layout},
    },
};

const MOST_NODES: usize = 1 << 15;

const DYNAMIC: &str = "Dynamic quantization picks its scales anew for each batch, so an image has no one output to \
    audit. In Python, quantize the float model statically instead:\n    from onnxruntime.quantization import \
    quantize_static\n    quantize_static(\"float.onnx\", \"static.onnx\", calibration_data_reader)";

pub struct Outline<'a> {
    pub graph: &'a GraphProto,
    pub opset: i64,
    pub input: &'a ValueInfoProto,
    pub output: &'a str,
    /// The nodes that the output depends on, each after those that it reads.
    pub nodes: Vec<Node<'a>>,
    /// The place in `nodes` that makes each name.
    producers: HashMap<&'a str, usize>,
    /// For the output of a node that only copies, the name that it stands for.
    copies: HashMap<&'a str, &'a str>,
    /// The places in `nodes` that read each name or a copy of it. The output has a reader that is in none.
    readers: HashMap<&'a str, Vec<usize>>,
    kinds: HashMap<&'a str, DataType>,
    /// The names that depend on the input.
    variable: HashSet<&'a str>,
    /// The names that depend on a `DequantizeLinear`, which ONNX Runtime does not fold into a constant.
    dequantized: HashSet<&'a str>,
}

impl<'a> Outline<'a> {
    pub fn of(model: &'a ModelProto) -> Result<Self> {
        let graph = model.graph.as_ref().context("it starts like an ONNX file, but holds no graph")?;
        ensure!(graph.node.len() <= MOST_NODES, "it has more than the limit of {MOST_NODES} nodes");
        let standard =
            model.opset_import.iter().find(|set| matches!(set.domain.as_deref(), None | Some("" | "ai.onnx")));
        let opset = standard.and_then(|set| set.version).context("it names no operator set, so it may be truncated")?;
        let stored = graph.initializer.iter().filter_map(|tensor| Some((tensor.name.as_deref()?, tensor.data_type)));
        let mut kinds: HashMap<_, _> = stored.map(|(name, kind)| (name, kind.unwrap_or(DataType::FLOAT))).collect();
        let input = only("inputs", graph.input.iter().filter(|input| !kinds.contains_key(name_of(input))))?;
        let output = name_of(only("outputs", graph.output.iter())?);
        let declared = input.r#type.as_ref().and_then(|kind| kind.tensor_type.as_ref());
        kinds.extend(declared.and_then(|tensor| Some((name_of(input), tensor.elem_type?))));
        let dims = declared.and_then(|tensor| tensor.shape.as_ref()).map(|shape| &shape.dim);
        let has_fixed_shapes = dims.is_some_and(|dims| dims.iter().all(|dim| dim.dim_value > Some(0)));
        let mut outline = Self {
            graph,
            opset,
            input,
            output,
            nodes: Vec::new(),
            producers: HashMap::new(),
            copies: HashMap::new(),
            readers: HashMap::new(),
            kinds,
            variable: HashSet::from([name_of(input)]),
            dequantized: HashSet::new(),
        };
        for node in sorted(graph, output)? {
            ensure!(!node.operator().starts_with("DynamicQuantize"), "at {node}: {DYNAMIC}");
            ensure_supported_family(node.operator()).with_context(|| format!("at {node}"))?;
            // ONNX Runtime makes a constant of a shape that it knows.
            if !(outline.describe(&node) || has_fixed_shapes && node.is("Shape")) {
                for name in node.inputs() {
                    outline.readers.entry(outline.original(name)).or_default().push(outline.nodes.len());
                }
            }
            outline.nodes.push(node);
        }
        // ONNX Runtime also runs the nodes that the output does not need, so their reads count.
        let needed: HashSet<_> = outline.nodes.iter().map(|node| node.index).collect();
        let unneeded = graph.node.iter().enumerate().filter(|(index, _)| !needed.contains(index));
        for name in unneeded.flat_map(|(index, proto)| Node::new(index, proto).inputs()).chain([output]) {
            outline.readers.entry(outline.original(name)).or_default().push(usize::MAX);
        }
        Ok(outline)
    }

    /// Records what is known of the next node's outputs, and says whether it only copies its input.
    fn describe(&mut self, node: &Node<'a>) -> bool {
        let kind = self.output_kind(node);
        let is_variable = node.inputs().any(|name| self.variable.contains(name));
        let is_dequantized = node.is("DequantizeLinear") || node.inputs().any(|name| self.dequantized.contains(name));
        for name in node.outputs() {
            self.producers.insert(name, self.nodes.len());
            self.kinds.extend(kind.map(|kind| (name, kind)));
            self.variable.extend(is_variable.then_some(name));
            self.dequantized.extend(is_dequantized.then_some(name));
        }
        let is_copy = node.is("Identity") || node.is("Dropout") || node.is("Cast") && kind == self.input_kind(node, 0);
        if let Some(input) = node.input(0).filter(|_| is_copy) {
            self.copies.insert(node.output(), self.original(input));
        }
        is_copy
    }

    fn output_kind(&self, node: &Node) -> Option<DataType> {
        let stated = |name| node.proto.attribute.iter().rfind(|attribute| attribute.name.as_deref() == Some(name));
        let stated_kind = |name| stated(name)?.i.filter(|&kind| kind != 0).map(|kind| DataType(kind as i32));
        if let Some(scale) = node.output_scale() {
            let unstated =
                if node.is("QuantizeLinear") { stated_kind("output_dtype") } else { self.input_kind(node, 0) };
            return self.input_kind(node, scale + 1).or(unstated).or(Some(DataType::UINT8));
        }
        match node.operator() {
            "Cast" => stated_kind("to"),
            "CastLike" | "DequantizeLinear" | "Where" => self.input_kind(node, 1),
            "Equal" => Some(DataType::BOOL),
            "Shape" => Some(DataType::INT64),
            "Constant" if stated("value_int").or(stated("value_ints")).is_some() => Some(DataType::INT64),
            "Constant" | "ConstantOfShape" => {
                stated("value").and_then(|value| value.t.as_ref()?.data_type).or(Some(DataType::FLOAT))
            }
            "QGemm" | "MatMulIntegerToFloat" => Some(DataType::FLOAT),
            _ => self.input_kind(node, 0),
        }
    }

    /// The name that a copy was made from.
    pub fn original(&self, name: &'a str) -> &'a str {
        self.copies.get(name).copied().unwrap_or(name)
    }

    pub fn kind(&self, name: &str) -> Option<DataType> {
        self.kinds.get(name).copied()
    }

    pub fn input_kind(&self, node: &Node, index: usize) -> Option<DataType> {
        self.kind(node.input(index)?)
    }

    pub fn is_variable(&self, node: &Node) -> bool {
        self.variable.contains(node.output())
    }

    pub fn has_variable_input(&self, node: &Node, index: usize) -> bool {
        node.input(index).is_some_and(|name| self.variable.contains(name))
    }

    pub fn has_dequantized_input(&self, node: &Node, index: usize) -> bool {
        node.input(index).is_some_and(|name| self.dequantized.contains(name))
    }

    /// Whether an input of a node is also one of the graph's, so that a caller may replace its stored value.
    pub fn has_replaceable_input(&self, node: &Node, index: usize) -> bool {
        self.graph.input.iter().any(|input| Some(name_of(input)) == node.input(index))
    }

    /// The node that makes a name, looking through copies.
    pub fn producer(&self, name: &'a str) -> Option<&Node<'a>> {
        self.producers.get(self.original(name)).map(|&place| &self.nodes[place])
    }

    /// The node that makes one input of a node.
    pub fn before(&self, node: &Node<'a>, index: usize) -> Option<&Node<'a>> {
        self.producer(node.input(index)?)
    }

    /// Each use of a name or of its copies. `None` is its use as the graph's output, or by a node that is not needed.
    pub fn readers(&self, name: &'a str) -> impl ExactSizeIterator<Item = Option<&Node<'a>>> {
        let places = self.readers.get(self.original(name)).map_or(&[][..], Vec::as_slice);
        places.iter().map(|&place| self.nodes.get(place))
    }

    pub fn only_reader(&self, node: &Node<'a>) -> Option<&Node<'a>> {
        let mut readers = self.readers(node.output());
        if readers.len() == 1 { readers.next()? } else { None }
    }

    /// The nodes from the output back along each one's first input.
    pub fn trunk(&self) -> impl Iterator<Item = &Node<'a>> {
        std::iter::successors(self.producer(self.output), |node| self.before(node, 0))
    }

    /// A final softmax, and then the nodes that only store or reshape its result. Empty if there is none.
    pub fn softmax_tail(&self) -> Vec<&Node<'a>> {
        let mut tail = Vec::new();
        for node in self.trunk() {
            tail.push(node);
            match node.operator() {
                "Softmax" | "LogSoftmax" | "QLinearSoftmax" => return tail.into_iter().rev().collect(),
                "Cast" | "QuantizeLinear" | "DequantizeLinear" | "Reshape" | "Flatten" | "Squeeze" | "Log" => {}
                _ => break,
            }
        }
        Vec::new()
    }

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

    /// Empty unless activations are quantized.
    pub fn engines(&self) -> Vec<Engine> {
        let is_on_codes = |node: &Node| node.is("QuantizeLinear") || node.is("DequantizeLinear") || node.is_integer();
        match self.nodes.iter().any(|node| is_on_codes(node) && self.is_variable(node)) {
            true => vec![Engine::OnnxruntimeAvx2, Engine::OnnxruntimeVnni, Engine::Simulated],
            false => Vec::new(),
        }
    }

    /// Whether a graph that needs no engine is read in another way under this one.
    pub fn is_changed_by(&self, engine: Engine) -> bool {
        let is_narrow = |kind| matches!(kind, DataType::FLOAT16 | DataType::BFLOAT16);
        let is_product = |node: &Node| node.is("MatMul") || node.is("Gemm");
        match engine {
            Engine::Float32 => self.variable.iter().filter_map(|name| self.kind(name)).any(is_narrow),
            Engine::Simulated => self.nodes.iter().any(|node| is_product(node) && self.has_dequantized_input(node, 1)),
            _ => false,
        }
    }
}

/// The nodes that `output` depends on, in the file's order as far as each can follow those that it reads.
fn sorted<'a>(graph: &'a GraphProto, output: &str) -> Result<Vec<Node<'a>>> {
    let node = |index: usize| Node::new(index, &graph.node[index]);
    let mut producers = HashMap::new();
    for index in 0..graph.node.len() {
        for name in node(index).outputs() {
            ensure!(producers.insert(name, index).is_none(), "at {}: its output `{name}` exists already", node(index));
        }
    }
    // For each node that is needed, how many of its inputs are still to be made.
    let (mut waiting, mut readers) = (HashMap::new(), vec![Vec::new(); graph.node.len()]);
    let mut unvisited = Vec::from_iter(producers.get(output).copied());
    while let Some(index) = unvisited.pop() {
        if waiting.contains_key(&index) {
            continue;
        }
        let sources: Vec<usize> = node(index).inputs().filter_map(|name| producers.get(name).copied()).collect();
        sources.iter().for_each(|&source| readers[source].push(index));
        waiting.insert(index, sources.len());
        unvisited.extend(sources);
    }
    let mut ready: BinaryHeap<_> =
        waiting.iter().filter(|(_, count)| **count == 0).map(|(&index, _)| Reverse(index)).collect();
    let mut nodes = Vec::new();
    while let Some(Reverse(index)) = ready.pop() {
        nodes.push(node(index));
        for &reader in &readers[index] {
            let count = waiting.entry(reader).or_default();
            *count -= 1;
            ready.extend((*count == 0).then_some(Reverse(reader)));
        }
    }
    ensure!(nodes.len() == waiting.len(), "its nodes read each other in a circle");
    Ok(nodes)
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
