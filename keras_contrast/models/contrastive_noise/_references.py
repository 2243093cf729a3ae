"""Reference data for `ContrastiveNoise`, drawn in whitened coordinates."""

import warnings
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_contrast._backend import standard_normal
from keras_contrast._types import Array, Shape, Tensor
from keras_contrast._weights import add_constant_weight

_QUANTILES = 2048


class GaussianReference(keras.layers.Layer):
    adapted = True

    def build(self, input_shape: Shape) -> None:
        self.size = input_shape[-1]

    def sample(self, count: Any, seed: keras.random.SeedGenerator) -> Tensor:
        return standard_normal((count, self.size), self.variable_dtype, seed)


class MarginalReference(keras.layers.Layer):
    """Independent sources with the distributions of the data's independent components."""

    def __init__(self, seed: int | None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.seed = seed

    def build(self, input_shape: Shape) -> None:
        size = input_shape[-1]
        self.mixing = add_constant_weight(self, "mixing", 0, (size, size), trainable=False)
        self.quantiles = add_constant_weight(
            self, "quantiles", 0, (size, _QUANTILES), trainable=False
        )

    @property
    def adapted(self) -> bool:
        return bool(self.mixing.numpy().any())

    def adapt(self, white: Array) -> None:
        from sklearn.decomposition import FastICA
        from sklearn.exceptions import ConvergenceWarning

        live = white.std(0) > 0
        if len(white) <= 2 * live.sum():
            raise ValueError(
                f"reference='marginals' needs over {2 * live.sum()} samples. Received: {len(white)}"
            )
        ica = FastICA(whiten="unit-variance", random_state=self.seed or 0)
        with warnings.catch_warnings():
            # Nearly Gaussian components never settle, and any rotation of them serves.
            warnings.simplefilter("ignore", ConvergenceWarning)
            ica.fit(white[:, live].astype("float64"))
        mixing = np.zeros(self.mixing.shape)
        mixing[np.ix_(live, live)] = ica.mixing_.T
        sources = white @ np.linalg.pinv(mixing)
        self.mixing.assign(mixing)
        self.quantiles.assign(np.quantile(sources, (np.arange(_QUANTILES) + 0.5) / _QUANTILES, 0).T)

    def sample(self, count: Any, seed: keras.random.SeedGenerator) -> Tensor:
        size = self.mixing.shape[0]
        place = keras.random.uniform((count, size), 0, _QUANTILES - 1, self.variable_dtype, seed)
        below = ops.minimum(ops.floor(place), _QUANTILES - 2)
        index = ops.cast(below, "int32") + ops.arange(size, dtype="int32") * _QUANTILES
        table = ops.reshape(self.quantiles, (-1,))
        low, high = ops.take(table, index), ops.take(table, index + 1)
        return ops.matmul(low + (place - below) * (high - low), self.mixing)
