"""Random ONNX networks, in the forms that exporters write."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import onnx
from onnx import helper, numpy_helper

T = TypeVar("T")

ACTIVATIONS = [
    "Relu",
    "Relu",
    "Clip",
    "LeakyRelu",
    "Sigmoid",
    "Tanh",
    "Identity",
    "HardSigmoid",
    "HardSwish",
    "SiLU",
    "GELU",
]


@dataclass(frozen=True)
class Tensor:
    name: str
    channels: int
    size: tuple[int, ...] = ()
    """Rows and columns, a length, or nothing for a vector."""


class Drawing:
    """A graph from the input `x`, which grows by random blocks."""

    def __init__(self, random: np.random.Generator) -> None:
        self.random = random
        self.opset = self.pick([13, 17, 20, 21])
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        size = self.pick([(8, 8), (9, 7), (12, 12), (24,)])
        self.input = Tensor("x", self.pick([1, 3, 4]), size)

    def pick(self, choices: Sequence[T]) -> T:
        return choices[int(self.random.integers(len(choices)))]

    def node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """An input that is not a name is a constant."""
        names = []
        for value in inputs:
            if not isinstance(value, str):
                self.constants.append(numpy_helper.from_array(np.asarray(value), f"constant{len(self.constants)}"))
            names.append(value if isinstance(value, str) else self.constants[-1].name)
        output = f"{operator}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], name=output, **attributes))
        return output

    def normal(self, *shape: int, spread: float = 0.3) -> Any:
        return (self.random.standard_normal(shape) * spread).astype(np.float32)

    def model(self, softmax: bool) -> onnx.ModelProto:
        x = self.activation(self.conv(self.input, self.pick([4, 8])))
        for _ in range(self.random.integers(1, 4)):
            x = self.pick(self.blocks())(x)
        x = self.vector(x)
        if self.pick([True, False]):
            x = self.activation(self.dense(x, 32))
        if self.random.random() < 0.1:
            x = Tensor(self.node("Softmax", x.name, axis=1), x.channels)
        output = self.dense(x, 5).name
        if softmax:
            output = self.node("Softmax", output, axis=1)
        return self.ended_at(output)

    def blocks(self) -> list[Callable[[Tensor], Tensor]]:
        return [
            self.plain,
            self.residual,
            self.pool,
            self.branches,
            self.shuffle,
            self.padded,
            self.enlarged,
            self.gated,
        ]

    def ended_at(self, output: str) -> onnx.ModelProto:
        shape = [self.pick([1, "batch"]), self.input.channels, *self.input.size]
        ends = [
            [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, dims)]
            for name, dims in (("x", shape), (output, None))
        ]
        graph = helper.make_graph(self.nodes, "drawn", ends[0], ends[1], self.constants)
        domains = {"": self.opset} | {node.domain: 1 for node in self.nodes if node.domain}
        return helper.make_model(
            graph, opset_imports=[helper.make_opsetid(*pair) for pair in domains.items()], ir_version=10
        )

    def conv(self, x: Tensor, channels: int, stride: int = 1) -> Tensor:
        side, axes = self.pick([1, 3]), len(x.size)
        groups = self.pick([group for group in (1, 1, 2, channels) if x.channels % group == channels % group == 0])
        depth = x.channels // groups
        weights = self.normal(channels, depth, *[side] * axes, spread=(2 / (depth * side**axes)) ** 0.5)
        bias = self.pick([[self.normal(channels)], [self.normal(channels)], []])
        name = self.node(
            "Conv", x.name, weights, *bias, group=groups, pads=[side // 2] * 2 * axes, strides=[stride] * axes
        )
        if self.random.random() < 0.15:
            positive = [1 + abs(self.normal(channels)) for _ in range(2)]
            name = self.node("BatchNormalization", name, positive[0], *self.normal(2, channels), positive[1])
        return Tensor(name, channels, tuple((size - 1) // stride + 1 for size in x.size))

    def dense(self, x: Tensor, outputs: int) -> Tensor:
        weights, bias = self.normal(x.channels, outputs, spread=(2 / x.channels) ** 0.5), self.normal(outputs)
        match self.pick(["transposed", "transposed", "gemm", "matmul", "no bias"]):
            case "transposed":
                name = self.node("Gemm", x.name, weights.T, bias, transB=1)
            case "gemm":
                name = self.node("Gemm", x.name, weights, bias)
            case "matmul":
                name = self.node("Add", self.node("MatMul", x.name, weights), bias)
            case _:
                name = self.node("MatMul", x.name, weights)
        return Tensor(name, outputs)

    def activation(self, x: Tensor, kind: str = "") -> Tensor:
        match kind or self.pick(ACTIVATIONS):
            case "HardSigmoid":
                name = self.node("HardSigmoid", x.name, alpha=self.pick([1 / 6, 0.2]))
            case "HardSwish" if self.opset < 14:
                name = self.node("Mul", x.name, self.node("HardSigmoid", x.name, alpha=1 / 6))
            case "SiLU":
                name = self.node("Mul", x.name, self.node("Sigmoid", x.name))
            case "GELU" if self.opset < 20:
                erf = self.node("Erf", self.node("Div", x.name, np.float32(2**0.5)))
                name = self.node("Mul", self.node("Mul", x.name, self.node("Add", erf, np.float32(1))), np.float32(0.5))
            case "GELU":
                name = self.node("Gelu", x.name, approximate=self.pick(["none", "tanh"]))
            case "Clip":
                name = self.node("Clip", x.name, np.float32(0), np.float32(self.pick([1, 6])))
            case operator:
                name = self.node(operator, x.name)
        return Tensor(name, x.channels, x.size)

    def plain(self, x: Tensor) -> Tensor:
        return self.activation(self.conv(x, self.pick([4, 6, 8]), self.pick([1, 2])))

    def residual(self, x: Tensor) -> Tensor:
        body = self.conv(self.activation(self.conv(x, x.channels)), x.channels)
        shortcut = self.conv(x, x.channels) if self.random.random() < 0.3 else x
        return self.activation(Tensor(self.node("Add", body.name, shortcut.name), x.channels, x.size))

    def pool(self, x: Tensor) -> Tensor:
        axes = len(x.size)
        side, pad = self.pick([(2, 0), (3, 1)]) if min(x.size) > 1 else (3, 1)
        window = {"kernel_shape": [side] * axes, "strides": [2] * axes, "pads": [pad] * 2 * axes}
        if self.pick([True, False]):
            name = self.node("MaxPool", x.name, **window)
        else:
            name = self.node("AveragePool", x.name, count_include_pad=self.pick([0, 1]), **window)
        return Tensor(name, x.channels, tuple((size + 2 * pad - side) // 2 + 1 for size in x.size))

    def branches(self, x: Tensor) -> Tensor:
        parts = [self.activation(self.conv(x, 4)), self.conv(x, 2) if self.pick([True, False]) else x]
        name = self.node("Concat", *(part.name for part in parts), axis=1)
        return Tensor(name, sum(part.channels for part in parts), x.size)

    def shuffle(self, x: Tensor) -> Tensor:
        half = x.channels // 2
        first = self.node("Split", x.name, np.array([half, half]), axis=1)
        self.nodes[-1].output.append(f"{first}.second")
        second = self.activation(self.conv(Tensor(f"{first}.second", half, x.size), half))
        name = self.node("Reshape", self.node("Concat", first, second.name, axis=1), np.array([-1, 2, half, *x.size]))
        name = self.node("Transpose", name, perm=[0, 2, 1, *range(3, 3 + len(x.size))])
        return Tensor(self.node("Reshape", name, np.array([-1, x.channels, *x.size])), x.channels, x.size)

    def padded(self, x: Tensor) -> Tensor:
        pads = np.array([0, 0, *[1] * len(x.size), 0, 0, *[0] * len(x.size)])
        name = self.node("Pad", x.name, pads, np.float32(self.pick([0, 0, 0.25])))
        return self.plain(Tensor(name, x.channels, tuple(size + 1 for size in x.size)))

    def enlarged(self, x: Tensor) -> Tensor:
        scale = self.pick([2, 1.5, 0.75]) if min(x.size) > 1 else 2
        name = self.node(
            "Resize",
            x.name,
            "",
            np.array([1, 1, *[scale] * len(x.size)], np.float32),
            coordinate_transformation_mode=self.pick(["asymmetric", "half_pixel", "align_corners"]),
            nearest_mode=self.pick(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]),
        )
        return Tensor(name, x.channels, tuple(int(size * scale) for size in x.size))

    def gated(self, x: Tensor) -> Tensor:
        """Squeeze and excitation."""
        squeezed = self.activation(self.conv(Tensor(self.mean(x), x.channels, (1,) * len(x.size)), 4))
        gate = self.activation(self.conv(squeezed, x.channels), self.pick(["Sigmoid", "HardSigmoid"]))
        return Tensor(self.node("Mul", *self.pick([(x.name, gate.name), (gate.name, x.name)])), x.channels, x.size)

    def mean(self, x: Tensor) -> str:
        axes = list(range(2, 2 + len(x.size)))
        if self.pick([True, False]):
            return self.node("GlobalAveragePool", x.name)
        if self.opset >= 18:
            return self.node("ReduceMean", x.name, np.array(axes))
        return self.node("ReduceMean", x.name, axes=axes)

    def vector(self, x: Tensor) -> Tensor:
        name, count = (
            (self.mean(x), x.channels) if self.pick([True, False]) else (x.name, x.channels * int(np.prod(x.size)))
        )
        if self.pick([True, False]):
            return Tensor(self.node("Flatten", name), count)
        return Tensor(self.node("Reshape", name, np.array([-1, count])), count)
