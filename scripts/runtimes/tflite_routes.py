"""The routes through LiteRT: a float32 file against its int8 form, on each engine."""

import numpy as np

from .harness import Case, Route, Table, Trial, Unusable
from .tflite_file import RESOLVERS, run, with_release
from .tflite_networks import Drawing


def route(engine: str) -> Route:
    def draw(trial: Trial) -> Case:
        seed, has_softmax = int(trial.random.integers(1 << 32)), trial.random.random() < 0.3
        drawings = {"original.tflite": Drawing(seed, np.float32), "variant.tflite": Drawing(seed, np.int8)}
        for name, drawing in drawings.items():
            drawing.model(has_softmax).save(trial.folder / name)
        # Multiples of 1/64 put many inputs on the ties of a round scale.
        inputs = (np.round(trial.random.standard_normal((8, *drawing.shape[1:])) * 64) / 64).astype(np.float32)
        try:
            original, variant = (run(trial.folder / name, engine, inputs) for name in drawings)
        except (RuntimeError, ValueError) as error:
            raise Unusable(error) from error
        table: Table = {"file": "variant.tflite", "engine": with_release(engine)}
        images = inputs.transpose(0, 3, 1, 2)
        return Case(
            {"file": "original.tflite"}, table, images, original, variant, "probabilities" if has_softmax else "logits"
        )

    return draw


ROUTES: dict[str, Route] = {engine: route(engine) for engine in RESOLVERS}
