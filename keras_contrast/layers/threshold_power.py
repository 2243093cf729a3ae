from typing import Any

from keras import ops

from keras_contrast import _checks
from keras_contrast._ops.shrinkage import hinge_power, magnitude
from keras_contrast._saving import serializable
from keras_contrast._types import Config, Tensor
from keras_contrast.layers._dead_zone import DeadZoneLayer


@serializable
class ThresholdPower(DeadZoneLayer):
    """`max(0, |u| − u0) ** power`, elementwise: Eqs. 12 and 13 of Gutmann and Hyvärinen.

    The defaults suit `ContrastiveNoise`, and silence 96% of an input of unit variance. In place of
    a ReLU, use `ThresholdPower(1, 1.01)` after `BatchNormalization(beta_initializer="ones")`. On
    pictures from `LocalContrastNorm`, `ThresholdPower(0.25, 1.01)` without that shift is better.

    Args:
        u0: Half the width of the zone where the output is zero; at least 0.
        power: At least 1. The paper's linear thresholding is 1.01 and its squared one 2.
        learn_u0: Whether `u0` is trained.

    Examples:
        >>> ops.convert_to_numpy(ThresholdPower()(np.array([-5.0, 1.0, 4.0])))
        array([9., 0., 4.], dtype=float32)
    """

    def __init__(
        self, u0: float = 2.0, power: float = 2.0, *, learn_u0: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(u0, learn_u0, **kwargs)
        self.power = _checks.number("power", power, 1)

    def _formula(self, x: Tensor) -> Tensor:
        excess = magnitude(x) - self.u0
        if self.power == 2:
            return ops.square(ops.where(excess <= 0, ops.zeros_like(excess), excess))
        return hinge_power(excess, self.power)

    def get_config(self) -> Config:
        return {**super().get_config(), "power": self.power}
