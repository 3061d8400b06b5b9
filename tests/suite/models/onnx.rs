//! ONNX graphs that are small enough to work out by hand.

use auditor::{
    graph::{Precision, Shape},
    import::{self, Arithmetic, Engine, ModelSpec},
};
use rten_onnx::onnx::{
    AttributeProto, DataLocation, DataType, Dimension, GraphProto, ModelProto, NodeProto, OperatorSetIdProto,
    StringStringEntryProto, TensorProto, TensorShapeProto, TypeProto, TypeProtoTensor, ValueInfoProto,
};

use super::{IMAGE, assert_refused, outputs, spec};
use crate::support::Scratch;

/// A chain of nodes from the input `x`. Each is named `step N`, and its output `N`.
pub struct Chain {
    graph: GraphProto,
    scratch: Scratch,
}

impl Chain {
    pub fn new(input: &[i64]) -> Self {
        let dim = input.iter().map(|&size| Dimension { dim_value: Some(size), dim_param: None }).collect();
        let tensor_type =
            Some(TypeProtoTensor { elem_type: Some(DataType::FLOAT), shape: Some(TensorShapeProto { dim }) });
        let input = ValueInfoProto { name: Some("x".into()), r#type: Some(TypeProto { tensor_type, sequence: None }) };
        Self { graph: GraphProto { input: vec![input], ..Default::default() }, scratch: Scratch::new() }
    }

    pub fn then(mut self, operator: &str, constants: Vec<TensorProto>, attribute: Vec<AttributeProto>) -> Self {
        let index = self.graph.node.len();
        let mut input = vec![index.checked_sub(1).map_or("x".into(), |last| last.to_string())];
        for constant in constants {
            input.push(format!("{index}.{}", input.len()));
            self.graph.initializer.push(TensorProto { name: input.last().cloned(), ..constant });
        }
        let (name, op_type, output) = (Some(format!("step {index}")), Some(operator.into()), vec![index.to_string()]);
        self.graph.node.push(NodeProto { domain: None, name, input, output, op_type, attribute });
        self.graph.output = vec![ValueInfoProto { name: Some(index.to_string()), r#type: None }];
        self
    }

    pub fn spec(&self) -> ModelSpec {
        let opset_import = vec![OperatorSetIdProto { domain: None, version: Some(21) }];
        let model =
            ModelProto { ir_version: Some(10), graph: Some(self.graph.clone()), opset_import, ..Default::default() };
        ModelSpec { file: self.scratch.write("models/model.onnx", model.write_buf().unwrap()), ..ModelSpec::default() }
    }

    fn run(&self, input: &[f32]) -> Vec<f64> {
        outputs(&import::load(&self.spec()).unwrap(), input)
    }
}

pub fn floats(dims: &[i64], values: &[f32]) -> TensorProto {
    TensorProto { dims: dims.into(), data_type: Some(DataType::FLOAT), float_data: values.into(), ..Default::default() }
}

pub fn ints(values: &[i64]) -> TensorProto {
    let dims = vec![values.len() as i64];
    TensorProto { dims, data_type: Some(DataType::INT64), int64_data: values.into(), ..Default::default() }
}

fn attribute(name: &str) -> AttributeProto {
    AttributeProto { name: Some(name.into()), ..Default::default() }
}

fn int(name: &str, value: i64) -> AttributeProto {
    AttributeProto { i: Some(value), ..attribute(name) }
}

fn text(name: &str, value: &str) -> AttributeProto {
    AttributeProto { s: Some(value.into()), ..attribute(name) }
}

#[test]
fn pools_that_runtimes_disagree_on_are_refused() {
    let pair = |name, size| AttributeProto { ints: vec![size; 2], ..attribute(name) };
    for (operator, setting) in [
        ("MaxPool", pair("dilations", 2)),
        ("MaxPool", pair("strides", 4)),
        ("AveragePool", int("count_include_pad", 1)),
    ] {
        let attributes = vec![pair("kernel_shape", 2), text("auto_pad", "SAME_UPPER"), setting];
        assert_refused(&Chain::new(&[1, 1, 8, 8]).then(operator, vec![], attributes).spec(), "runtimes disagree");
    }
}

#[test]
fn gemm_applies_alpha_beta_and_its_transpositions() {
    let scales =
        [("alpha", 2.0), ("beta", 0.5)].map(|(name, value)| AttributeProto { f: Some(value), ..attribute(name) });
    let gemm = |transposed| {
        let constants = vec![floats(&[2, 2], &[1.0, 2.0, 3.0, 4.0]), floats(&[2], &[10.0, 20.0])];
        Chain::new(&[1, 2])
            .then("Gemm", constants, [&scales[..], &[int("transB", transposed)]].concat())
            .run(&[1.0, -1.0])
    };
    assert_eq!([gemm(0), gemm(1)], [[1.0, 6.0], [3.0, 8.0]]);
}

#[test]
fn normalisation_broadcasts_over_a_transposed_view() {
    let chain = Chain::new(&[1, 2, 1, 2])
        .then("Transpose", vec![], vec![AttributeProto { ints: vec![0, 2, 3, 1], ..attribute("perm") }])
        .then("Sub", vec![floats(&[2], &[1.0, 10.0])], vec![])
        .then("Div", vec![floats(&[2, 1], &[2.0, 4.0])], vec![]);
    assert_eq!(chain.run(&[3.0, 9.0, 16.0, 26.0]), [1.0, 3.0, 2.0, 4.0]);
}

#[test]
fn slices_run_backwards_and_padding_stays_zero_until_it_is_shifted() {
    let chain = Chain::new(&[1, 5])
        .then("Slice", vec![ints(&[-1]), ints(&[i64::MIN]), ints(&[1]), ints(&[-2])], vec![])
        .then("Pad", vec![ints(&[0, 1, 0, 0])], vec![])
        .then("Add", vec![floats(&[], &[0.5])], vec![]);
    assert_eq!(chain.run(&[1.0, 2.0, 3.0, 4.0, 5.0]), [0.5, 5.5, 3.5, 1.5]);
}

#[test]
fn a_shape_is_worked_out_from_constants() {
    // [1, -1] becomes [1, 2] as an exporter would make it, and the input is expanded to that.
    let mut chain = Chain::new(&[1, 1])
        .then("Equal", vec![ints(&[1, -1]), ints(&[-1])], vec![])
        .then("Where", vec![ints(&[-3]), ints(&[1, -1])], vec![])
        .then("Mod", vec![ints(&[5])], vec![])
        .then("Expand", vec![], vec![]);
    chain.graph.node[0].input.remove(0);
    chain.graph.node[3].input.insert(0, "x".into());
    assert_eq!(chain.run(&[3.0]), [3.0, 3.0]);
    assert_refused(&Chain::new(&[1, 1]).then("Ceil", vec![], vec![]).spec(), "Ceil is supported only on constants");
}

#[test]
fn four_bit_weights_unpack_with_their_sign_and_block() {
    let codes = TensorProto {
        dims: vec![1, 4],
        data_type: Some(DataType::INT4),
        int32_data: vec![0x7f, 0x18],
        ..Default::default()
    };
    let mut chain = Chain::new(&[1, 4])
        .then("DequantizeLinear", vec![codes, floats(&[1, 2], &[1.0, 0.5])], vec![int("block_size", 2)])
        .then("Mul", vec![], vec![]);
    chain.graph.node[0].input.remove(0);
    chain.graph.node[1].input.push("x".into());
    assert_eq!(chain.run(&[1.0; 4]), [-1.0, 7.0, -4.0, 0.5]);
}

#[test]
fn a_final_softmax_is_left_out_and_a_fixed_batch_is_one_image() {
    let chain =
        Chain::new(&[16, 1, 1, 2]).then("Reshape", vec![ints(&[16, -1])], vec![]).then("LogSoftmax", vec![], vec![]);
    assert!(import::load(&chain.spec()).unwrap().softmax_stripped);
    assert_eq!(chain.run(&[1.0, 2.0]), [1.0, 2.0]);
}

#[test]
fn the_input_must_fit_the_images() {
    let keras = import::load(&ModelSpec { input: None, ..spec("keras.onnx", None) }).unwrap();
    assert_eq!((keras.graph.input_shape(), &keras.input_order[..4]), (IMAGE, &[0, 64, 128, 1][..]));
    assert_refused(
        &ModelSpec { input: Some(Shape::new(3, 4, 16)), ..spec("keras.onnx", None) },
        "but the images are 3×4×16",
    );
    let flat = Chain::new(&[1, 192]).then("Relu", vec![], vec![]);
    assert_eq!(import::load(&ModelSpec { input: Some(IMAGE), ..flat.spec() }).unwrap().graph.input_shape(), IMAGE);
}

#[test]
fn what_is_not_understood_is_refused_by_node_name() {
    for (operator, constants, attributes, cause) in [
        ("Erf", vec![], vec![], "at node `step 0` (Erf): the operator Erf is supported only in a GELU"),
        ("Attention", vec![], vec![], "models with attention"),
        ("LayerNormalization", vec![], vec![], "the operator LayerNormalization is not supported"),
        ("Relu", vec![], vec![int("leak", 1)], "at node `step 0` (Relu): its attribute `leak` is not supported"),
        ("DynamicQuantizeLinear", vec![], vec![], "Dynamic quantization"),
        ("MatMul", vec![floats(&[2, 1], &[1.0, f32::NAN])], vec![], "the tensor `0.1`: it holds NaN"),
        ("MatMul", vec![floats(&[3, 1], &[1.0; 3])], vec![], "does not fit its input"),
        ("Pad", vec![ints(&[0, 2, 0, 0])], vec![text("mode", "reflect")], "more than it can reflect"),
        ("Softmax", vec![], vec![int("axis", 0)], "only over all of its input"),
    ] {
        assert_refused(&Chain::new(&[1, 2]).then(operator, constants, attributes).spec(), cause);
    }
}

fn codes(dims: &[i64], kind: DataType, values: &[i32]) -> TensorProto {
    TensorProto { dims: dims.into(), data_type: Some(kind), int32_data: values.into(), ..Default::default() }
}

/// The scale 1/4 and the zero point 8 of uint8 codes.
fn quarters() -> Vec<TensorProto> {
    vec![floats(&[], &[0.25]), codes(&[], DataType::UINT8, &[8])]
}

fn under(engine: Engine, chain: &Chain) -> ModelSpec {
    ModelSpec { engine: Some(engine), ..chain.spec() }
}

#[test]
fn a_product_with_only_its_weights_quantized_is_refused_unless_it_is_simulated() {
    let product = |operator, attributes| {
        let weights = vec![codes(&[2, 2], DataType::INT8, &[1, 2, 3, 4]), floats(&[], &[0.5])];
        let mut chain =
            Chain::new(&[1, 2]).then("DequantizeLinear", weights, vec![]).then(operator, vec![], attributes);
        chain.graph.node[0].input.remove(0);
        chain.graph.node[1].input.insert(0, "x".into());
        chain
    };
    for chain in [product("MatMul", vec![]), product("Gemm", vec![])] {
        assert_refused(&chain.spec(), "MatMulNBits");
        assert_eq!(outputs(&import::load(&under(Engine::Simulated, &chain)).unwrap(), &[1.0, 1.0]), [2.0, 3.0]);
    }
    assert_eq!(product("Gemm", vec![int("transB", 1)]).run(&[1.0, 1.0]), [1.5, 3.5]);
}

#[test]
fn a_fusion_that_cannot_be_predicted_is_refused() {
    let pair = |chain: Chain, grid: Vec<_>| {
        chain.then("QuantizeLinear", grid.clone(), vec![]).then("DequantizeLinear", grid, vec![])
    };
    let finer = vec![floats(&[], &[0.1]), codes(&[], DataType::UINT8, &[8])];
    let twice = pair(pair(Chain::new(&[1, 2]), quarters()), finer);
    assert_refused(&twice.spec(), "set `engine`");
    assert_refused(&under(Engine::OnnxruntimeAvx2, &twice), "optimized_model_filepath");
    assert!(import::load(&under(Engine::Simulated, &twice)).is_ok());
    let idle = pair(Chain::new(&[1, 2]), quarters()).then("Mul", vec![floats(&[], &[1.0])], vec![]).then(
        "Sigmoid",
        vec![],
        vec![],
    );
    assert_refused(
        &under(Engine::OnnxruntimeVnni, &pair(idle, quarters())),
        "the Mul before it may be merged or removed",
    );
}

#[test]
fn nodes_come_in_any_order_but_not_in_a_circle() {
    let mut chain =
        Chain::new(&[1, 2]).then("Neg", vec![], vec![]).then("Relu", vec![], vec![]).then("Neg", vec![], vec![]);
    chain.graph.node.reverse();
    assert_eq!(chain.run(&[-1.0, 2.0]), [-1.0, 0.0]);
    chain.graph.node[2].input[0] = "2".into();
    assert_refused(&chain.spec(), "in a circle");
}

#[test]
fn a_cast_to_float16_marks_the_layers_that_run_in_it() {
    let cast = |chain: Chain, kind: DataType| {
        chain.then("Cast", vec![], vec![int("to", kind.0.into()), text("round_mode", "up")])
    };
    assert_eq!(import::load(&cast(Chain::new(&[1, 2]), DataType::FLOAT).spec()).unwrap().graph.nodes().len(), 1);
    let narrow = cast(Chain::new(&[1, 2]).then("Relu", vec![], vec![]), DataType::FLOAT16).then("Tanh", vec![], vec![]);
    let chain = cast(narrow, DataType::FLOAT).then("Sigmoid", vec![], vec![]);
    let model = import::load(&chain.spec()).unwrap();
    let is_narrow: Vec<_> = model.graph.nodes().iter().map(|node| node.precision == Precision::Float16).collect();
    assert_eq!(is_narrow, [false, false, true, true, false]);
    assert_eq!(import::load(&under(Engine::Float32, &chain)).unwrap().arithmetic, Arithmetic::Widened);
}

#[test]
fn an_integer_input_is_in_codes_and_an_integer_output_is_dequantized() {
    let mut chain = Chain::new(&[1, 3])
        .then("DequantizeLinear", quarters(), vec![])
        .then("Mul", vec![floats(&[], &[0.4])], vec![])
        .then("QuantizeLinear", quarters(), vec![]);
    chain.graph.input[0].r#type.as_mut().unwrap().tensor_type.as_mut().unwrap().elem_type = Some(DataType::UINT8);
    let model = import::load(&under(Engine::Simulated, &chain)).unwrap();
    assert_eq!(outputs(&model, &[-5.0, 18.0, 12.2]), [-0.75, 1.0, 0.5]);
    assert_refused(
        &under(Engine::Simulated, &chain.then("Neg", vec![], vec![])),
        "the operator Neg is not supported on",
    );
}

#[test]
fn a_sequence_is_convolved_and_pooled_along_its_length() {
    let list = |name, ints: &[i64]| AttributeProto { ints: ints.into(), ..attribute(name) };
    let chain = Chain::new(&[1, 2, 4])
        .then("Conv", vec![floats(&[1, 2, 2], &[1.0, 2.0, 0.0, -1.0])], vec![list("pads", &[1, 0])])
        .then("MaxPool", vec![], vec![list("kernel_shape", &[2]), list("strides", &[2])]);
    assert_eq!(import::load(&chain.spec()).unwrap().graph.input_shape(), Shape::new(2, 1, 4));
    assert_eq!(chain.run(&[1.0, 2.0, 3.0, 4.0, 0.0, 1.0, 0.0, 5.0]), [4.0, 8.0]);
}

#[test]
fn a_dense_layer_takes_each_row_and_a_batch_is_not_mixed() {
    let chain = Chain::new(&[1, 2, 2]).then("MatMul", vec![floats(&[2, 1], &[1.0, 10.0])], vec![]);
    assert_eq!(chain.run(&[1.0, 2.0, 3.0, 4.0]), [21.0, 43.0]);
    assert_refused(&Chain::new(&[2, 3]).then("Reshape", vec![ints(&[1, 6])], vec![]).spec(), "taken to be a batch");
}

#[test]
fn external_data_stays_inside_the_folder() {
    let external = |location: &str| {
        let external_data = vec![StringStringEntryProto { key: Some("location".into()), value: Some(location.into()) }];
        let tensor = TensorProto { external_data, data_location: Some(DataLocation::EXTERNAL), ..floats(&[1], &[]) };
        let chain = Chain::new(&[1, 1]).then("Add", vec![tensor], vec![]);
        chain.scratch.write("models/inside", 2f32.to_le_bytes());
        let _outside = chain.scratch.write("outside", 2f32.to_le_bytes());
        #[cfg(unix)]
        std::os::unix::fs::symlink(_outside, chain.scratch.path("models/link")).unwrap();
        chain
    };
    assert_eq!(external("inside").run(&[1.0]), [3.0]);
    let absolute = external("inside");
    for location in [
        "../outside",
        absolute.scratch.path("outside").to_str().unwrap(),
        #[cfg(unix)]
        "link",
    ] {
        assert_refused(&external(location).spec(), "outside the model's folder");
    }
    assert_refused(&external("missing").spec(), "its external data missing");
}
