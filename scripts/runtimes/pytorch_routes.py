"""PyTorch's ways to save, quantize and export a model. Some routes need torchao, ExecuTorch or ONNX Runtime too."""

import copy
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.ao import quantization
from torch.ao.quantization import quantize_fx

from .harness import Case, Floats, Route, Table, Trial, Unusable
from .pytorch_networks import Network, to_toml

Function = Callable[[Tensor], Tensor]
Tool = Callable[[Network, Trial], tuple[Table, Function]]
"""Saves a variant of the network. It gives the variant's keys in the campaign, and the variant as it runs."""

IMAGES = 6

warnings.simplefilter("ignore")
torch.set_num_threads(1)


def route(tool: Tool) -> Route:
    def run(trial: Trial) -> Case:
        # PyTorch has no one kind of error for a network that it cannot build, quantize or run.
        try:
            network = Network(trial.random)
            torch.save(network.model.state_dict(), trial.folder / "original.pth")
            (trial.folder / "layers.toml").write_text(f"layers = {to_toml(network.layers)}\n")
            (trial.folder / "model.txt").write_text(str(network.model))
            variant, function = tool(network, trial)
            inputs = network.inputs(IMAGES)
            recorded = [outputs(model, inputs) for model in (network.model, function)]
        except Exception as error:
            raise Unusable(error) from error
        images = inputs.numpy() if network.rank == 2 else inputs[:, :, None].numpy()
        return Case({"file": "original.pth", "layers": "layers.toml"}, variant, images, recorded[0], recorded[1])

    return run


def outputs(function: Function, inputs: Tensor) -> Floats:
    with torch.no_grad():
        return np.stack([function(image[None].clone()).float().numpy() for image in inputs])


def saved(value: object, trial: Trial, **keys: object) -> Table:
    torch.save(value, trial.folder / "variant.pth")
    return {"file": "variant.pth", **keys}


def pickled(network: Network, trial: Trial) -> tuple[Table, Function]:
    return saved(network.model, trial), network.model


def altered(network: Network, trial: Trial) -> tuple[Table, Function]:
    """A pickled module with one change that its layer list does not have. It must be refused, unless that is idle."""
    model = copy.deepcopy(network.model)
    plain = [name for name, module in model.named_modules() if name and not module.state_dict()]
    plain = [name for name in plain if type(model.get_submodule(name)).__module__.startswith("torch.nn")]
    pool = partial(network.of_rank(nn, network.pick("MaxPool", "AvgPool")), 3, padding=1)
    model.set_submodule(network.pick(*plain), network.pick(nn.ReLU6(), nn.Tanh(), nn.ELU(), pool(1), pool(2)))
    return saved(model, trial), model


def narrowed(dtype: torch.dtype, network: Network, trial: Trial) -> tuple[Table, Function]:
    model = copy.deepcopy(network.model).to(dtype)
    return saved(model.state_dict(), trial), lambda x: model(x.to(dtype))


def observed(model: Any, network: Network) -> Any:
    """Runs a prepared model on some data, and then freezes it."""
    with torch.no_grad():
        for _ in range(2):
            model(network.inputs(16))
    return model.apply(quantization.disable_observer)


def prepare_eager(engine: str, training: str, network: Network) -> nn.Module:
    model = copy.deepcopy(network.model).train(training == "qat")
    if network.fusions:
        model = (quantization.fuse_modules_qat if training == "qat" else quantization.fuse_modules)(
            model, network.fusions
        )
    model = quantization.QuantWrapper(model)
    if training == "qat":
        model.qconfig = quantization.get_default_qat_qconfig(engine)
        return observed(quantization.prepare_qat(model), network).eval()
    model.qconfig = quantization.get_default_qconfig(engine)
    return observed(quantization.prepare(model.eval()), network)


def prepare_fx(engine: str, training: str, network: Network, backend: Any = None) -> nn.Module:
    """Tutorials use the default mapping, or one configuration for everything."""
    kind = "qat_qconfig" if training == "qat" else "qconfig"
    mapping = getattr(quantization, f"get_default_{kind}_mapping")(engine)
    if network.chance(0.3):
        mapping = quantization.QConfigMapping().set_global(getattr(quantization, f"get_default_{kind}")(engine))
    prepare = quantize_fx.prepare_qat_fx if training == "qat" else quantize_fx.prepare_fx
    model = copy.deepcopy(network.model).train(training == "qat")
    return observed(prepare(model, mapping, (network.inputs(1),), backend_config=backend), network).eval()


def converted(mode: str, training: str, engine: str, network: Network, trial: Trial) -> tuple[Table, Function]:
    torch.backends.quantized.engine = engine
    if mode == "eager":
        model = quantization.convert(prepare_eager(engine, training, network))
    else:
        backend = quantization.backend_config.get_onednn_backend_config() if mode == "fused" else None
        model = quantize_fx.convert_fx(prepare_fx(engine, training, network, backend), backend_config=backend)
        (trial.folder / "model.txt").write_text(str(model))
    name = {"qnnpack": "qnnpack", "x86": "x86-vnni" if trial.isa == "vnni" else "fbgemm-avx2"}
    return saved(model.state_dict(), trial, engine=name.get(engine, f"{engine}-{trial.isa}")), model


def faked(prepare: Callable[[str, str, Network], nn.Module], network: Network, trial: Trial) -> tuple[Table, Function]:
    engine = network.pick("x86", "qnnpack")
    model, highest = prepare(engine, "qat", network), 127 if engine == "x86" else 255
    return saved(model.state_dict(), trial, engine="simulated", activation_range=[0, highest]), model


