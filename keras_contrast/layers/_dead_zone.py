"""The base of the even nonlinearities that are flat between −u0 and u0."""

from typing import Any

from keras import ops

from keras_contrast import _checks
from keras_contrast._ops.precision import widen
from keras_contrast._ops.shrinkage import reflect
from keras_contrast._types import Config, Tensor
from keras_contrast._weights import add_constant_weight
from keras_contrast.layers._bases import ElementwiseLayer


class DeadZoneLayer(ElementwiseLayer):
    def __init__(self, u0: float, learn_u0: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._initial_u0 = _checks.number("u0", u0)
        self.learn_u0 = bool(learn_u0)
        if self.learn_u0:
            self._u0 = add_constant_weight(self, "u0", self._initial_u0)
        self.built = True

    @property
    def u0(self) -> Tensor:
        """The half-width in effect: a float, or a tensor with `learn_u0`."""
        return (
            reflect(widen(ops.convert_to_tensor(self._u0))) if self.learn_u0 else self._initial_u0
        )

    def get_config(self) -> Config:
        return {**super().get_config(), "u0": self._initial_u0, "learn_u0": self.learn_u0}
