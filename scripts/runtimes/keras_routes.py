"""Keras models through TensorFlow's converter, and then on LiteRT. They need `tensorflow` and `ai-edge-litert`."""

import contextlib
import io
from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from .harness import Case, Floats, Route, Table, Trial, Unusable
from .tflite_file import RESOLVERS, run, with_release

Tensor = Any
Settings = Callable[[Floats], dict[str, object]]
"""The converter's attributes, given inputs to calibrate on."""

ACTIVATIONS = ["relu", "relu6", "leaky_relu", "sigmoid", "tanh", "hard_sigmoid", "hard_swish", "silu", "gelu"]


class Drawing:
    def __init__(self, random: np.random.Generator) -> None:
        keras.utils.set_random_seed(int(random.integers(1 << 31)))
        self.random, self.rank = random, 1 if random.random() < 0.2 else 2
        self.shape = (*[self.pick(8, 9, 12) * (3 - self.rank)] * self.rank, self.pick(1, 3))

    def pick(self, *choices: Any) -> Any:
        return choices[self.random.integers(len(choices))]

    def layer(self, name: str, *arguments: object, **options: object) -> Any:
        return getattr(layers, f"{name}{self.rank}D")(*arguments, **options)

    def model(self, has_softmax: bool) -> Any:
        x = first = keras.Input(self.shape)
        x = self.pick(layers.Identity(), layers.Rescaling(0.5, -0.25), layers.Normalization(mean=0.1, variance=2))(x)
        x = self.plain(x)
        for _ in range(self.random.integers(1, 4)):
            x = self.pick(self.plain, self.separable, self.pool, self.residual, self.gated, self.branches, self.move)(x)
        x = self.pick(layers.Flatten(), self.layer("GlobalAveragePooling"), self.layer("GlobalMaxPooling"))(x)
        return keras.Model(first, layers.Dense(5, "softmax" if has_softmax else None)(layers.Dropout(0.1)(x)))

    def activate(self, x: Tensor) -> Tensor:
        return layers.Activation(self.pick("relu", self.pick(*ACTIVATIONS)))(x)

    def conv(self, x: Tensor, channels: int, **options: object) -> Tensor:
        x = self.layer("Conv", channels, self.pick(1, 3), padding="same", bias_initializer="normal", **options)(x)
        return self.pick(layers.Identity(), layers.BatchNormalization(moving_mean_initializer="normal"))(x)

    def plain(self, x: Tensor) -> Tensor:
        return self.activate(self.conv(x, self.pick(4, 8, 16), **self.pick({}, {"strides": 2}, {"dilation_rate": 2})))

    def separable(self, x: Tensor) -> Tensor:
        return self.activate(self.layer("SeparableConv", 8, 3, padding="same", depth_multiplier=self.pick(1, 2))(x))

    def pool(self, x: Tensor) -> Tensor:
        return self.layer(self.pick("MaxPooling", "AveragePooling"), self.pick(2, 3), 2, "same")(x)

    def residual(self, x: Tensor) -> Tensor:
        return self.activate(layers.Add()([x, self.conv(x, x.shape[-1])]))

    def gated(self, x: Tensor) -> Tensor:
        squeezed = self.layer("GlobalAveragePooling", keepdims=self.pick(True, False))(x)
        gate = layers.Dense(x.shape[-1], self.pick("sigmoid", "hard_sigmoid"))(layers.Dense(4, "relu")(squeezed))
        return layers.Multiply()([x, gate])

    def branches(self, x: Tensor) -> Tensor:
        return layers.Concatenate()([x, self.activate(self.conv(x, 4))])

    def move(self, x: Tensor) -> Tensor:
        return self.pick(self.layer("UpSampling", 2), self.layer("ZeroPadding", 1), self.shuffle)(x)

    def shuffle(self, x: Tensor) -> Tensor:
        kept, changed = keras.ops.split(x, 2, axis=-1)
        x = layers.Concatenate()([kept, self.conv(changed, changed.shape[-1])])
        grouped = layers.Reshape((*x.shape[1:-1], 2, -1))(x)
        order = (*range(1, self.rank + 1), self.rank + 2, self.rank + 1)
        return layers.Reshape(x.shape[1:])(layers.Permute(order)(grouped))


def convert(model: Any, settings: dict[str, object]) -> bytes:
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    for name, value in settings.items():
        setattr(converter, name, value)
    with contextlib.redirect_stdout(io.StringIO()):
        return bytes(converter.convert())


def int8(ends: Any, inputs: Floats) -> dict[str, object]:
    return {
        "optimizations": [tf.lite.Optimize.DEFAULT],
        "representative_dataset": lambda: ([image[None]] for image in inputs),
        "inference_input_type": ends,
        "inference_output_type": ends,
    }


def float16(_: Floats) -> dict[str, object]:
    weights = tf.lite.TargetSpec(supported_types=[tf.float16])
    return {"optimizations": [tf.lite.Optimize.DEFAULT], "target_spec": weights}


def route(settings: Settings) -> Route:
    def draw(trial: Trial) -> Case:
        drawing, files = Drawing(trial.random), [trial.folder / f"{name}.tflite" for name in ("original", "variant")]
        engine, has_softmax = drawing.pick(*RESOLVERS), drawing.pick(False, False, True)
        inputs = trial.random.standard_normal((24, *drawing.shape)).astype(np.float32)
        # TensorFlow has no one kind of error for a network that it cannot build, convert or run.
        try:
            model = drawing.model(has_softmax)
            files[0].write_bytes(convert(model, {}))
            files[1].write_bytes(convert(model, settings(inputs[8:])))
            original, variant = (run(file, engine, inputs[:8]) for file in files)
        except Exception as error:
            raise Unusable(error) from error
        table: Table = {"file": files[1].name, "engine": with_release(engine)}
        images = np.moveaxis(inputs[:8], -1, 1).reshape(8, drawing.shape[-1], -1, drawing.shape[-2])
        outputs: Any = "probabilities" if has_softmax else "logits"
        return Case({"file": files[0].name}, table, images, original, variant, outputs)

    return draw


ROUTES: dict[str, Route] = {
    **{f"keras-{ends.name}-ends": route(partial(int8, ends)) for ends in (tf.float32, tf.int8, tf.uint8)},
    "keras-float16": route(float16),
}
