from typing import Any

from keras import ops

from keras_contrast import _checks
from keras_contrast._ops.shrinkage import reflect
from keras_contrast._saving import serializable
from keras_contrast._types import Config, Tensor
from keras_contrast.layers._bases import ElementwiseLayer


@serializable
class PowerNorm(ElementwiseLayer):
    """`sign(x) · ((|x| + epsilon) ** power − epsilon ** power)`, elementwise.

    After pooling, a root keeps a few strong or repeated responses from outweighing the rest.

    Args:
        power: Above 0 and at most 1.
        epsilon: A positive offset that keeps the slope at zero finite.

    Examples:
        >>> ops.convert_to_numpy(PowerNorm()(np.array([-4.0, 0.0, 9.0]))).round(2)
        array([-1.99,  0.  ,  2.99], dtype=float32)
    """

    def __init__(self, power: float = 0.5, *, epsilon: float = 1e-4, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.power = _checks.number("power", _checks.positive("power", power), 0, 1)
        self.epsilon = _checks.positive("epsilon", epsilon)

    def _formula(self, x: Tensor) -> Tensor:
        size = reflect(x) + self.epsilon
        root = ops.sqrt(size) if self.power == 0.5 else ops.power(size, self.power)
        root = root - self.epsilon**self.power
        return ops.where(x < 0, -root, root)

    def get_config(self) -> Config:
        return {**super().get_config(), "power": self.power, "epsilon": self.epsilon}
