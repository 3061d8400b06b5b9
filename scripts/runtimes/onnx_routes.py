"""The routes through ONNX Runtime's tools. They need `onnx` and `onnxruntime`."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.float16 import convert_float_to_float16

from .harness import Case, Floats, Route, Table, Trial, Unusable
from .onnx_networks import Drawing

# Rewrites the first file into the second, given inputs to calibrate on.
Tool = Callable[[Path, Path, Floats, Drawing], None]

logging.disable(logging.WARNING)
onnxruntime.set_default_logger_severity(4)


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, inputs: Floats) -> None:
        self.feeds = iter([{"x": image[None]} for image in inputs])

    def get_next(self) -> dict[str, Floats] | None:
        return next(self.feeds, None)


def session(file: Path, optimised: Path | None = None) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    if optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(optimised)
    return onnxruntime.InferenceSession(file, options)


def run(file: Path, inputs: Floats) -> Floats:
    model = session(file)
    kind = np.float16 if "float16" in model.get_inputs()[0].type else np.float32
    return np.concatenate([model.run(None, {"x": image[None].astype(kind)})[0] for image in inputs]).astype(np.float32)


def route(tool: Tool) -> Route:
    def draw(trial: Trial) -> Case:
        drawing = Drawing(trial.random)
        has_softmax = drawing.pick([False, False, True])
        original, variant = trial.folder / "original.onnx", trial.folder / "variant.onnx"
        onnx.save(drawing.model(has_softmax), original)
        inputs = drawing.normal(24, drawing.input.channels, *drawing.input.size, spread=1)
        try:
            tool(original, variant, inputs[8:], drawing)
            outputs = [run(file, inputs[:8]) for file in (original, variant)]
        except Exception as error:
            raise Unusable(error) from error
        table: Table = {"file": variant.name}
        if any(node.op_type == "QuantizeLinear" for node in onnx.load(variant).graph.node):
            table["engine"] = f"onnxruntime-{trial.isa}"
        images = inputs[:8] if inputs.ndim == 4 else inputs[:8, :, None]
        return Case(
            {"file": original.name}, table, images, outputs[0], outputs[1], "probabilities" if has_softmax else "logits"
        )

    return draw


def static(**settings: Any) -> Tool:
    def tool(original: Path, variant: Path, inputs: Floats, _: Drawing) -> None:
        quantization.quantize_static(original, variant, Calibration(inputs), **settings)

    return tool


def partly_static(original: Path, variant: Path, inputs: Floats, drawing: Drawing) -> None:
    """Leaves out a few nodes, as users do with those that cost accuracy."""
    excluded = [node.name for node in drawing.nodes if drawing.random.random() < 0.2]
    kind = drawing.pick([quantization.QuantType.QInt8, quantization.QuantType.QUInt8])
    static(nodes_to_exclude=excluded, activation_type=kind)(original, variant, inputs, drawing)


def then_optimised(first: Tool) -> Tool:
    """Saves the graph that a session runs, as `auditor` advises where it cannot predict it."""

    def tool(original: Path, variant: Path, inputs: Floats, drawing: Drawing) -> None:
        first(original, variant.with_name("unoptimised.onnx"), inputs, drawing)
        session(variant.with_name("unoptimised.onnx"), optimised=variant)

    return tool


def half(original: Path, variant: Path, _: Floats, drawing: Drawing) -> None:
    onnx.save(convert_float_to_float16(onnx.load(original), keep_io_types=drawing.pick([False, True])), variant)


def four_bit_weights(original: Path, variant: Path, _: Floats, drawing: Drawing) -> None:
    form = drawing.pick([quantization.QuantFormat.QOperator, quantization.QuantFormat.QDQ])
    quantizer = MatMulNBitsQuantizer(onnx.load(original), block_size=16, quant_format=form)
    quantizer.process()
    onnx.save(quantizer.model.model, variant)


UNSIGNED = {"activation_type": quantization.QuantType.QUInt8}
SYMMETRIC = {"ActivationSymmetric": True}

ROUTES: dict[str, Route] = {
    "onnx-static": route(static()),
    "onnx-static-unsigned": route(static(per_channel=True, **UNSIGNED)),
    "onnx-static-symmetric": route(static(extra_options=SYMMETRIC)),
    "onnx-static-float-bias": route(static(extra_options={"QuantizeBias": False})),
    "onnx-static-16-bit": route(static(activation_type=quantization.QuantType.QUInt16)),
    "onnx-static-partly": route(partly_static),
    "onnx-operators": route(static(quant_format=quantization.QuantFormat.QOperator)),
    "onnx-operators-unsigned": route(static(quant_format=quantization.QuantFormat.QOperator, **UNSIGNED)),
    "onnx-optimised": route(then_optimised(partly_static)),
    "onnx-float16": route(half),
    "onnx-4-bit-weights": route(four_bit_weights),
}
