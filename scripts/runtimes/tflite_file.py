"""Writes TFLite files with LiteRT's schema, and runs them on its three engines. It needs `ai-edge-litert`."""

from pathlib import Path
from typing import Any

import ai_edge_litert
import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from .harness import Floats

RESOLVERS = {
    "litert-reference": OpResolverType.BUILTIN_REF,
    "litert-builtin": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    "litert-xnnpack": OpResolverType.AUTO,
}


def with_release(engine: str) -> str:
    """XNNPACK's engine by the release of LiteRT that is installed."""
    release = tuple(int(number) for number in ai_edge_litert.__version__.split(".")[:2])
    return f"{engine}-{'2.5' if release >= (2, 5) else '2.4'}" if engine == "litert-xnnpack" else engine


class Writer:
    """One subgraph. Its first tensor is the input."""

    def __init__(self) -> None:
        self.graph = schema.SubGraphT()
        self.graph.tensors, self.graph.operators, self.graph.inputs = [], [], [0]
        self.model = schema.ModelT()
        self.model.version, self.model.subgraphs = 3, [self.graph]
        self.model.buffers, self.model.operatorCodes = [schema.BufferT()], []

    def tensor(self, shape: Any, kind: Any, scale: Any = None, zero: int = 0, axis: int = 0) -> int:
        tensor = schema.TensorT()
        tensor.name, tensor.shape = f"tensor{len(self.graph.tensors)}", [int(size) for size in shape]
        tensor.type = getattr(schema.TensorType, np.dtype(kind).name.upper())
        if scale is not None:
            grid = tensor.quantization = schema.QuantizationParametersT()
            grid.scale = np.atleast_1d(scale).tolist()
            grid.zeroPoint, grid.quantizedDimension = [int(zero)] * len(grid.scale), axis
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def constant(self, values: Any, scale: Any = None, zero: int = 0, axis: int = 0) -> int:
        index, buffer = self.tensor(values.shape, values.dtype, scale, zero, axis), schema.BufferT()
        buffer.data = np.frombuffer(values.tobytes(), np.uint8)
        self.graph.tensors[index].buffer = len(self.model.buffers)
        self.model.buffers.append(buffer)
        return index

    def operator(self, name: str, inputs: list[int], outputs: list[int], table: str = "", **options: Any) -> None:
        """`table` names the schema's table of options, less the word `Options`."""
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = getattr(schema.BuiltinOperator, name)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        operator.opcodeIndex, operator.inputs, operator.outputs = len(self.model.operatorCodes), inputs, outputs
        if table:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{table}Options")
            operator.builtinOptions = getattr(schema, f"{table}OptionsT")()
            for key, value in options.items():
                assert hasattr(operator.builtinOptions, key), key
                setattr(operator.builtinOptions, key, value)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        self.graph.outputs = outputs[:1]

    def save(self, file: Path) -> None:
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        file.write_bytes(builder.Output())


def run(file: Path, engine: str, inputs: Floats) -> Floats:
    """Quantizes each input and dequantizes each output, where the file leaves that to its caller."""
    interpreter = Interpreter(str(file), num_threads=1, experimental_op_resolver_type=RESOLVERS[engine])
    interpreter.allocate_tensors()
    (first,), (last,) = interpreter.get_input_details(), interpreter.get_output_details()
    outputs = []
    for image in inputs:
        scale, zero = first["quantization"]
        if scale:
            limits = np.iinfo(first["dtype"])
            image = np.clip(np.round(image / np.float32(scale)) + zero, limits.min, limits.max)
        interpreter.set_tensor(first["index"], image[None].astype(first["dtype"]))
        interpreter.invoke()
        scale, zero = last["quantization"]
        output = interpreter.get_tensor(last["index"]).astype(np.float32).ravel()
        outputs.append((output - zero) * np.float32(scale) if scale else output)
    return np.array(outputs, np.float32)
