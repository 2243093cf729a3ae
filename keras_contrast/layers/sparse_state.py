from contextvars import ContextVar
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_contrast import _batches, _checks
from keras_contrast._ops.shrinkage import magnitude
from keras_contrast._saving import serializable
from keras_contrast._types import Array, Config, Tensor
from keras_contrast.layers._bases import ElementwiseLayer

# Where each layer leaves its states while a logger calls the model.
_STATES: ContextVar[list[Tensor] | None] = ContextVar("states", default=None)
_LOGGED_SAMPLES = 256


class _SparsityLogger(keras.callbacks.Callback):
    """Not a metric of the layer: JAX drops its updates, and an export would keep them."""

    def __init__(self, x: Array) -> None:
        super().__init__()
        self._x = x

    def on_epoch_end(self, epoch: int, logs: Config) -> None:
        states: list[Tensor] = []
        token = _STATES.set(states)
        try:
            self.model(self._x, training=False)
        finally:
            _STATES.reset(token)
        if not states:
            raise ValueError(f"{self.model.name} has no SparseState whose zeros could be logged.")
        zeros = [_batches.to_numpy(state).ravel() == 0 for state in states]
        logs["val_sparsity"] = float(np.concatenate(zeros).mean())


@serializable
class SparseState(ElementwiseLayer):
    """Passes its input on, and adds `lambda_l1 · mean(|z|)` to the model's loss.

    This is the sparse-state training of Jarrett et al. Put it straight after a ReLU or a
    shrinkage, where a state can become exactly zero. After a normalisation that removes the scale
    it makes no zeros, and can cost accuracy. The penalty does not depend on the batch size.

    Args:
        lambda_l1: The weight of the penalty, at least 0.
        reduction: `"mean"` averages over each sample and `"sum"` sums over it.

    Examples:
        >>> layer = SparseState(0.5)
        >>> _ = layer(np.array([[1.0, -3.0]]))
        >>> float(layer.losses[0])
        1.0
    """

    def __init__(self, lambda_l1: float = 0.4, *, reduction: str = "mean", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.lambda_l1 = _checks.number("lambda_l1", lambda_l1)
        self.reduction = _checks.choice("reduction", reduction, ("mean", "sum"))

    @staticmethod
    def logger(x: Any) -> keras.callbacks.Callback:
        """A callback for `fit` that logs `val_sparsity`, which a search can have as an objective.

        That is the share of zeros among the states of all the model's `SparseState` layers,
        those of its stages included, after each epoch.

        Args:
            x: An array of inputs, of which up to 256 are used.

        Examples:
            >>> model = keras.Sequential([keras.layers.Dense(1, use_bias=False), SparseState()])
            >>> model.compile(loss="mse")
            >>> x = np.array([[0.0], [0.0], [0.0], [2.0]])
            >>> logger = SparseState.logger(x)
            >>> model.fit(x, x, callbacks=[logger], verbose=0).history["val_sparsity"]
            [0.75]
        """
        if not _batches.is_array(x):
            raise _checks.invalid("x", type(x).__name__, "an array of inputs")
        return _SparsityLogger(_batches.sample(x, None, _LOGGED_SAMPLES, 2**20)[1])

    def _formula(self, x: Tensor) -> Tensor:
        if (states := _STATES.get()) is not None:
            states.append(x)
        if self.lambda_l1:
            sizes = magnitude(x)
            if self.reduction == "sum" and len(x.shape) > 1:
                sizes = ops.sum(sizes, tuple(range(1, len(x.shape))))
            self.add_loss(self.lambda_l1 * ops.mean(sizes))
        return x

    def get_config(self) -> Config:
        return {**super().get_config(), "lambda_l1": self.lambda_l1, "reduction": self.reduction}
