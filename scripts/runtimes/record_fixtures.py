"""Writes tests/fixtures/drawn: small ONNX and TFLite files, and what their runtimes give on them.

From the project's root, on an x86 processor:

    python -m scripts.runtimes.record_fixtures

It keeps the records of the engines that it cannot run. So run it with and without VNNI, and with LiteRT 2.4 and 2.5.
"""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import onnx
import tensorflow as tf

from . import keras_routes, onnx_networks, onnx_routes, tflite_file, tflite_networks
from .harness import Floats, Table, processor_isa

FOLDER = Path("tests/fixtures/drawn")
IMAGE = (4, 5, 7)
INPUTS = ((np.arange(6 * 140) ** 2 * 31 % 257) / 64 - 2).astype(np.float32).reshape(6, *IMAGE)
INTEGER_LAYERS = {"QLinearConv", "QLinearMatMul", "QGemm", "MatMulIntegerToFloat"}


def case(file: Path, engine: str | None, outputs: Floats, **more: object) -> Table:
    """A weighted sum of each input's outputs stands for them all."""
    rows = outputs.reshape(len(INPUTS), -1).astype(np.float64)
    sums = rows @ (np.arange(rows.shape[1]) % 7 + 1)
    return {"file": file.name, "engine": engine, "sums": sums.round(5).tolist(), **more}


class Graph(onnx_networks.Drawing):
    def __init__(self, opset: int = 21) -> None:
        super().__init__(np.random.default_rng(0))
        self.opset, self.input = opset, onnx_networks.Tensor("x", IMAGE[0], IMAGE[1:])

    def pair(self, x: str, scale: float = 0.02, zero: int = 120) -> str:
        grid = np.float32(scale), np.uint8(zero)
        return self.node("DequantizeLinear", self.node("QuantizeLinear", x, *grid), *grid)

    def codes(self, *shape: int, kind: Any = np.int8, scale: float = 0.004) -> str:
        return self.node(
            "DequantizeLinear", self.random.integers(-99, 99, shape).astype(kind), np.float32(scale), kind(0)
        )

    def on_codes(self, *bias: Any) -> str:
        return self.node("Conv", self.pair("x"), self.codes(3, 4, 1, 1), *bias)

    def rows(self) -> str:
        return self.pair(self.node("Flatten", "x"))

    def two_forms(self) -> str:
        grids = np.float32(0.02), np.uint8(120), np.float32(1 / 256), np.uint8(0)
        codes = self.node(
            "QLinearSigmoid", self.node("QuantizeLinear", "x", *grids[:2]), *grids, domain="com.microsoft"
        )
        return self.pair(self.node("Conv", self.node("DequantizeLinear", codes, *grids[2:]), self.normal(3, 4, 1, 1)))

    def probabilities(self) -> str:
        logits = self.pair(self.node("MatMul", self.rows(), self.codes(140, 5, scale=0.001)))
        return self.pair(self.node("Softmax", logits), 1 / 255, 0)


# Quantizers placed by hand, where ONNX Runtime's optimiser does what the file does not show.
PLACED: dict[str, Callable[[Graph], str]] = {
    "conv_bias_of_own_scale": lambda g: g.pair(g.on_codes(g.codes(3, kind=np.int32, scale=0.003))),
    "gemm_bias_of_own_scale": lambda g: g.pair(
        g.node("Gemm", g.rows(), g.codes(140, 5, scale=0.001), g.codes(5, kind=np.int32, scale=0.003))
    ),
    "float_bias_before_relu": lambda g: g.pair(g.node("Relu", g.on_codes(g.normal(3)))),
    "float_weights_after_integer_node": Graph.two_forms,
    "quantizer_after_pool": lambda g: g.pair(g.node("MaxPool", g.on_codes(), kernel_shape=[2, 2])),
    "clip_within_half_a_step": lambda g: g.pair(
        g.node("Clip", g.on_codes(), np.float32(0), np.float32(1)), 0.003925, 0
    ),
    "gemm_without_quantizer": lambda g: g.node("Gemm", g.rows(), g.codes(140, 5)),
    "matmul_without_quantizer": lambda g: g.node("MatMul", g.rows(), g.codes(140, 5)),
    "final_softmax": Graph.probabilities,
    "inner_softmax": lambda g: g.pair(g.node("MatMul", g.probabilities(), g.codes(5, 20, scale=0.03)), 0.01),
}


def onnx_case(file: Path) -> Table:
    scratch = FOLDER / "scratch.onnx"
    onnx_routes.session(file, optimised=scratch)
    operators = [node.op_type for node in onnx.load(scratch).graph.node]
    scratch.unlink()
    engine = f"onnxruntime-{processor_isa()}" if "QuantizeLinear" in operators else None
    return case(
        file, engine, onnx_routes.run(file, INPUTS), integer_layers=sum(name in INTEGER_LAYERS for name in operators)
    )


