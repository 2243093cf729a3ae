"""Recovering an input from its feature maps: Section 8 of Jarrett et al."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_contrast import _backend, _batches, _checks, _internals
from keras_contrast._ops.precision import widen
from keras_contrast._types import Array, Shape, Tensor
from keras_contrast._weights import add_constant_weight
from keras_contrast.models import Recognizer


class _Canvas(_internals.ChoosesXla):
    """Its only weight is the input; the network hides in a function, where Keras leaves it be."""

    def __init__(self, network: Callable[[Tensor], Tensor], start: Array) -> None:
        super().__init__(name="canvas", dtype="float32")
        self.network = lambda x: network(x)
        self.images = add_constant_weight(self, "images", start, start.shape)
        self.built = True

    def _wants_xla(self) -> bool:
        return _backend.should_add_xla(self)

    def call(self, _: Tensor) -> Tensor:
        return widen(self.network(ops.convert_to_tensor(self.images)))


def relative_error(target: Tensor, features: Tensor) -> Tensor:
    axes = tuple(range(1, len(target.shape)))
    return ops.sum(ops.square(features - target), axes) / (ops.sum(target * target, axes) + 1e-12)


def invert(
    model: keras.layers.Layer,
    features: Any,
    *,
    input_shape: Shape | None = None,
    steps: int = 200,
    learning_rate: float = 0.1,
    seed: int | None = None,
    verbose: int = 0,
) -> Array:
    """Find inputs that give `features`, by gradient descent from noise. `model` stays unchanged.

    Args:
        model: A layer or model. For a `Recognizer`, its `feature_maps` are inverted, so the
            result is a preprocessed image.
        features: The outputs to match, for a batch.
        input_shape: The shape of one input; by default the one `model` was built for.
        steps: Steps of Adam on a cosine schedule.
        learning_rate: The first step size, for inputs of about unit variance.
        seed: Seeds the starting noise.
        verbose: 1 shows a progress bar.

    Examples:
        >>> layer = keras.layers.Dense(8)
        >>> x = np.array([[0.5, -1.0]], "float32")
        >>> invert(layer, layer(x), seed=0).round(1)
        array([[ 0.5, -1. ]], dtype=float32)
    """
    features = _batches.to_numpy(features).astype("float32")
    network = model.feature_maps if isinstance(model, Recognizer) else model
    if input_shape is None:
        built_for = model.stages[0] if isinstance(model, Recognizer) else model
        shape = getattr(built_for, "input_shape", None)
        input_shape = (shape or (built_for.get_build_config() or {}).get("input_shape", ()))[1:]
    if not input_shape or None in input_shape:
        raise _checks.invalid("input_shape", input_shape, "the full shape of one input")
    start = 0.1 * np.random.default_rng(seed).normal(size=(len(features), *input_shape))
    expected = tuple(network(keras.KerasTensor(start.shape)).shape)
    if features.shape != expected:
        raise _checks.invalid("features.shape", features.shape, f"that of the output, {expected}")

    canvas = _Canvas(network, start)
    schedule = keras.optimizers.schedules.CosineDecay(
        _checks.positive("learning_rate", learning_rate), _checks.integer("steps", steps)
    )
    # Each pixel's share of a relative error is tiny, and Adam's usual epsilon would swamp it.
    canvas.compile(keras.optimizers.Adam(schedule, epsilon=1e-15), relative_error)
    progress = keras.utils.Progbar(steps, verbose=verbose)
    for _ in range(steps):
        canvas.reset_metrics()
        progress.add(1, [("error", canvas.train_on_batch(np.zeros(len(features)), features))])
    return np.array(canvas.images.numpy())