def dynamic(network: Network, trial: Trial) -> tuple[Table, Function]:
    torch.backends.quantized.engine = "fbgemm"
    model = quantization.quantize_dynamic(network.model)
    return saved(model.state_dict(), trial, engine=f"fbgemm-{trial.isa}"), model


def export(model: nn.Module, example: Tensor, trial: Trial, **options: Any) -> torch.export.ExportedProgram:
    program = torch.export.export(model, (example,), **options)
    torch.export.save(program, trial.folder / "variant.pt2")
    (trial.folder / "model.txt").write_text(program.graph_module.code)
    return program


def exported(network: Network, trial: Trial) -> tuple[Table, Function]:
    dtype, batch = network.pick(torch.float32, torch.float32, torch.float16), network.pick(1, 1, 2)
    model = copy.deepcopy(network.model).to(dtype)
    shapes = ({0: torch.export.Dim.DYNAMIC},) if batch > 1 and network.chance(0.5) else None
    program = export(model, network.inputs(batch).to(dtype), trial, dynamic_shapes=shapes)
    if network.chance(0.3):
        torch.export.save(program.run_decompositions(), trial.folder / "variant.pt2")
    return {"file": "variant.pt2"}, lambda x: model(x.to(dtype))


def pt2e(target: str, network: Network, trial: Trial) -> tuple[Table, Function]:
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
    from torchao.quantization.pt2e import quantize_pt2e
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

    if target == "x86":
        quantizer = x86.X86InductorQuantizer().set_global(x86.get_default_x86_inductor_quantization_config())
    else:
        config = xnnpack.get_symmetric_quantization_config(is_per_channel=network.chance(0.5))
        quantizer = xnnpack.XNNPACKQuantizer().set_global(config)
    example = network.inputs(1)
    prepared = quantize_pt2e.prepare_pt2e(torch.export.export(network.model, (example,)).module(), quantizer)
    for image in network.inputs(8):
        prepared(image[None])
    program = export(quantize_pt2e.convert_pt2e(prepared), example, trial)
    if target != "executorch":
        return {"file": "variant.pt2", "engine": "simulated"}, program.module()
    return {"file": "variant.pt2", "engine": "xnnpack"}, on_executorch(program)


def on_executorch(program: torch.export.ExportedProgram) -> Function:
    from executorch.backends.xnnpack.partition import xnnpack_partitioner
    from executorch.exir import to_edge_transform_and_lower
    from executorch.runtime import Runtime

    lowered = to_edge_transform_and_lower(
        program, partitioner=[xnnpack_partitioner.XnnpackPartitioner()]
    ).to_executorch()
    loaded = Runtime.get().load_program(lowered.buffer)
    return lambda x: loaded.load_method("forward").execute([x])[0].clone()


def weight_only(network: Network, trial: Trial) -> tuple[Table, Function]:
    from torchao import quantization as torchao

    model, granularity = copy.deepcopy(network.model), network.pick(torchao.PerRow(), torchao.PerGroup(4))
    configs = [torchao.Int8WeightOnlyConfig(granularity=granularity), torchao.IntxWeightOnlyConfig(torch.int4)]
    torchao.quantize_(model, network.pick(*configs))
    if network.chance(0.5):
        return saved(model.state_dict(), trial), model
    export(model, network.inputs(1), trial)
    return {"file": "variant.pt2"}, model


def to_onnx(form: str, network: Network, trial: Trial) -> tuple[Table, Function]:
    """Through either of PyTorch's exporters, with a fixed or an open batch size."""
    from . import onnx_routes

    file, uses_dynamo, has_open_batch = trial.folder / "variant.onnx", network.chance(0.6), network.chance(0.5)
    options: dict[str, object] = {}
    if has_open_batch:
        options = {"dynamic_shapes": ({0: "batch"},)} if uses_dynamo else {"dynamic_axes": {"x": {0: "batch"}}}
    example = network.inputs(2 if has_open_batch else 1)
    torch.onnx.export(network.model, (example,), file, input_names=["x"], dynamo=uses_dynamo, verbose=False, **options)
    table: Table = {"file": file.name}
    if form == "static":
        onnx_routes.quantization.quantize_static(file, file, onnx_routes.Calibration(network.inputs(16).numpy()))
        table["engine"] = f"onnxruntime-{trial.isa}"
    return table, lambda x: torch.from_numpy(onnx_routes.run(file, x.numpy()))


TOOLS: dict[str, Tool] = {
    "pickled": pickled,
    "pickled-altered": altered,
    "float16": partial(narrowed, torch.float16),
    "bfloat16": partial(narrowed, torch.bfloat16),
    **{
        f"{mode}-{training}-{engine}": partial(converted, mode, training, engine)
        for mode in ("eager", "fx")
        for training in ("ptq", "qat")
        for engine in ("x86", "fbgemm", "onednn", "qnnpack")
    },
    "fx-onednn-fused": partial(converted, "fused", "ptq", "onednn"),
    "eager-faked": partial(faked, prepare_eager),
    "fx-faked": partial(faked, prepare_fx),
    "dynamic": dynamic,
    "export": exported,
    **{f"pt2e-{target}": partial(pt2e, target) for target in ("x86", "xnnpack", "executorch")},
    "torchao": weight_only,
    **{f"to-onnx-{form}": partial(to_onnx, form) for form in ("float", "static")},
}
ROUTES: dict[str, Route] = {name: route(tool) for name, tool in TOOLS.items()}
