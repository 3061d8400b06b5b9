"""Briefly trains a CIFAR ResNet-20 and a depthwise network for the benchmark.

    python scripts/train_networks.py test_10000.bin DIR

Each goes into a folder of DIR, with a pruned copy, an int8 copy and its layer list. Training takes about a minute for
each, which gives realistic weights and batch-norm statistics but a low accuracy. It uses the first 5,000 images only,
because the benchmark audits the others.
"""

import argparse
import copy
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.ao.quantization import get_default_qconfig_mapping, quantize_fx
from torch.nn import functional
from torch.nn.utils import prune

TRAINING_IMAGES = 5000
BATCH = 32
RECORD_BYTES = 1 + 3 * 32 * 32


class Block(nn.Module):
    """He et al.'s CIFAR block, whose shortcut has no weights."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.padding = (outputs - inputs) // 2
        self.conv1 = nn.Conv2d(inputs, outputs, 3, 2 if self.padding else 1, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        branch = self.bn2(self.conv2(functional.relu(self.bn1(self.conv1(x)))))
        if self.padding:
            x = functional.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, self.padding, self.padding))
        return functional.relu(branch + x)


class Stack:
    """Builds a sequential network and its layer list together."""

    def __init__(self) -> None:
        self.network = nn.Sequential()
        self.layers: list[str] = []

    def conv(self, inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> None:
        at, padding = len(self.network), kernel // 2
        conv = nn.Conv2d(inputs, outputs, kernel, stride, padding, groups=groups, bias=False)
        self.network.extend([conv, nn.BatchNorm2d(outputs), nn.ReLU()])
        options = f"stride = {stride}, padding = {padding}, groups = {groups}"
        self.layers.append(f'{{ conv = "{at}", {options} }}, {{ batch_norm = "{at + 1}" }}, "relu"')

    def block(self, inputs: int, outputs: int) -> None:
        at, block = len(self.network), Block(inputs, outputs)
        self.network.append(block)
        shortcut = f"{{ subsample = 2, pad_channels = {block.padding} }}" if block.padding else ""
        self.layers.append(
            f'{{ residual = [\n    {{ conv = "{at}.conv1", stride = {block.conv1.stride[0]}, padding = 1 }}, '
            f'{{ batch_norm = "{at}.bn1" }}, "relu",\n'
            f'    {{ conv = "{at}.conv2", padding = 1 }}, {{ batch_norm = "{at}.bn2" }},\n'
            f'  ], shortcut = [{shortcut}] }}, "relu"'
        )

    def classifier(self, inputs: int) -> None:
        self.network.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, 10)])
        self.layers.append(f'"global_avg_pool", "flatten", {{ linear = "{len(self.network) - 1}" }}')


def resnet20() -> Stack:
    stack, widths = Stack(), [16] * 4 + [32] * 3 + [64] * 3
    stack.conv(3, widths[0], 3)
    for inputs, outputs in pairwise(widths):
        stack.block(inputs, outputs)
    stack.classifier(widths[-1])
    return stack


def depthwise() -> Stack:
    """A small MobileNet: six pairs of a depthwise and a pointwise convolution."""
    stack, widths = Stack(), [16, 32, 64, 64, 128, 128, 256]
    stack.conv(3, widths[0], 3)
    for inputs, outputs, stride in zip(widths, widths[1:], [1, 2, 1, 2, 1, 2]):
        stack.conv(inputs, inputs, 3, stride, groups=inputs)
        stack.conv(inputs, outputs, 1)
    stack.classifier(widths[-1])
    return stack


def train(network: nn.Module, images: Tensor, labels: Tensor, steps: int, rate: float) -> None:
    optimiser = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, total_steps=steps)
    network.train()
    for _ in range(steps):
        batch = torch.randint(len(images), (BATCH,))
        optimiser.zero_grad()
        functional.cross_entropy(network(images[batch]), labels[batch]).backward()
        optimiser.step()
        schedule.step()
    network.eval()


def pruned(network: nn.Module, images: Tensor, labels: Tensor) -> nn.Module:
    """The smaller half of each convolution's weights set to zero, then fine-tuned."""
    network = copy.deepcopy(network)
    convolutions = [module for module in network.modules() if isinstance(module, nn.Conv2d)]
    for convolution in convolutions:
        prune.l1_unstructured(convolution, "weight", 0.5)
    train(network, images, labels, steps=40, rate=5e-4)
    for convolution in convolutions:
        prune.remove(convolution, "weight")
    return network


def quantized(network: nn.Module, images: Tensor) -> nn.Module:
    observed = quantize_fx.prepare_fx(copy.deepcopy(network), get_default_qconfig_mapping("fbgemm"), (images[:1],))
    with torch.no_grad():
        observed(images[:128])
    return quantize_fx.convert_fx(observed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("batch", type=Path, help="a CIFAR-10 binary batch")
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()

    torch.manual_seed(0)
    torch.set_num_threads(1)
    torch.backends.quantized.engine = "fbgemm"
    records = torch.from_numpy(np.fromfile(arguments.batch, np.uint8).reshape(-1, RECORD_BYTES)[:TRAINING_IMAGES])
    images, labels = (records[:, 1:].reshape(-1, 3, 32, 32) / 255 - 0.5) / 0.5, records[:, 0].long()

    for name, stack in [("resnet20", resnet20()), ("depthwise", depthwise())]:
        folder = arguments.output / name
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "layers.toml").write_text("layers = [\n" + "".join(f"  {line},\n" for line in stack.layers) + "]\n")
        train(stack.network, images, labels, steps=240, rate=4e-3)
        copies = {"pruned": pruned(stack.network, images, labels), "int8": quantized(stack.network, images)}
        for kind, network in {"float": stack.network, **copies}.items():
            torch.save(network.state_dict(), folder / f"{kind}.pth")
            with torch.no_grad():
                accuracy = (network(images[:200]).argmax(1) == labels[:200]).float().mean()
            print(f"{name}/{kind}.pth: {accuracy:.0%} right on 200 training images", flush=True)


if __name__ == "__main__":
    main()
