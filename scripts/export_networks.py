"""Exports seven of torchvision's architectures at 224×224, and a pruned copy of each, to .pt2 and to ONNX.

    python scripts/export_networks.py DIR --images INPUTS.npy

INPUTS holds normalised photos as (n, 3, 224, 224). ResNet-18 gets timm's ImageNet weights (Wightman et al.,
Apache-2.0). The others keep random weights, and take their batch norms' statistics from the photos. Each folder of DIR
gets `float` and `pruned` in both formats, and PyTorch's outputs on the photos as `float.npy` and `pruned.npy`.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
import torchvision
from fetch_resnet18 import pruned
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn

NAMES = [
    "resnet18",
    "mobilenet_v2",
    "mobilenet_v3_small",
    "efficientnet_b0",
    "shufflenet_v2_x1_0",
    "squeezenet1_1",
    "densenet121",
]


def build(name: str, photos: Tensor) -> nn.Module:
    torch.manual_seed(0)
    model: nn.Module = torchvision.models.get_model(name).eval()
    if name == "resnet18":
        model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
        return model
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.train().momentum = None
    model(photos)
    return model.eval()


def export(model: nn.Module, photos: Tensor, stem: Path) -> None:
    np.save(stem.with_suffix(".npy"), model(photos).numpy())
    program = torch.export.export(model, (photos[:1].clone(),))
    torch.export.save(program, stem.with_suffix(".pt2"))
    torch.onnx.export(program, (), stem.with_suffix(".onnx"), external_data=False, verbose=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output", type=Path)
    parser.add_argument("--images", type=Path, required=True, metavar="INPUTS")
    parser.add_argument("--only", nargs="+", choices=NAMES, default=NAMES)
    options = parser.parse_args()
    photos = torch.from_numpy(np.load(options.images))
    torch.set_grad_enabled(False)
    for name in options.only:
        folder, model = options.output / name, build(name, photos)
        folder.mkdir(parents=True, exist_ok=True)
        export(model, photos, folder / "float")
        model.load_state_dict({key: pruned(tensor) for key, tensor in model.state_dict().items()})
        export(model, photos, folder / "pruned")


if __name__ == "__main__":
    main()
