import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_contrast import _checks
from keras_contrast._ops.precision import widen
from keras_contrast._ops.shrinkage import hinge_power
from keras_contrast._saving import serializable
from keras_contrast._types import Config, Tensor
from keras_contrast._weights import add_constant_weight
from keras_contrast.layers._bases import ElementwiseLayer

_ETA_RANGE = (1.1, 4.0)


def _two_numbers(name: str, values: Any, *bounds: float) -> tuple[float, ...]:
    if np.shape(values) != (2,):
        raise _checks.invalid(name, values, "a pair of numbers")
    return tuple(_checks.number(name, value, *bounds) for value in values)


class _EtaRange(keras.constraints.Constraint):
    """Stops the stored exponents from drifting past their bounds, where they would stick."""

    def __call__(self, weight: Tensor) -> Tensor:
        return ops.clip(weight, *_ETA_RANGE)


@serializable
class LearnedNonlinearity(ElementwiseLayer):
    """Two thresholded powers with six learned scalars: Eq. 15 of Gutmann and Hyvärinen.

    `α₁ · max(0, u − β₁) ** η₁ + α₂ · max(0, β₂ − u) ** η₂`, elementwise. The values in effect
    are readable as `alpha`, `beta` and `eta`.

    The defaults suit `ContrastiveNoise`, and silence 96% of an input of unit variance. In place of
    a ReLU, after a `BatchNormalization`, use `LearnedNonlinearity((1, 0.3), (0, 0), (1.1, 1.1))`.

    Args:
        alpha: The initial weights of the right and the left branch.
        beta: Where the branches begin.
        eta: Their exponents, which stay in [1.1, 4].

    Examples:
        >>> g = LearnedNonlinearity(alpha=(1.0, -0.5), beta=(1.0, 0.0))
        >>> ops.convert_to_numpy(g(np.array([-2.0, 0.5, 3.0]))).round(3)
        array([-2.,  0.,  4.], dtype=float32)
    """

    def __init__(
        self,
        alpha: tuple[float, float] = (1.0, 1.0),
        beta: tuple[float, float] = (2.0, -2.0),
        eta: tuple[float, float] = (2.0, 2.0),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._initial = {
            "alpha": _two_numbers("alpha", alpha, -math.inf),
            "beta": _two_numbers("beta", beta, -math.inf),
            "eta": _two_numbers("eta", eta, *_ETA_RANGE),
        }
        self.alpha = add_constant_weight(self, "alpha", alpha, (2,))
        self.beta = add_constant_weight(self, "beta", beta, (2,))
        self._eta = add_constant_weight(self, "eta", eta, (2,), constraint=_EtaRange())
        self.built = True

    @property
    def eta(self) -> Tensor:
        """The exponents in effect."""
        eta = ops.convert_to_tensor(self._eta)
        # Backends differ on the slope of `clip` at a bound, where the optimiser leaves η.
        return ops.stop_gradient(ops.clip(eta, *_ETA_RANGE)) + (eta - ops.stop_gradient(eta))

    def _formula(self, x: Tensor) -> Tensor:
        alpha, beta, eta = widen(self.alpha), widen(self.beta), widen(self.eta)
        right, left = hinge_power(x - beta[0], eta[0]), hinge_power(beta[1] - x, eta[1])
        return alpha[0] * right + alpha[1] * left

    def get_config(self) -> Config:
        return {**super().get_config(), **self._initial}