def onnx_cases() -> Iterator[Table]:
    for name, build in PLACED.items():
        graph = Graph()
        onnx.save(graph.ended_at(build(graph)), file := FOLDER / f"{name}.onnx")
        yield onnx_case(file)
    for opset, settings in (13, None), (20, {}), (21, onnx_routes.UNSIGNED):
        graph = Graph(opset)
        x = graph.input
        for block in graph.residual, graph.branches, graph.shuffle, graph.gated, graph.padded, graph.enlarged:
            x = block(x)
        for kind in "SiLU", "HardSwish", "GELU":
            x = graph.activation(x, kind)
        onnx.save(graph.ended_at(x.name), file := FOLDER / f"blocks_{opset}.onnx")
        if settings is not None:
            onnx_routes.static(**settings)(file, file, INPUTS, graph)
        yield onnx_case(file)


def litert_cases(file: Path, kind: Any) -> Iterator[Table]:
    for engine in ["litert-xnnpack"] if kind is np.float32 else tflite_file.RESOLVERS:
        outputs = tflite_file.run(file, engine, INPUTS.transpose(0, 2, 3, 1))
        yield case(file, None if kind is np.float32 else tflite_file.with_release(engine), outputs)


def keras_cases() -> Iterator[Table]:
    """The layers that the converter writes in roundabout ways, since it leaves the batch size open."""
    keras.utils.set_random_seed(0)
    layers, first = keras.layers, keras.Input((*IMAGE[1:], IMAGE[0]))
    x = layers.Conv2D(3, 3, padding="same", dilation_rate=(2, 3), name="dilated")(layers.Rescaling(0.5, 0.25)(first))
    x = layers.Dense(2, name="pixels")(layers.UpSampling2D((2, 1))(x))
    x = layers.Conv1D(2, 3, padding="causal", dilation_rate=4, name="causal")(layers.Reshape((-1, 2))(x))
    model = keras.Model(first, layers.Flatten()(layers.UpSampling1D(2)(x)))
    for kind, settings in (np.float32, {}), (np.int8, keras_routes.int8(tf.int8, INPUTS.transpose(0, 2, 3, 1))):
        (file := FOLDER / f"keras_{kind.__name__}.tflite").write_bytes(keras_routes.convert(model, settings))
        yield from litert_cases(file, kind)


def tflite_cases() -> Iterator[Table]:
    def recorded(name: str, drawing: tflite_networks.Drawing) -> Iterator[Table]:
        drawing.writer.save(file := FOLDER / f"{name}.tflite")
        return litert_cases(file, drawing.kind)

    def start(seed: int, kind: Any) -> tflite_networks.Drawing:
        drawing = tflite_networks.Drawing(seed, kind)
        drawing.shape = (1, *IMAGE[1:], IMAGE[0])
        return drawing

    # One block each, so that a wrong tie shows in the output.
    for index in range(len(start(0, np.int8).blocks())):
        drawing = start(index, np.int8)
        block = drawing.blocks()[index]
        block(drawing.conv(drawing.tensor(drawing.shape, drawing.grid()), 18))
        yield from recorded(block.__name__, drawing)
    for kind in np.int8, np.float32:
        drawing = start(0, kind)
        first = x = drawing.tensor(drawing.shape, drawing.grid())
        for name in tflite_networks.ACTIVATIONS:
            x = drawing.joined(x, drawing.activation(first, name))
        yield from recorded(f"activations_{kind.__name__}", drawing)
    # Whole networks, with each type of input and output.
    for seed, kind in (0, np.int8), (3, np.int8), (11, np.int8), (2, np.float32):
        drawing = start(seed, kind)
        drawing.model(softmax=kind is np.int8 and seed != 0)
        yield from recorded(f"network_{seed}", drawing)


def write_refused() -> None:
    """TFLite files of one operator that `auditor` must refuse."""
    shape = (1, *IMAGE[1:], IMAGE[0])
    for name, kind in ("dynamic", np.float32), ("uint8", np.uint8), ("int16", np.int16), ("operator", np.float32):
        writer = tflite_file.Writer()
        first, last = (writer.tensor(shape, kind, None if kind is np.float32 else 0.1) for _ in range(2))
        if name == "dynamic":
            weights = writer.constant(np.ones((4, 1, 1, 4), np.int8), 0.1)
            writer.operator("CONV_2D", [first, weights], [last], "Conv2D", strideH=1, strideW=1)
        else:
            writer.operator("RSQRT" if name == "operator" else "RELU", [first], [last])
        writer.save(FOLDER / f"refused_{name}.tflite")


FOLDER.mkdir(exist_ok=True)
write_refused()
cases = [*onnx_cases(), *tflite_cases(), *keras_cases()]
engines = {case["engine"] for case in cases}
cases += [old for old in json.loads((FOLDER / "recorded.json").read_text()) if old["engine"] not in engines]
(FOLDER / "recorded.json").write_text("[\n" + ",\n".join(map(json.dumps, cases)) + "\n]\n")
