//! An exported program: its one input, its one output, and the operators between them.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, bail, ensure};

use super::schema::{self, Exported, Graph, Node, TensorMeta};
use crate::import::{archive::Archive, lowering::families::ensure_supported_family};

const MOST_NODES: usize = 1 << 15;
const SCHEMA_MAJOR: u32 = 8;

/// Operators whose result may share its values with their first input.
const VIEWS: [&str; 28] = [
    "alias",
    "chunk",
    "contiguous",
    "detach",
    "dropout",
    "expand",
    "expand_as",
    "feature_dropout",
    "flatten",
    "narrow",
    "permute",
    "reshape",
    "reshape_as",
    "select",
    "slice",
    "split",
    "split_with_sizes",
    "squeeze",
    "t",
    "to",
    "transpose",
    "type_as",
    "unbind",
    "unflatten",
    "unsqueeze",
    "view",
    "view_as",
    "alpha_dropout",
];

/// The name under which a stored tensor is listed.
pub enum Stored<'p> {
    /// A parameter or a buffer, of which one that is not persistent is stored as a constant.
    Weight(&'p str),
    Constant(&'p str),
}

/// The archive's entry that holds the graph.
pub const GRAPH: &str = "models/model.json";

pub fn read(archive: &mut Archive) -> Result<Exported> {
    ensure!(
        archive.has(GRAPH) && archive.has("data/weights/model_weights_config.json"),
        "it is a compiled package, or was exported by an older PyTorch: save the result of `torch.export.export` \
         with `torch.export.save` in a current one"
    );
    let exported: Exported = schema::read(archive, GRAPH)?;
    let major = exported.schema_version.major;
    ensure!(major == SCHEMA_MAJOR, "its schema is of version {major}, and only {SCHEMA_MAJOR} is supported");
    ensure!(exported.graph_module.graph.nodes.len() <= MOST_NODES, "it has more than the limit of {MOST_NODES} nodes");
    Ok(exported)
}

pub struct Program<'p> {
    pub graph: &'p Graph,
    pub input: &'p str,
    pub output: &'p str,
    /// Those that the output needs, in order.
    pub nodes: Vec<&'p Node>,
    pub stored: HashMap<&'p str, Stored<'p>>,
    /// From the last to the first.
    readers: HashMap<&'p str, Vec<&'p Node>>,
    makers: HashMap<&'p str, &'p Node>,
}

impl<'p> Program<'p> {
    pub fn of(exported: &'p Exported) -> Result<Self> {
        let (graph, signature) = (&exported.graph_module.graph, &exported.graph_module.signature);
        let (mut inputs, mut stored) = (Vec::new(), HashMap::new());
        for (kind, spec) in signature.input_specs.iter().flatten() {
            let listed = |key: &str| spec[key].as_str().context("its signature is malformed");
            let place = match kind.as_str() {
                "parameter" => Stored::Weight(listed("parameter_name")?),
                "buffer" if spec["persistent"] == true => Stored::Weight(listed("buffer_name")?),
                "buffer" => Stored::Constant(listed("buffer_name")?),
                "tensor_constant" => Stored::Constant(listed("tensor_constant_name")?),
                _ => {
                    inputs.extend(spec["arg"]["as_tensor"]["name"].as_str());
                    continue;
                }
            };
            stored.insert(spec["arg"]["name"].as_str().context("its signature is malformed")?, place);
        }
        let [input] = inputs[..] else { bail!("it takes {} tensors, and must take one", inputs.len()) };
        let outputs: Vec<_> = signature.output_specs.iter().flatten().collect();
        ensure!(
            outputs.iter().all(|(kind, _)| ["user_output", "user_input_mutation"].contains(&kind.as_str())),
            "it changes its own state as it runs: export it after `model.eval()`"
        );
        let outputs: Vec<_> = outputs.into_iter().filter(|(kind, _)| *kind == "user_output").collect();
        let [(_, output)] = outputs[..] else { bail!("it gives {} outputs, and must give one", outputs.len()) };
        let output = output["arg"]["as_tensor"]["name"].as_str().context("its output is not a tensor")?;
        let mut program =
            Self { graph, input, output, nodes: Vec::new(), stored, readers: HashMap::new(), makers: HashMap::new() };
        program.keep_needed();
        program.ensure_supported_kind()?;
        program.ensure_no_stale_reads()?;
        Ok(program)
    }

