"""Handing arrays to Keras as batches.

Keras would shuffle them alike in every `fit`, whatever the seed, and on TensorFlow wait for the
autotuner after each pass.
"""

import math
import random
from typing import Any

import keras
import numpy as np

from keras_contrast import _backend, _batches, _checks
from keras_contrast._batches.arrays import ArrayBatches, are_arrays
from keras_contrast._types import Array, Config

DATA = ("x", "y", "sample_weight")


class _Shuffling(keras.callbacks.Callback):
    """A new order for each pass, from what a resumed run shares with an unbroken one."""

    def __init__(self, batches: ArrayBatches, steps: int | None, seed: int | None) -> None:
        super().__init__()
        # `keras.utils.set_random_seed` seeds this generator.
        self._seed = random.getrandbits(32) if seed is None else seed % 2**32
        self._batches, self._epochs_done = batches, 0
        self._epochs_per_pass = math.ceil(len(batches) / (steps or len(batches)))

    def on_epoch_begin(self, epoch: int, logs: Config | None = None) -> None:
        if self._epochs_done % self._epochs_per_pass == 0:
            updates = int(_batches.to_numpy(self.model.optimizer.iterations))
            self._batches.shuffle(self._seed, epoch, updates)
        self._epochs_done += 1


def _stream(batches: ArrayBatches) -> Any:
    return _backend.without_autotuning(batches, batches.common_size)


def _sample_weight(class_weight: dict[Any, float], y: Any, sample_weight: Any) -> Array:
    if y is None or sample_weight is not None:
        raise _checks.invalid("class_weight", class_weight, "given with `y` and no `sample_weight`")
    y = _batches.to_numpy(y).reshape(len(y), -1)
    weights = {int(label): weight for label, weight in class_weight.items()}
    labels = y.argmax(1) if y.shape[1] > 1 else np.rint(y[:, 0])
    return np.array([weights.get(label, 1.0) for label in labels.tolist()], float)


def for_evaluation(arguments: Config) -> Config:
    """The arguments of `evaluate` or `predict`."""
    if not are_arrays(data := tuple(map(arguments.get, DATA))):
        return arguments
    batches = ArrayBatches(data, arguments.get("batch_size"), arguments.get("steps"))
    return {name: arguments[name] for name in arguments.keys() - DATA} | {"x": _stream(batches)}


def for_fit(arguments: Config, seed: int | None) -> Config:
    """The arguments of `fit`, whose `callbacks` are a list."""
    get, rows = arguments.get, slice(None)
    x, y, weights = data = tuple(map(get, DATA))
    if not are_arrays(data):
        return arguments
    validation, held_out = get("validation_data"), slice(None)
    if validation is None and (share := get("validation_split")):
        count = len(keras.tree.flatten(x)[0])
        if not 0 < (split := math.floor(count * (1 - share))) < count:
            raise _checks.invalid("validation_split", share, f"a share that splits {count} samples")
        validation, rows, held_out = data, slice(split), slice(split, None)
    if are_arrays(parts := keras.utils.unpack_x_y_sample_weight(validation)):
        size = get("validation_batch_size") or get("batch_size")
        validation = _stream(ArrayBatches(parts, size, get("validation_steps"), held_out))
    if get("class_weight") is not None:
        weights = _sample_weight(arguments["class_weight"], y, weights)
    batches = ArrayBatches((x, y, weights), get("batch_size"), get("steps_per_epoch"), rows)
    callbacks = arguments["callbacks"]
    # "batch" only reorders the samples within each batch, which changes no step.
    if get("shuffle", True) and get("shuffle") != "batch":
        callbacks = [*callbacks, _Shuffling(batches, get("steps_per_epoch"), seed)]
    return {
        **arguments,
        **dict.fromkeys(("y", "sample_weight", "class_weight")),
        "x": _stream(batches),
        "validation_data": validation,
        "shuffle": False,
        "callbacks": callbacks,
    }
