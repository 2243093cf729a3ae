from typing import Any

import keras
from keras import ops

from keras_contrast import _checks
from keras_contrast._saving import serializable
from keras_contrast._types import Config, Shape, Tensor
from keras_contrast.layers._bases import ImageLayer


@serializable
class TwoSidedRectifier(ImageLayer):
    """`[relu(x − threshold), relu(−x − threshold)]`, joined along the channels.

    Unlike `abs`, it tells a dark line from a bright one. The output has twice the channels.

    Args:
        threshold: At least 0.
        power: 1, 2 or 4, to which the output is raised. Pooling and the same root then give the
            energy of each sign with 2, and something nearer its maximum with 4.
        data_format: Where a batch of images has its channels. Other inputs have them last.

    Examples:
        >>> ops.convert_to_numpy(TwoSidedRectifier(1.0)(np.array([[-3.0, 0.5, 2.0]])))
        array([[0., 0., 1., 2., 0., 0.]], dtype=float32)
    """

    def __init__(
        self,
        threshold: float = 0.0,
        *,
        power: int = 1,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_format=data_format, **kwargs)
        self.threshold = _checks.number("threshold", threshold)
        self.power = _checks.integer("power", power)
        if self.power not in (1, 2, 4):
            raise _checks.invalid("power", power, "1, 2 or 4")
        self.input_spec = keras.InputSpec(min_ndim=2)
        self.supports_masking = True

    def _axis(self, shape: Shape) -> int:
        return 1 if self._channels_first and len(shape) == 4 else len(shape) - 1

    def call(self, inputs: Tensor) -> Tensor:
        x = ops.cast(inputs, self.compute_dtype)
        sides = [ops.relu(x - self.threshold), ops.relu(-x - self.threshold)]
        for _ in range(self.power // 2):
            sides = [ops.square(side) for side in sides]
        return ops.concatenate(sides, self._axis(x.shape))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        axis = self._axis(input_shape)
        return (
            *input_shape[:axis],
            input_shape[axis] and 2 * input_shape[axis],
            *input_shape[axis + 1 :],
        )

    def get_config(self) -> Config:
        return {**super().get_config(), "threshold": self.threshold, "power": self.power}
