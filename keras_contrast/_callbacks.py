import keras
import numpy as np

from keras_contrast import _checks
from keras_contrast._types import Array, Config


class ParameterChangeStopping(keras.callbacks.Callback):
    """Stops when an epoch changes the trainable weights by less than `threshold` on average.

    With full batches this is the stopping rule of Gutmann and Hyvärinen. The mean absolute
    change is logged as `parameter_change`.
    """

    def __init__(self, threshold: float = 1e-3) -> None:
        super().__init__()
        self.threshold = _checks.positive("threshold", threshold)

    def _parameters(self) -> Array | None:
        weights = [weight.numpy().ravel() for weight in self.model.trainable_weights]
        return np.concatenate(weights) if weights else None

    def on_epoch_begin(self, epoch: int, logs: Config | None = None) -> None:
        self._before = self._parameters()

    def on_epoch_end(self, epoch: int, logs: Config) -> None:
        before, after = self._before, self._parameters()
        # A model may get its weights only in the first step.
        known = before is not None and after is not None and before.shape == after.shape
        logs["parameter_change"] = float(np.abs(after - before).mean()) if known else np.nan  # type: ignore[operator]
        if logs["parameter_change"] < self.threshold:
            self.model.stop_training = True
