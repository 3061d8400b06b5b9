"""Downloads timm's ImageNet ResNet-18 (Wightman et al., Apache-2.0) for the benchmark.

    python scripts/fetch_resnet18.py DIR

It goes into a folder of DIR, with a pruned copy and its layer list. Its classes mean nothing on CIFAR-10, so only ten
are kept. It is there for its fully trained batch norms, which strain the bound on rounding error.
"""

import argparse
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor

CLASSES = 10


def normed(conv: str, norm: str, stride: int, padding: int) -> str:
    return f'{{ conv = "{conv}", stride = {stride}, padding = {padding} }}, {{ batch_norm = "{norm}" }}'


def block(stage: int, index: int) -> str:
    name, stride = f"layer{stage}.{index}", 2 if stage > 1 and index == 0 else 1
    first, second = normed(f"{name}.conv1", f"{name}.bn1", stride, 1), normed(f"{name}.conv2", f"{name}.bn2", 1, 1)
    shortcut = normed(f"{name}.downsample.0", f"{name}.downsample.1", stride, 0) if stride > 1 else ""
    return f'{{ residual = [{first}, "relu", {second}], shortcut = [{shortcut}] }}, "relu"'


def pruned(tensor: Tensor) -> Tensor:
    """A convolution loses the smallest tenth of its weights."""
    if tensor.dim() != 4:
        return tensor
    return tensor * (tensor.abs() > tensor.abs().flatten().kthvalue(tensor.numel() // 10).values)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output", type=Path)
    folder = parser.parse_args().output / "resnet18"
    folder.mkdir(parents=True, exist_ok=True)

    state = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    state |= {name: state[name][:CLASSES].clone() for name in ["fc.weight", "fc.bias"]}
    torch.save(state, folder / "float.pth")
    torch.save({name: pruned(tensor) for name, tensor in state.items()}, folder / "pruned.pth")
    layers = [
        normed("conv1", "bn1", 2, 3) + ', "relu", { max_pool = 3, stride = 2, padding = 1 }',
        *(block(stage, index) for stage in range(1, 5) for index in range(2)),
        '"global_avg_pool", "flatten", { linear = "fc" }',
    ]
    (folder / "layers.toml").write_text("layers = [\n" + "".join(f"  {line},\n" for line in layers) + "]\n")


if __name__ == "__main__":
    main()
