//! Models that take the same image in different orders, and the VNN-LIB files that describe it.

use rten_onnx::onnx::{
    AttributeProto, DataType, Dimension, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, TensorProto,
    TensorShapeProto, TypeProto, TypeProtoTensor, ValueInfoProto,
};

use crate::support::{Scratch, assert_contains, float_bytes, npy};

/// Of a 3×5×2 image.
const VALUES: usize = 30;

/// The sum of each input times `weight` of its place in the flattened tensor.
fn weighted_sum(sizes: &[i64], weight: impl Fn(usize) -> usize) -> Vec<u8> {
    let dim = sizes.iter().map(|&size| Dimension { dim_value: Some(size), dim_param: None }).collect();
    let tensor_type = Some(TypeProtoTensor { elem_type: Some(DataType::FLOAT), shape: Some(TensorShapeProto { dim }) });
    let node = |operator: &str, input: &[&str], output: &str| NodeProto {
        domain: None,
        name: Some(output.into()),
        input: input.iter().map(|&name| name.into()).collect(),
        output: vec![output.into()],
        op_type: Some(operator.into()),
        attribute: Vec::<AttributeProto>::new(),
    };
    let graph = GraphProto {
        input: vec![ValueInfoProto { name: Some("x".into()), r#type: Some(TypeProto { tensor_type, sequence: None }) }],
        output: vec![ValueInfoProto { name: Some("y".into()), r#type: None }],
        node: vec![node("Flatten", &["x"], "flat"), node("MatMul", &["flat", "w"], "y")],
        initializer: vec![TensorProto {
            name: Some("w".into()),
            dims: vec![VALUES as i64, 1],
            data_type: Some(DataType::FLOAT),
            float_data: (0..VALUES).map(|place| weight(place) as f32).collect(),
            ..Default::default()
        }],
        ..Default::default()
    };
    let opset_import = vec![OperatorSetIdProto { domain: None, version: Some(21) }];
    ModelProto { ir_version: Some(10), graph: Some(graph), opset_import, ..Default::default() }.write_buf().unwrap()
}

/// The place, with channels last, of a value in channel, row, column order.
fn last(planar: usize) -> usize {
    planar % 10 * 3 + planar / 10
}

/// One function of the image, in three files, with an image and a box.
fn twins() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("last.onnx", weighted_sum(&[1, 5, 2, 3], |place| place));
    scratch.write("flat.onnx", weighted_sum(&[1, 30], |place| place));
    scratch.write("first.onnx", weighted_sum(&[1, 3, 5, 2], last));
    scratch.write("image.npy", npy("<f4", "(1, 3, 5, 2)", &float_bytes((0..VALUES).map(|index| index as f32))));
    let bounds: String = (0..VALUES).map(|index| format!("(assert (<= 0 X_{index} {index}))\n")).collect();
    scratch.write("box.vnnlib", bounds);
    scratch
}

#[test]
fn compare_gives_a_flat_model_the_order_of_the_other() {
    let scratch = twins();
    for [original, variant] in [["last.onnx", "flat.onnx"], ["flat.onnx", "last.onnx"], ["last.onnx", "first.onnx"]] {
        let words = ["compare", original, variant, "--vnnlib", "box.vnnlib", "--json"];
        let job = scratch.run(words).expect_status(0).json();
        assert!(job["discrepancy"]["proved"].as_f64().unwrap() < 1e-6, "{original} {variant} {job}");
        assert_eq!(job["original"][0], (0..VALUES).map(|place| (place * place) as f64 / 2.0).sum::<f64>());
    }
}

#[test]
fn a_campaign_gives_a_flat_model_the_order_of_the_others_unless_they_differ() {
    let scratch = twins();
    let run = |original: &str, variants: &[&str]| {
        let variants: String = variants.iter().map(|file| format!("[[variant]]\nfile = '{file}.onnx'\n")).collect();
        let rest = "images = { source = 'image.npy' }\nregion = [{ radius = 0 }]\nrequire = { max_discrepancy = 0.1 }";
        scratch.write("a.toml", format!("{rest}\noriginal = {{ file = '{original}.onnx' }}\n{variants}"));
        scratch.run(["run", "a.toml"])
    };
    run("last", &["flat", "first"]).expect_status(0);
    run("flat", &["last"]).expect_status(0);
    run("first", &["flat"]).expect_status(1);
    assert_contains(&run("flat", &["last", "first"]).expect_status(2).stderr, "whose order is in doubt");
}

#[test]
fn two_networks_must_be_tied_at_the_same_channel_row_and_column() {
    let scratch = twins();
    let compare = |tie: &dyn Fn(usize) -> usize| {
        let mut text = String::from(
            "(declare-network f (declare-input A real [30]) (declare-output P real [1]))\n\
             (declare-network g (declare-input B real [30]) (declare-output Q real [1]))\n",
        );
        for index in 0..VALUES {
            text += &format!("(assert (<= 0 B[{index}] 1)) (assert (== A[{}] B[{index}]))\n", tie(index));
        }
        scratch.write("two.vnnlib", text);
        scratch.run(["compare", "last.onnx", "first.onnx", "--vnnlib", "two.vnnlib", "--max-discrepancy", "0.1"])
    };
    compare(&last).expect_status(0);
    assert_contains(&compare(&|index| index).expect_status(2).stderr, "they get different images");
}
