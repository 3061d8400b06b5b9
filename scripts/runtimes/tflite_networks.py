"""Random TFLite networks, in the forms that the converters write, in float32 or in int8."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from .tflite_file import Writer

T = TypeVar("T")

SAME, VALID = 0, 1
# The numbers of no activation, ReLU, a clip to ±1 and ReLU6.
FUSED = [0, 1, 1, 2, 3]
ACTIVATIONS = ["RELU", "RELU6", "LEAKY_RELU", "LOGISTIC", "TANH", "HARD_SWISH", "GELU"]
# The quantizers that LiteRT requires of these operators' outputs.
FIXED_GRIDS = {"LOGISTIC": (1 / 256, -128), "SOFTMAX": (1 / 256, -128), "TANH": (1 / 128, 0)}


@dataclass(frozen=True)
class Tensor:
    index: int
    shape: tuple[int, ...]
    grid: tuple[float, int]
    """The scale and zero point that it has in an int8 model."""


class Drawing:
    """A graph that grows by random blocks. Two with one seed are the float32 and the int8 form of one network."""

    def __init__(self, seed: int, kind: type[np.float32] | type[np.int8]) -> None:
        self.random, self.kind, self.writer = np.random.default_rng(seed), kind, Writer()
        self.shape = (1, *self.pick([(8, 8), (9, 7), (1, 24)]), self.pick([1, 3, 4]))

    def pick(self, choices: Sequence[T]) -> T:
        return choices[int(self.random.integers(len(choices)))]

    def normal(self, *shape: int, spread: float = 0.3) -> Any:
        return (self.random.standard_normal(shape) * spread).astype(np.float32)

    def grid(self) -> tuple[float, int]:
        """Values stay within a few units. Some scales are round numbers, which make ties."""
        scale = self.pick([self.random.uniform(0.015, 0.04), self.random.uniform(0.015, 0.04), 1 / 32, 3 / 128])
        return float(np.float32(scale)), int(self.random.integers(-60, 20))

    def tensor(self, shape: Sequence[int], grid: tuple[float, int]) -> Tensor:
        quantizer = grid if self.kind is np.int8 else ()
        return Tensor(self.writer.tensor(shape, self.kind, *quantizer), tuple(shape), grid)

    def node(
        self, name: str, inputs: list[int], like: Tensor, shape: Any = None, table: str = "", **options: Any
    ) -> Tensor:
        """Its output has the quantizer of `like`, and by default its shape."""
        output = self.tensor(shape or like.shape, like.grid)
        self.writer.operator(name, inputs, [output.index], table, **options)
        return output

    def rescaled(self, x: Tensor) -> Tensor:
        return Tensor(x.index, x.shape, self.grid())

    def integers(self, *values: Any) -> int:
        return self.writer.constant(np.array(values, np.int32))

    def constant(self, values: Any, grid: tuple[float, int]) -> int:
        if self.kind is np.float32:
            return self.writer.constant(values)
        return self.writer.constant(np.clip(np.round(values / grid[0]) + grid[1], -128, 127).astype(np.int8), *grid)

    def parameters(self, x: Tensor, weights: Any, axis: int) -> list[int]:
        """A layer's three inputs."""
        bias, is_per_channel = self.normal(weights.shape[axis]), self.pick([True, True, False])
        if self.kind is np.float32:
            return [x.index, self.writer.constant(weights), self.writer.constant(bias)]
        others = tuple(other for other in range(weights.ndim) if other != axis or not is_per_channel)
        scales = abs(weights).max(others, keepdims=True) / np.float32(127)
        codes = self.writer.constant(np.round(weights / scales).astype(np.int8), scales.ravel(), axis=axis)
        units = scales.ravel() * np.float32(x.grid[0])
        return [x.index, codes, self.writer.constant(np.round(bias / units).astype(np.int32), units)]

    def model(self, softmax: bool) -> Writer:
        ends, grid = self.pick([np.float32, np.int8, np.uint8]), self.grid()
        is_converted = self.kind is np.int8 and ends is not np.int8
        if is_converted:
            self.writer.tensor(self.shape, ends, *((grid[0], grid[1] + 128) if ends is np.uint8 else ()))
        x = self.tensor(self.shape, grid)
        if is_converted:
            self.writer.operator("QUANTIZE", [0], [x.index])
        x = self.conv(x, self.pick([4, 8, 20]))
        for _ in range(self.random.integers(1, 4)):
            x = self.pick(self.blocks())(x)
        x = self.dense(self.dense(self.vector(x), 12, self.pick(FUSED)), 5, 0)
        if softmax:
            x = self.node("SOFTMAX", [x.index], Tensor(0, x.shape, FIXED_GRIDS["SOFTMAX"]), table="Softmax", beta=1.0)
        if is_converted:
            output = self.writer.tensor(x.shape, ends, *((x.grid[0], x.grid[1] + 128) if ends is np.uint8 else ()))
            self.writer.operator("QUANTIZE" if ends is np.uint8 else "DEQUANTIZE", [x.index], [output])
        return self.writer

    def blocks(self) -> list[Callable[[Tensor], Tensor]]:
        layers = [self.depthwise, self.residual, self.pool, self.branches, self.shuffle, self.padded, self.enlarged]
        return [*layers, self.normalised, self.activation, self.sliced, self.gated, self.silu]

    def window(self, x: Tensor, side: int, stride: int, channels: int) -> tuple[tuple[int, ...], dict[str, int]]:
        """The output's shape, and the options."""
        padding = self.pick([SAME, VALID]) if stride > 1 and min(x.shape[1:3]) >= side else SAME
        size = [(size - (side if padding == VALID else 1)) // stride + 1 for size in x.shape[1:3]]
        options = {"padding": padding, "strideH": stride, "strideW": stride}
        return (1, *size, channels), {**options, "fusedActivationFunction": self.pick(FUSED)}

    def conv(self, x: Tensor, channels: int, stride: int = 1) -> Tensor:
        side, groups = self.pick([1, 3]), self.pick([1, 1, 1, 2]) if x.shape[3] % 2 == channels % 2 == 0 else 1
        depth = x.shape[3] // groups
        weights = self.normal(channels, side, side, depth, spread=(2 / (depth * side**2)) ** 0.5)
        shape, options = self.window(x, side, stride, channels)
        if stride == 1:
            options["dilationHFactor"], options["dilationWFactor"] = self.pick([(1, 1), (1, 1), (2, 3)])
        return self.node("CONV_2D", self.parameters(x, weights, 0), self.rescaled(x), shape, "Conv2D", **options)

    def depthwise(self, x: Tensor) -> Tensor:
        multiplier = self.pick([1, 1, 2])
        shape, options = self.window(x, 3, self.pick([1, 2]), x.shape[3] * multiplier)
        inputs = self.parameters(x, self.normal(1, 3, 3, shape[3]), 3)
        options["depthMultiplier"] = multiplier
        return self.node("DEPTHWISE_CONV_2D", inputs, self.rescaled(x), shape, "DepthwiseConv2D", **options)

    def dense(self, x: Tensor, outputs: int, fused: int) -> Tensor:
        inputs = self.parameters(x, self.normal(outputs, x.shape[1], spread=(2 / x.shape[1]) ** 0.5), 0)
        like, options = self.rescaled(x), {"fusedActivationFunction": fused}
        return self.node("FULLY_CONNECTED", inputs, like, (1, outputs), "FullyConnected", **options)

    def activation(self, x: Tensor, name: str = "") -> Tensor:
        name = name or self.pick(ACTIVATIONS)
        like = Tensor(0, x.shape, FIXED_GRIDS.get(name, self.grid()))
        if name == "LEAKY_RELU":
            return self.node(name, [x.index], like, table="LeakyRelu", alpha=self.pick([0.2, 0.003]))
        if name == "GELU":
            return self.node(name, [x.index], like, table="Gelu", approximate=self.pick([False, True]))
        return self.node(name, [x.index], like)

    def binary(self, name: str, x: Tensor, other: int) -> Tensor:
        inputs, fused = self.pick([[x.index, other], [other, x.index]]), self.pick([0, 0, 1, 3])
        return self.node(name, inputs, self.rescaled(x), table=name.title(), fusedActivationFunction=fused)

    def residual(self, x: Tensor) -> Tensor:
        return self.binary(self.pick(["ADD", "ADD", "SUB"]), x, self.conv(x, x.shape[3]).index)

    def normalised(self, x: Tensor) -> Tensor:
        """A batch norm that follows no convolution, and a shift of all values or of each pixel."""
        x = self.binary("MUL", x, self.constant(1 + self.normal(x.shape[3]), self.grid()))
        x = self.binary("ADD", x, self.constant(self.normal(x.shape[3]), self.grid()))
        return self.binary("ADD", x, self.constant(self.normal(*self.pick([(1,), (*x.shape[:3], 1)])), self.grid()))

    def pool(self, x: Tensor) -> Tensor:
        side = self.pick([2, 3])
        shape, options = self.window(x, side, 2, x.shape[3])
        name = self.pick(["MAX_POOL_2D", "AVERAGE_POOL_2D"])
        return self.node(name, [x.index], x, shape, "Pool2D", filterHeight=side, filterWidth=side, **options)

    def joined(self, first: Tensor, second: Tensor) -> Tensor:
        if self.kind is np.int8:
            second = self.node("QUANTIZE", [second.index], first, second.shape)
        shape = (*first.shape[:3], first.shape[3] + second.shape[3])
        return self.node("CONCATENATION", [first.index, second.index], first, shape, "Concatenation", axis=-1)

    def branches(self, x: Tensor) -> Tensor:
        return self.joined(self.conv(x, 4), x)

    def reshaped(self, x: Tensor, *shape: int) -> Tensor:
        return self.node("RESHAPE", [x.index, self.integers(*shape)], x, shape)

    def shuffle(self, x: Tensor) -> Tensor:
        size, half = x.shape[:3], x.shape[3] // 2
        first, second = (self.tensor((*size, half), x.grid) for _ in range(2))
        axis = self.writer.constant(np.array(3, np.int32))
        self.writer.operator("SPLIT", [axis, x.index], [first.index, second.index], "Split", numSplits=2)
        groups = self.reshaped(self.joined(first, self.conv(second, half)), *size, 2, half)
        groups = self.node("TRANSPOSE", [groups.index, self.integers(0, 1, 2, 4, 3)], groups, (*size, half, 2))
        return self.reshaped(groups, *x.shape)

    def padded(self, x: Tensor) -> Tensor:
        inputs = [x.index, self.integers([0, 0], [1, 0], [1, 2], [0, 0])]
        if self.pick([True, False]):
            inputs.append(self.constant(np.array(0.25, np.float32), x.grid))
        shape = (1, x.shape[1] + 1, x.shape[2] + 3, x.shape[3])
        return self.conv(self.node("PAD" if len(inputs) == 2 else "PADV2", inputs, x, shape), 6, 2)

    def enlarged(self, x: Tensor) -> Tensor:
        size = [self.pick([2 * old, old + 3]) for old in x.shape[1:3]]
        options = self.pick([{}, {"alignCorners": True}, {"halfPixelCenters": True}])
        inputs, shape = [x.index, self.integers(*size)], (1, *size, x.shape[3])
        return self.node("RESIZE_NEAREST_NEIGHBOR", inputs, x, shape, "ResizeNearestNeighbor", **options)

    def sliced(self, x: Tensor) -> Tensor:
        ranges = [self.integers(0, 0, -1, 0), self.integers(1, 0, 0, x.shape[3]), self.integers(1, 2, -1, 1)]
        shape = (1, (x.shape[1] + 1) // 2, *x.shape[2:])
        return self.node("STRIDED_SLICE", [x.index, *ranges], x, shape, "StridedSlice", endMask=0b0110)

    def mean(self, x: Tensor, keeps_axes: bool) -> Tensor:
        like, shape = self.pick([x, self.rescaled(x)]), (1, 1, 1, x.shape[3]) if keeps_axes else (1, x.shape[3])
        return self.node("MEAN", [x.index, self.integers(1, 2)], like, shape, "Reducer", keepDims=keeps_axes)

    def gated(self, x: Tensor) -> Tensor:
        """Squeeze and excitation."""
        gate = self.activation(self.conv(self.mean(x, keeps_axes=True), x.shape[3]), "LOGISTIC")
        return self.binary("MUL", x, gate.index)

    def silu(self, x: Tensor) -> Tensor:
        return self.binary("MUL", x, self.activation(x, "LOGISTIC").index)

    def vector(self, x: Tensor) -> Tensor:
        if self.pick([True, False]):
            x = self.mean(x, self.pick([True, False]))
        return self.reshaped(x, 1, int(np.prod(x.shape)))
