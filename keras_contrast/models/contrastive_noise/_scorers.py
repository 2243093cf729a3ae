"""The default network that turns a whitened sample into the logit of `ContrastiveNoise`."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_contrast import _backend, _checks, layers
from keras_contrast._ops.precision import widen
from keras_contrast._types import Shape, Tensor
from keras_contrast.models.pooled_scorer import first_layer

_NONLINEARITIES = {
    "symmetric_logistic": layers.SymmetricLogistic,
    "linear_threshold": lambda **kwargs: layers.ThresholdPower(power=1.01, **kwargs),
    "squared_threshold": layers.ThresholdPower,
    "quadratic": lambda **kwargs: layers.ThresholdPower(u0=0.0, **kwargs),
    "learned": layers.LearnedNonlinearity,
}


def as_nonlinearity(nonlinearity: Any, dtype: Any) -> keras.layers.Layer:
    if isinstance(nonlinearity, keras.layers.Layer):
        return nonlinearity
    if isinstance(nonlinearity, str) and nonlinearity in _NONLINEARITIES:
        return _NONLINEARITIES[nonlinearity](dtype=dtype)
    try:
        activation = keras.activations.get(
            "sigmoid" if nonlinearity == "logistic" else nonlinearity
        )
    except ValueError:
        names = ", ".join(map(repr, [*_NONLINEARITIES, "logistic"]))
        raise _checks.invalid(
            "nonlinearity", nonlinearity, f"a layer, a Keras activation, or one of {names}"
        ) from None
    return keras.layers.Activation(activation, dtype=dtype)


def _initial_length(g: keras.layers.Layer, dimensions: int) -> float:
    """Responses must leave a flat zone now and then, or there is no gradient."""
    if isinstance(g, layers.SymmetricLogistic):
        edge, deviations = g.get_config()["u0"], 4.0
    elif isinstance(g, layers.ThresholdPower):
        edge, deviations = g.get_config()["u0"], 2.0
    elif isinstance(g, layers.LearnedNonlinearity):
        edge, deviations = max(map(abs, g.get_config()["beta"])), 2.0
    else:
        return 1.0
    # Samples of a common length respond with at most √dimensions deviations.
    return max(edge / min(deviations, 0.6 * math.sqrt(dimensions)), 0.1)


class OneLayerScorer(keras.layers.Layer):
    """Σ g(w·x + b) + γ: Eq. 3 of Gutmann and Hyvärinen."""

    def __init__(
        self, units: int, g: keras.layers.Layer, use_bias: bool, seed: int | None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.units, self.use_bias, self.seed = units, use_bias, seed
        self.nonlinearity = g

    def build(self, input_shape: Shape) -> None:
        length = _initial_length(self.nonlinearity, input_shape[-1])
        self.dense = first_layer(
            self.units, length, self.seed, use_bias=self.use_bias, dtype=self.dtype_policy
        )
        self.dense.build(input_shape)
        if not self.nonlinearity.built:
            self.nonlinearity.build((None, self.units))

        def balance(shape: Shape, dtype: str) -> Tensor:
            # Noise starts at a logit of zero. Otherwise the first steps lower every response,
            # and units that sink into their flat zone never return.
            noise = length * np.random.RandomState(0).normal(size=(200, self.units))
            responses = self.nonlinearity.call(ops.cast(noise, self.nonlinearity.compute_dtype))
            return -ops.sum(ops.mean(ops.cast(responses, dtype), 0))

        with _backend.outside_trace():
            self.offset = self.add_weight(
                name="offset", shape=(), initializer=balance, autocast=False
            )

    def call(self, inputs: Tensor) -> Tensor:
        responses = widen(self.nonlinearity(self.dense(inputs)))
        return ops.sum(responses, 1, keepdims=True) + widen(self.offset)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], 1)
