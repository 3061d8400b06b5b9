"""Draws small PyTorch networks, written in the many ways that people write them, each with its layer list."""

import json
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.ao.nn.quantized import FloatFunctional
from torch.nn import functional

Listed = str | dict[str, Any]
Call = Any
"""A module, or a function of one tensor."""

ACTIVATIONS: dict[str, tuple[Any, Call]] = {
    "relu": (nn.ReLU, functional.relu),
    "relu6": (nn.ReLU6, functional.relu6),
    "tanh": (nn.Tanh, torch.tanh),
    "sigmoid": (nn.Sigmoid, torch.sigmoid),
    "hardswish": (nn.Hardswish, functional.hardswish),
    "hardsigmoid": (nn.Hardsigmoid, functional.hardsigmoid),
    "silu": (nn.SiLU, functional.silu),
    "gelu": (nn.GELU, functional.gelu),
    "leaky_relu": (partial(nn.LeakyReLU, 0.1), partial(functional.leaky_relu, negative_slope=0.1)),
}


class Chain(nn.Module):
    """Calls its modules by name, and functions between them."""

    def __init__(self, calls: list[tuple[str, Call]]) -> None:
        super().__init__()
        self.calls = [name if isinstance(call, nn.Module) else call for name, call in calls]
        for name, call in calls:
            if isinstance(call, nn.Module):
                self.add_module(name, call)

    def forward(self, x: Tensor) -> Tensor:
        for call in self.calls:
            x = getattr(self, call)(x) if isinstance(call, str) else call(x)
        return x


class Block(nn.Module):
    """Joins two branches."""

    def __init__(self, operation: str, left: nn.Module | None, right: nn.Module | None) -> None:
        super().__init__()
        self.operation, self.left, self.right = operation, left, right
        self.add_module(f"skip_{operation}", FloatFunctional())

    def forward(self, x: Tensor) -> Tensor:
        left, right = (x if branch is None else branch(x) for branch in (self.left, self.right))
        join = getattr(getattr(self, f"skip_{self.operation}"), self.operation)
        return join([left, right], 1) if self.operation == "cat" else join(left, right)


def view_flat(x: Tensor) -> Tensor:
    return x.reshape(x.size(0), -1)


def method_flat(x: Tensor) -> Tensor:
    return x.flatten(1)


def second_half(x: Tensor) -> Tensor:
    return x.chunk(2, 1)[1]


@dataclass
class Part:
    """A container that is being filled."""

    prefix: str
    is_sequential: bool
    calls: list[tuple[str, Call]] = field(default_factory=list)
    layers: list[Listed] = field(default_factory=list)

    def name(self, kind: str) -> str:
        """The full name of the next module."""
        return f"{self.prefix}{'' if self.is_sequential else kind}{len(self.calls)}"

    def add(self, kind: str, call: Call, layer: Listed | None) -> str:
        name = self.name(kind)
        self.calls.append((name.removeprefix(self.prefix), call))
        self.layers += [] if layer is None else [layer]
        return name

    def module(self) -> nn.Module:
        if not self.is_sequential:
            return Chain(self.calls)
        return nn.Sequential(*(call if isinstance(call, nn.Module) else Chain([("", call)]) for _, call in self.calls))


