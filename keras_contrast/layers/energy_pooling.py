from typing import Any

import keras
from keras import ops

from keras_contrast import _checks
from keras_contrast._ops.precision import widen
from keras_contrast._ops.products import project
from keras_contrast._saving import serializable
from keras_contrast._types import Config, Shape, Tensor
from keras_contrast._weights import WeightOptions


@serializable
class EnergyPooling(keras.layers.Layer):
    """Learns which inputs to pool: `log(epsilon + x² @ P)` on the last axis.

    Each column of `P` is a softmax, so a unit is a weighted mean of squares, like a complex
    cell. `pooling` reads `P`, `(inputs, units)`.

    Args:
        units: The number of pools.
        epsilon: The energy below which the logarithm levels off.
        seed: Seeds the default initial logits.
        logits_initializer: Sets the logits of `P`; Gaussian with deviation 2 by default.
        logits_regularizer: Regularizer of the logits.
        logits_constraint: Constraint on the logits.

    Examples:
        >>> tuple(EnergyPooling(4)(np.ones((2, 10))).shape)
        (2, 4)
    """

    def __init__(
        self,
        units: int,
        *,
        epsilon: float = 0.01,
        seed: int | None = None,
        logits_initializer: Any = None,
        logits_regularizer: Any = None,
        logits_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.units = _checks.integer("units", units)
        self.epsilon = _checks.positive("epsilon", epsilon)
        self.seed = seed
        self._options = WeightOptions(
            "logits", logits_initializer, logits_regularizer, logits_constraint
        )
        self.input_spec = keras.InputSpec(min_ndim=2)
        self.supports_masking = True

    def build(self, input_shape: Shape) -> None:
        self.input_spec.axes = {-1: input_shape[-1]}
        default = keras.initializers.RandomNormal(stddev=2.0, seed=self.seed)
        self._logits = self._options.add_to(self, (input_shape[-1], self.units), default=default)

    @property
    def pooling(self) -> Tensor:
        """The weight of each input in each pool; columns sum to one."""
        return ops.transpose(ops.softmax(ops.transpose(widen(self._logits))))

    def call(self, inputs: Tensor) -> Tensor:
        energy = project(ops.square(widen(ops.cast(inputs, self.compute_dtype))), self.pooling)
        return ops.cast(ops.log(energy + self.epsilon), self.compute_dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.units)

    def get_config(self) -> Config:
        return {
            **super().get_config(),
            "units": self.units,
            "epsilon": self.epsilon,
            "seed": self.seed,
            **self._options.get_config(),
        }
