"""Asks the Marabou verifier what `auditor compare --stop verdict` asks, for the benchmark.

It needs `pip install maraboupy onnx`, and takes ONNX chains of Gemm and Relu.
"""

import argparse
import json
import multiprocessing
import re
import resource
import time
from pathlib import Path

import numpy as np
import onnx
from maraboupy import Marabou, MarabouCore
from maraboupy.MarabouNetwork import MarabouNetwork
from maraboupy.MarabouUtils import Equation
from onnx import numpy_helper

MEMORY_LIMIT = 4 << 30
# Marabou looks at its clock only between steps.
GRACE_SECONDS = 2
# An input that reaches the threshold refutes the claim.
VERDICTS = {"sat": "fail", "unsat": "pass", "TIMEOUT": "undecided"}


def prune(original: Path, variant: Path) -> None:
    """Sets the smallest 30% of each matrix to zero."""
    model = onnx.load(original)
    for tensor in model.graph.initializer:
        if len(tensor.dims) == 2:
            weights = numpy_helper.to_array(tensor)
            kept = weights * (abs(weights) > np.quantile(abs(weights), 0.3))
            tensor.CopyFrom(numpy_helper.from_array(kept, tensor.name))
    onnx.save(model, variant)


def add_inputs(query: MarabouNetwork, vnnlib: Path) -> list[int]:
    """Reads a box as the benchmark writes it. Input i is variable i."""
    text = vnnlib.read_text()
    inputs = [query.getNewVariable() for _ in range(text.count("declare-const X_"))]
    for relation, index, bound in re.findall(r"\(([<>])= X_(\d+) ([^)]+)\)", text):
        (query.setLowerBound if relation == ">" else query.setUpperBound)(inputs[int(index)], float(bound))
    query.inputVars = [np.array(inputs)]
    return inputs


def add_affine(query: MarabouNetwork, terms: list[tuple[int, float]], bias: float) -> int:
    variables, factors = zip(*terms, (query.getNewVariable(), -1.0))
    query.addEquality(variables, factors, -bias)
    return variables[-1]


def add_network(query: MarabouNetwork, file: Path, values: list[int]) -> list[int]:
    graph = onnx.load(file).graph
    tensors = {tensor.name: numpy_helper.to_array(tensor).tolist() for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Gemm" and any(each.name == "transB" and each.i for each in node.attribute):
            rows = [[term for term in zip(values, row, strict=True) if term[1]] for row in tensors[node.input[1]]]
            values = [add_affine(query, row, bias) for row, bias in zip(rows, tensors[node.input[2]])]
        elif node.op_type == "Relu":
            inputs, values = values, [query.getNewVariable() for _ in values]
            for before, after in zip(inputs, values):
                query.addRelu(before, after)
        elif node.op_type not in ("Constant", "Flatten", "Reshape", "Transpose"):
            raise ValueError(f"{file}: cannot encode this {node.op_type}")
    return values


def beyond(variable: int, relation: object, bound: float) -> list[Equation]:
    equation = Equation(relation)
    equation.addAddend(1.0, variable)
    equation.setScalar(bound)
    return [equation]


def merged(original: Path, variant: Path, vnnlib: Path, threshold: float) -> MarabouNetwork:
    """Both networks over one input, with some output's difference at the threshold or beyond."""
    query = MarabouNetwork()
    inputs = add_inputs(query, vnnlib)
    outputs = zip(add_network(query, original, inputs), add_network(query, variant, inputs))
    differences = [add_affine(query, [(ours, 1.0), (theirs, -1.0)], 0.0) for ours, theirs in outputs]
    query.outputVars = [np.array(differences)]
    sides = [(MarabouCore.Equation.GE, threshold), (MarabouCore.Equation.LE, -threshold)]
    query.addDisjunctionConstraint([beyond(difference, *side) for difference in differences for side in sides])
    return query


def answer(verdict: str, started: float) -> None:
    print(json.dumps({"verdict": verdict, "seconds": time.monotonic() - started}), flush=True)


def solve(query: MarabouNetwork, seconds: float, started: float) -> None:
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_LIMIT, MEMORY_LIMIT))
    options = Marabou.createOptions(timeoutInSeconds=max(1, round(seconds)), verbosity=0)
    answer(VERDICTS[query.solve(verbose=False, options=options)[0]], started)


def solve_in_child(query: MarabouNetwork, seconds: float) -> None:
    started = time.monotonic()
    child = multiprocessing.get_context("fork").Process(target=solve, args=(query, seconds, started))
    child.start()
    child.join(seconds + GRACE_SECONDS)
    if child.exitcode != 0:
        verdict = "undecided" if child.exitcode is None else "error"
        child.kill()
        child.join()
        answer(verdict, started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    pruning = commands.add_parser("prune", help="write a pruned copy of the original")
    solving = commands.add_parser("solve", help="print the verdict and the solver's time as JSON")
    for command in (pruning, solving):
        command.add_argument("original", type=Path)
        command.add_argument("variant", type=Path)
    solving.add_argument("vnnlib", type=Path)
    solving.add_argument("threshold", type=float)
    solving.add_argument("seconds", type=float)
    given = parser.parse_args()
    if given.command == "prune":
        prune(given.original, given.variant)
    else:
        solve_in_child(merged(given.original, given.variant, given.vnnlib, given.threshold), given.seconds)


if __name__ == "__main__":
    main()
