"""Networks that turn a whitened sample into the logit of `ContrastiveNoise`."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_contrast import _backend, _checks, layers
from keras_contrast._ops.precision import widen
from keras_contrast._saving import serializable
from keras_contrast._types import Config, Shape, Tensor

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


def _first_layer(units: int, length: float, seed: int | None, **kwargs: Any) -> keras.layers.Dense:
    initializer = keras.initializers.VarianceScaling(
        length**2, "fan_in", "untruncated_normal", seed
    )
    return keras.layers.Dense(units, kernel_initializer=initializer, **kwargs)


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
        self.dense = _first_layer(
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


@serializable
class PooledScorer(keras.layers.Layer):
    """A deeper `scorer` for `ContrastiveNoise`: filters, `EnergyPooling`, and a readout.

    Args:
        units: The number of filters.
        pools: The number of second-layer units, each a learned mean of squared responses.
        hidden: The width of a rectified layer between the pools and the logit; 0 for none.
        seed: Seeds the initial weights.

    Examples:
        >>> model = kc.models.ContrastiveNoise(scorer=PooledScorer(20, 10))
        >>> model.build((None, 8))
        >>> model.filters.shape, tuple(model.scorer.pooling.shape)
        ((20, 8), (20, 10))
    """

    def __init__(
        self,
        units: int = 256,
        pools: int = 256,
        *,
        hidden: int = 0,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.units, self.pools = _checks.integer("units", units), _checks.integer("pools", pools)
        self.hidden, self.seed = _checks.integer("hidden", hidden, 0), seed
        seeds = [None if seed is None else seed + i for i in range(4)]
        dtype = self.dtype_policy
        self.dense = _first_layer(units, 1.0, seeds[0], use_bias=False, dtype=dtype)
        self.energy = layers.EnergyPooling(pools, seed=seeds[1], dtype=dtype)
        self.readout = [_first_layer(1, 0.1, seeds[2], dtype=dtype)]
        if hidden:
            self.readout.insert(
                0, _first_layer(hidden, 1, seeds[3], activation="relu", dtype=dtype)
            )

    def build(self, input_shape: Shape) -> None:
        for layer in (self.dense, self.energy, *self.readout):
            layer.build(input_shape)
            input_shape = layer.compute_output_shape(input_shape)

    @property
    def pooling(self) -> Tensor:
        """`(units, pools)`: the weight of each filter in each pool."""
        return self.energy.pooling

    def call(self, inputs: Tensor) -> Tensor:
        x = self.energy(self.dense(inputs))
        for layer in self.readout:
            x = layer(x)
        return x

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], 1)

    def get_config(self) -> Config:
        return {
            **super().get_config(),
            "units": self.units,
            "pools": self.pools,
            "hidden": self.hidden,
            "seed": self.seed,
        }
