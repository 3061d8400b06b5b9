"""What every route shares: a case, and how `auditor`'s result is held against the runtime's."""

import json
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Isa = Literal["avx2", "vnni"]
Table = dict[str, object]

# Turning a runtime's outputs into float32 differences rounds each by up to 2⁻²⁴ of the larger output.
RECORDING_ERROR = 2.0**-22


@dataclass(frozen=True)
class Trial:
    """What a route is given."""

    random: np.random.Generator
    folder: Path
    """Empty, for the route's files."""
    isa: Isa
    """The suffix of the engines that this processor runs."""


@dataclass(frozen=True)
class Case:
    """Two models, and what their runtime gives on the same inputs."""

    original: Table
    """The keys of the campaign's `[original]`, with paths relative to the trial's folder."""
    variant: Table
    inputs: Floats
    """In the order image, channel, row, column."""
    original_outputs: Floats
    variant_outputs: Floats
    outputs: Literal["logits", "probabilities"] = "logits"


Route = Callable[[Trial], Case]
"""Draws a network and puts it through a real tool, with that tool's default settings."""


class Unusable(Exception):
    """A route raises this if the tool or the runtime itself rejects the network that was drawn."""


@dataclass(frozen=True)
class Finding:
    kind: Literal["right", "refused", "unusable", "misread", "crashed"]
    detail: str = ""


def processor_isa() -> Isa:
    info = Path("/proc/cpuinfo")
    return "vnni" if info.exists() and "vnni" in info.read_text() else "avx2"


def judge(case: Case, folder: Path, auditor: Path) -> Finding:
    """Audits each input as a point. The runtime's difference must lie in the proved range, widened by the allowance."""
    campaign = write_campaign(case, folder)
    for command in (["run", "--plain", "--threads", "1"], ["report", "--format", "json"]):
        done = subprocess.run([auditor, *command, campaign], capture_output=True, text=True, check=False)
        if done.returncode not in (0, 1, 3):
            return Finding("refused" if done.returncode == 2 else "crashed", " ".join(done.stderr.split()))
    jobs = json.loads(done.stdout)["jobs"]
    if len(jobs) != len(case.inputs) or any(job["verdict"] == "error" for job in jobs):
        return Finding("crashed", "a job is missing, or could not run")
    for job in jobs:
        original, variant = (outputs[job["image"]].ravel() for outputs in (case.original_outputs, case.variant_outputs))
        difference = original.astype(np.float64) - variant
        # An end with no bound is null, which becomes NaN and holds everything.
        low, high = np.array(job["difference"]["proved"], dtype=np.float64).T
        allowance = np.inf if job["allowance"] is None else job["allowance"]
        excess = np.nan_to_num(np.fmax(low - difference, difference - high)).max()
        if excess > allowance + RECORDING_ERROR * max(abs(original).max(), abs(variant).max()):
            return Finding(
                "misread", f"image {job['image']} is off by {excess:.3g}, with an allowance of {allowance:.3g}"
            )
    return Finding("right")


def write_campaign(case: Case, folder: Path) -> Path:
    def keys(table: Table) -> str:
        return "".join(f"{key} = {json.dumps(value)}\n" for key, value in table.items())

    np.save(folder / "inputs.npy", np.ascontiguousarray(case.inputs))
    campaign = folder / "campaign.toml"
    campaign.write_text(
        '[images]\nsource = "inputs.npy"\n'
        f"[original]\n{keys(case.original)}[[variant]]\n{keys(case.variant)}"
        '[[region]]\nname = "point"\nradius = 0.0\n'
        f'[require]\nmax_discrepancy = 1e9\noutputs = "{case.outputs}"\n'
    )
    return campaign
