from typing import Any

from keras import ops

from keras_contrast._saving import serializable
from keras_contrast._types import Tensor
from keras_contrast.layers._dead_zone import DeadZoneLayer


@serializable
class SymmetricLogistic(DeadZoneLayer):
    """`σ(u − u0) + σ(−u − u0)`, elementwise: Eq. 11 of Gutmann and Hyvärinen.

    The default suits `ContrastiveNoise`, whose responses are several units wide. After a
    `BatchNormalization` it is nearly constant, so use `Rescaling(3, 3)`, `SymmetricLogistic(6)`
    and `Rescaling(4)`: the offset favours one sign, and the last factor restores the scale.

    Args:
        u0: Half the width of the zone where the output is near zero; at least 0.
        learn_u0: Whether `u0` is trained.

    Examples:
        >>> ops.convert_to_numpy(SymmetricLogistic()(np.array([-20.0, 0.0, 8.0]))).round(2)
        array([1. , 0. , 0.5], dtype=float32)
    """

    def __init__(self, u0: float = 8.0, *, learn_u0: bool = False, **kwargs: Any) -> None:
        super().__init__(u0, learn_u0, **kwargs)

    def _formula(self, x: Tensor) -> Tensor:
        u0 = self.u0
        return ops.sigmoid(x - u0) + ops.sigmoid(-x - u0)