class Network:
    """A model in evaluation mode, its layer list, and the modules that eager mode can fuse."""

    def __init__(self, random: np.random.Generator) -> None:
        torch.manual_seed(int(random.integers(1 << 31)))
        self.random = random
        self.rank = 1 if self.chance(0.15) else 2
        self.activations = ["relu", "relu", self.pick(*ACTIVATIONS)]
        self.function_share = self.pick(0.0, 0.0, 0.5)
        self.fusions: list[list[str]] = []
        self.shape = (self.pick(1, 3), *[self.pick(8, 9, 12) * (3 - self.rank)] * self.rank)
        self.channels = self.shape[0]
        root = self.part("")
        self.conv(root, self.pick(4, 8, 16), "relu")
        for _ in range(random.integers(1, 4)):
            self.pick(self.pool, self.pool, self.stage, self.residual, self.excite, self.branch, self.move)(root)
        self.head(root)
        self.model, self.layers = root.module(), root.layers
        for _ in range(3):
            self.model(self.inputs(16))
        self.model.eval()

    def pick(self, *choices: Any) -> Any:
        return choices[self.random.integers(len(choices))]

    def chance(self, share: float) -> bool:
        return bool(self.random.random() < share)

    def inputs(self, count: int) -> Tensor:
        return torch.from_numpy(self.random.normal(size=(count, *self.shape)).astype(np.float32))

    def part(self, prefix: str) -> Part:
        return Part(prefix, self.chance(0.5))

    def of_rank(self, library: Any, name: str) -> Any:
        return getattr(library, f"{name}{self.rank}d")

    def either(self, part: Part, kind: str, module: nn.Module, function: Call, layer: Listed | None) -> str | None:
        """Returns the module's name, if it is the module that is used."""
        is_function = self.chance(self.function_share)
        name = part.add(kind, function if is_function else module, layer)
        return None if is_function else name

    def activate(self, part: Part, kind: str) -> str | None:
        module, function = ACTIVATIONS[kind]
        return self.either(part, kind, module(), function, {kind: 0.1} if kind == "leaky_relu" else kind)

    def conv(self, part: Part, outputs: int, activation: str | None, kernel: int = 3, groups: int = 1) -> None:
        conv = self.of_rank(nn, "Conv")(self.channels, outputs, kernel, padding=kernel // 2, groups=groups)
        nn.init.kaiming_normal_(conv.weight)
        fused = [part.add("conv", conv, {"conv": part.name("conv"), "padding": kernel // 2, "groups": groups})]
        if self.chance(0.4):
            norm = self.of_rank(nn, "BatchNorm")(outputs, momentum=None)
            fused.append(part.add("bn", norm, {"batch_norm": part.name("bn")}))
        if activation and (name := self.activate(part, activation)) and activation == "relu":
            fused.append(name)
        self.fusions += [fused] if len(fused) > 1 else []
        self.channels = outputs

    def stage(self, part: Part) -> None:
        groups = self.pick(1, 1, 2, self.channels)
        outputs = self.channels * self.pick(1, 2)
        self.conv(part, outputs, self.pick(*self.activations), self.pick(1, 3), groups)

    def pool(self, part: Part) -> None:
        kind, (kernel, stride, padding) = self.pick("max", "avg"), self.pick((2, 2, 0), (3, 2, 1), (3, 1, 1), (3, 2, 0))
        options = {"stride": stride, "padding": padding, "ceil_mode": self.chance(0.3)}
        module = self.of_rank(nn, f"{kind.title()}Pool")(kernel, **options)
        function = partial(self.of_rank(functional, f"{kind}_pool"), kernel_size=kernel, **options)
        self.either(part, "pool", module, function, {f"{kind}_pool": kernel, **options})

    def global_pool(self, part: Part) -> None:
        function = partial(self.of_rank(functional, "adaptive_avg_pool"), output_size=1)
        self.either(part, "pool", self.of_rank(nn, "AdaptiveAvgPool")(1), function, "global_avg_pool")

    def residual(self, part: Part) -> None:
        name, inputs = part.name("block"), self.channels
        body, shortcut = self.part(f"{name}.left."), self.part(f"{name}.right.")
        self.conv(body, inputs * self.pick(1, 1, 2), self.pick(*self.activations))
        self.conv(body, outputs := self.channels, None)
        if outputs != inputs:
            self.channels = inputs
            self.conv(shortcut, outputs, None, 1)
        block = Block("add", body.module(), shortcut.module() if shortcut.calls else None)
        part.add("block", block, {"residual": body.layers, "shortcut": shortcut.layers})
        if self.chance(0.7):
            self.activate(part, self.pick(*self.activations))

    def excite(self, part: Part) -> None:
        gate, channels = self.part(f"{part.name('block')}.right."), self.channels
        self.global_pool(gate)
        self.conv(gate, 4, "relu", 1)
        self.conv(gate, channels, self.pick("sigmoid", "hardsigmoid"), 1)
        part.add("block", Block("mul", None, gate.module()), {"multiply": gate.layers})

    def branch(self, part: Part) -> None:
        name, inputs = part.name("block"), self.channels
        left, right = self.part(f"{name}.left."), self.part(f"{name}.right.")
        if self.chance(0.5):
            self.conv(left, inputs, "relu", 1)
        self.conv(right, 8, self.pick(*self.activations))
        self.channels += inputs
        block = Block("cat", left.module() if left.calls else None, right.module())
        part.add("block", block, {"concat": [left.layers, right.layers]})

    def move(self, part: Part) -> None:
        kind, value = self.pick("upsample", "pad", "shuffle", "split"), self.pick(0.0, 0.5)
        if kind == "upsample":
            function = partial(functional.interpolate, scale_factor=2)
            self.either(part, kind, nn.Upsample(scale_factor=2), function, {"upsample": 2})
        elif kind == "pad":
            sides = [1, 0, 2, 1][: 2 * self.rank]
            module, function = (
                self.of_rank(nn, "ConstantPad")(sides, value),
                partial(functional.pad, pad=sides, value=value),
            )
            self.either(part, kind, module, function, {"pad": sides, "value": value})
        elif kind == "shuffle":
            part.add(kind, nn.ChannelShuffle(2), {"channel_shuffle": 2})
        elif self.channels % 4 == 0:
            part.add(kind, second_half, {"split": 2, "part": 1})
            self.channels //= 2

    def head(self, part: Part) -> None:
        if self.chance(0.4):
            self.global_pool(part)
        try:
            width = part.module()(self.inputs(2))[0].numel()
        except RuntimeError:
            width = 1
        flatten = self.pick(partial(torch.flatten, start_dim=1), view_flat, method_flat)
        self.either(part, "flatten", nn.Flatten(), flatten, "flatten")
        for outputs in self.pick([5], [8, 5]):
            if self.chance(0.3):
                function = partial(functional.dropout, training=False)
                self.either(part, "dropout", nn.Dropout(), function, self.pick("dropout", "dropout", None))
            part.add("fc", nn.Linear(width, outputs), {"linear": part.name("fc")})
            if outputs != 5 or self.chance(0.1):
                self.activate(part, self.pick(*self.activations))
            width = outputs


def to_toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {to_toml(item)}" for key, item in value.items()) + " }"
    return "[" + ", ".join(map(to_toml, value)) + "]" if isinstance(value, list) else json.dumps(value)
