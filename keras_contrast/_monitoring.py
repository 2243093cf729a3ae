"""Watching the figures that `fit` logs."""

import math
from collections.abc import Iterable

import keras

from keras_contrast._types import Config

# Keras knows which way is better only for the metrics that were passed to `compile`.
DIRECTIONS = {
    "accuracy": "max",
    "dead_atoms": "min",
    "error_rate": "min",
    "parameter_change": "min",
    "prediction": "min",
    "psnr": "max",
    "reconstruction": "min",
    "sparsity": "max",
}


def with_directions(
    callbacks: Iterable[keras.callbacks.Callback],
) -> list[keras.callbacks.Callback]:
    """Set `mode` on the callbacks that monitor one of this package's figures and have none."""
    callbacks = list(callbacks)
    for callback in callbacks:
        if getattr(callback, "mode", None) == "auto":
            callback.mode = DIRECTIONS.get(_monitored(callback), "auto")
    # Another callback logs this figure, and must have had its turn.
    return sorted(callbacks, key=lambda callback: _monitored(callback) == "parameter_change")


def _monitored(callback: keras.callbacks.Callback) -> str:
    return str(getattr(callback, "monitor", "")).removeprefix("val_")


class FiniteLoss(keras.callbacks.Callback):
    """Stops training with an error once the loss is NaN or infinite."""

    def on_epoch_end(self, epoch: int, logs: Config) -> None:
        if not math.isfinite(logs["loss"]):
            raise FloatingPointError(
                f"The loss of {self.model.name} became {logs['loss']} in epoch {epoch + 1}. Look "
                "for NaN in the input or a label outside the classes; otherwise scale the input "
                "to about unit variance, or lower the learning rate."
            )
