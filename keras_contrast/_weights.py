"""Weights whose value in effect differs from the stored one."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_contrast._ops.precision import constant_like
from keras_contrast._types import Array, Config, Shape, Tensor

_UNSCALED_FAN_IN = 64


def fan_in_multiplier(fan_in: float) -> float:
    """About √(64 / fan-in), and at most 1. Saved weights depend on this rule.

    Adam moves each weight by about the learning rate, so a unit with many inputs would jump
    into saturation. A power of two scales values without rounding them.
    """
    return 2.0 ** min(0, round(0.5 * math.log2(_UNSCALED_FAN_IN / max(fan_in, 1))))


class WeightOptions:
    """The initializer, regularizer and constraint of one weight."""

    def __init__(self, name: str, initializer: Any, regularizer: Any, constraint: Any) -> None:
        self.name = name
        self.initializer = None if initializer is None else keras.initializers.get(initializer)
        self.regularizer = keras.regularizers.get(regularizer)
        self.constraint = keras.constraints.get(constraint)

    def add_to(
        self,
        layer: keras.layers.Layer,
        shape: Shape,
        scale: Array | float = 1.0,
        default: Any = None,
    ) -> keras.Variable:
        """Add a weight that is multiplied by `scale` for use; the options act on that product."""
        scale = np.asarray(scale, "float64")
        inverse = np.divide(1, scale, out=np.zeros_like(scale), where=scale != 0)

        def initializer(shape: Shape, dtype: str) -> Tensor:
            values = (self.initializer or default)(shape, dtype=dtype)
            return scaled(ops.convert_to_tensor(values, dtype), inverse)

        return layer.add_weight(
            name=self.name,
            shape=shape,
            initializer=initializer,
            regularizer=self.regularizer and _ScaledRegularizer(self.regularizer, scale),
            constraint=self.constraint and _ScaledConstraint(self.constraint, scale, inverse),
            autocast=False,
        )

    def get_config(self) -> Config:
        return {
            f"{self.name}_{kind}": keras.saving.serialize_keras_object(getattr(self, kind))
            for kind in ("initializer", "regularizer", "constraint")
        }


def scaled(weight: Tensor, scale: Array) -> Tensor:
    weight = ops.convert_to_tensor(weight)
    return weight * ops.cast(constant_like(scale, weight), weight.dtype)


class _ScaledRegularizer(keras.regularizers.Regularizer):
    def __init__(self, regularizer: Any, scale: Array) -> None:
        self.regularizer, self.scale = regularizer, scale

    def __call__(self, weight: Tensor) -> Tensor:
        return self.regularizer(scaled(weight, self.scale))


class _ScaledConstraint(keras.constraints.Constraint):
    def __init__(self, constraint: Any, scale: Array, inverse: Array) -> None:
        self.constraint, self.scale, self.inverse = constraint, scale, inverse

    def __call__(self, weight: Tensor) -> Tensor:
        return scaled(self.constraint(scaled(weight, self.scale)), self.inverse)


def add_constant_weight(
    layer: keras.layers.Layer, name: str, value: Any, shape: Shape = (), **options: Any
) -> keras.Variable:
    """A weight that starts at `value` and keeps its precision under a mixed policy."""

    def initializer(shape: Shape, dtype: str) -> Tensor:
        return ops.convert_to_tensor(np.full(shape, value), dtype)

    return layer.add_weight(
        name=name, shape=shape, initializer=initializer, autocast=False, **options
    )
