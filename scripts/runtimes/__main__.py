"""Draws random networks, puts them through real tools, and holds `auditor` against their runtimes.

From the project's root, with the tools of the routes installed:

    python -m scripts.runtimes onnx_routes --count 50

Exits with 1 if a model is misread or `auditor` crashes. A refusal that names its cause is no fault.
"""

import argparse
import importlib
import shutil
import sys
import tempfile
import zlib
from collections import Counter
from pathlib import Path

import numpy as np

from .harness import Finding, Route, Trial, Unusable, judge, processor_isa


def attempt(name: str, route: Route, seed: int, options: argparse.Namespace) -> Finding:
    with tempfile.TemporaryDirectory() as scratch:
        trial = Trial(np.random.default_rng([zlib.crc32(name.encode()), seed]), Path(scratch), options.isa)
        try:
            finding = judge(route(trial), trial.folder, options.auditor)
        except Unusable as reason:
            finding = Finding("unusable", " ".join(str(reason).split()))
        if finding.kind != "right":
            print(f"  {name} {seed}: {finding.kind}: {finding.detail.replace(scratch, '')[:300]}", flush=True)
            if options.keep:
                shutil.copytree(scratch, options.keep / f"{name}-{seed}", dirs_exist_ok=True)
        return finding


def main() -> int:
    modules = sorted(path.stem for path in Path(__file__).parent.glob("*_routes.py"))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("modules", nargs="+", choices=modules, help="each has a dictionary ROUTES")
    parser.add_argument("--only", default="", metavar="WORD", help="the routes whose names hold this")
    parser.add_argument("--count", type=int, default=20, help="networks for each route")
    parser.add_argument("--first", type=int, default=0, metavar="SEED")
    parser.add_argument("--isa", choices=["avx2", "vnni"], default=processor_isa(), help="avx2 under Valgrind")
    parser.add_argument("--auditor", type=Path, default=Path("target/release/auditor"))
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="for the files of each case that is not right")
    options = parser.parse_args()
    faults = 0
    for module in options.modules:
        routes: dict[str, Route] = importlib.import_module(f".{module}", __package__).ROUTES
        for name, route in routes.items():
            if options.only in name:
                seeds = range(options.first, options.first + options.count)
                kinds = Counter(attempt(name, route, seed, options).kind for seed in seeds)
                print(f"{name}:", ", ".join(f"{count} {kind}" for kind, count in kinds.most_common()), flush=True)
                faults += kinds["misread"] + kinds["crashed"]
    return int(faults > 0)


sys.exit(main())