    fn keep_needed(&mut self) {
        let mut needed = HashSet::from([self.output]);
        for node in self.graph.nodes.iter().rev() {
            if node.writes().any(|name| needed.contains(name)) {
                needed.extend(node.reads());
                node.reads().for_each(|name| self.readers.entry(name).or_default().push(node));
                self.makers.extend(node.writes().map(|name| (name, node)));
                self.nodes.push(node);
            }
        }
        self.nodes.reverse();
    }

    /// Names what makes a whole model unfit, before some lesser operator of it can be blamed.
    fn ensure_supported_kind(&self) -> Result<()> {
        for node in &self.nodes {
            ensure_supported_family(node.operator()).with_context(|| node.describe())?;
            let cause = match node.operator() {
                name if name.contains("choose_qparams") => {
                    "dynamic quantization picks its scales anew for each input, and is not supported: quantize statically"
                }
                name if name.contains("fake_quant") => "it is a prepared model: export the result of `convert_pt2e`",
                _ => continue,
            };
            bail!("{}: {cause}", node.describe());
        }
        Ok(())
    }

    /// The graph renames a tensor that an operator changes in place, but not the views that share its values.
    fn ensure_no_stale_reads(&self) -> Result<()> {
        // For each tensor, the one that owns its values and how often they had changed when it was made.
        let mut origins: HashMap<&str, (&str, usize)> = HashMap::new();
        let mut changes: HashMap<&str, Vec<&Node>> = HashMap::new();
        let ensure_fresh = |origins: &HashMap<&str, (&str, usize)>, changes: &HashMap<&str, Vec<&Node>>, name: &str| {
            let (owner, seen) = origins.get(name).copied().unwrap_or((name, 0));
            match changes.get(owner).and_then(|changes| changes.get(seen)) {
                Some(change) => bail!(
                    "{}: it changes `{name}` in place through a view: export `program.run_decompositions({{}})`",
                    change.describe()
                ),
                None => Ok(()),
            }
        };
        for node in &self.graph.nodes {
            if node.writes().any(|name| self.makers.contains_key(name)) {
                node.reads().try_for_each(|name| ensure_fresh(&origins, &changes, name))?;
            }
            let Some(first) = node.reads().next().filter(|_| node.is_in_place() || VIEWS.contains(&node.operator()))
            else {
                continue;
            };
            let owner = origins.get(first).map_or(first, |&(owner, _)| owner);
            let changes = changes.entry(owner).or_default();
            if node.is_in_place() && !["dropout", "detach"].contains(&node.operator()) {
                changes.push(node);
            }
            origins.extend(node.writes().map(|name| (name, (owner, changes.len()))));
        }
        ensure_fresh(&origins, &changes, self.output)
    }

    pub fn meta(&self, name: &str) -> Result<&'p TensorMeta> {
        self.graph.tensor_values.get(name).with_context(|| format!("the file does not describe the tensor `{name}`"))
    }

    pub fn readers(&self, name: &str) -> &[&'p Node] {
        self.readers.get(name).map_or(&[], Vec::as_slice)
    }

    /// The one operator that reads a node's result, if that is all that becomes of it.
    pub fn only_reader(&self, node: &Node) -> Option<&'p Node> {
        match self.readers(node.writes().next().filter(|&name| name != self.output)?) {
            [only] => Some(only),
            _ => None,
        }
    }

    pub fn is_last_reader(&self, node: &Node, name: &str) -> bool {
        self.readers(name).first().is_some_and(|&last| std::ptr::eq(last, node))
    }

    pub fn maker(&self, name: &str) -> Option<&'p Node> {
        self.makers.get(name).copied()
    }

    /// From the output back to a final softmax, the operators that only store or reshape its result.
    pub fn softmax_tail(&self) -> Vec<&'p Node> {
        let mut tail = Vec::new();
        for &node in self.nodes.iter().rev() {
            tail.push(node);
            match node.operator() {
                "softmax" | "_softmax" | "log_softmax" | "_log_softmax" => return tail,
                QUANTIZE | DEQUANTIZE | "view" | "reshape" | "flatten" | "squeeze" | "to" | "_to_copy" | "log" => {}
                _ => break,
            }
        }
        Vec::new()
    }

    /// The quantizers of tensors that depend on the input.
    pub fn activation_quantizers(&self) -> impl Iterator<Item = &'p Node> {
        let mut varying = HashSet::from([self.input]);
        self.nodes.iter().copied().filter(move |node| {
            let varies = node.reads().any(|name| varying.contains(name));
            varying.extend(node.writes().filter(|_| varies));
            varies && node.operator() == QUANTIZE
        })
    }
}

pub const QUANTIZE: &str = "quantized_decomposed.quantize_per_tensor";
pub const DEQUANTIZE: &str = "quantized_decomposed.dequantize_per_tensor";
