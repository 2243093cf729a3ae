from typing import Any

import keras

from keras_contrast import _checks, layers
from keras_contrast._saving import serializable
from keras_contrast._types import Config, Shape, Tensor


def first_layer(units: int, length: float, seed: int | None, **kwargs: Any) -> keras.layers.Dense:
    initializer = keras.initializers.VarianceScaling(
        length**2, "fan_in", "untruncated_normal", seed
    )
    return keras.layers.Dense(units, kernel_initializer=initializer, **kwargs)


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
        self.dense = first_layer(units, 1.0, seeds[0], use_bias=False, dtype=dtype)
        self.energy = layers.EnergyPooling(pools, seed=seeds[1], dtype=dtype)
        self.readout = [first_layer(1, 0.1, seeds[2], dtype=dtype)]
        if hidden:
            self.readout.insert(0, first_layer(hidden, 1, seeds[3], activation="relu", dtype=dtype))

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
