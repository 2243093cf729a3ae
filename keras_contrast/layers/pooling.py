from typing import Any

from keras_contrast import _checks
from keras_contrast._fusion.fusing import fused
from keras_contrast._ops.paths import POOL_PATHS
from keras_contrast._ops.pooling import average_pool, max_pool
from keras_contrast._ops.precision import widen
from keras_contrast._saving import serializable
from keras_contrast._types import Config, Shape, Tensor
from keras_contrast.layers._bases import ImageLayer, window_counts


class _WindowPool(ImageLayer):
    def __init__(
        self,
        pool_size: int | tuple[int, int] = 2,
        strides: int | tuple[int, int] | None = None,
        *,
        implementation: str = "auto",
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_format=data_format, **kwargs)
        self.pool_size = _checks.pair("pool_size", pool_size)
        self.strides = self.pool_size if strides is None else _checks.pair("strides", strides)
        self.implementation = _checks.choice("implementation", implementation, POOL_PATHS)

    def _pool(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def call(self, inputs: Tensor) -> Tensor:
        self.compute_output_shape(tuple(inputs.shape))
        return fused(self, lambda x: self._from_last(self._pool(widen(self._to_last(x)))), inputs)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        shape = self._shape_to_last(input_shape)
        sides = window_counts("pool_size", shape[1:3], self.pool_size, self.strides)
        return self._shape_from_last((shape[0], *sides, shape[3]))

    def get_config(self) -> Config:
        return {
            **super().get_config(),
            "pool_size": self.pool_size,
            "strides": self.strides,
            "implementation": self.implementation,
        }


@serializable
class MaxPool(_WindowPool):
    """Keras's valid `MaxPooling2D`, with a faster gradient under XLA on a CPU.

    Args:
        pool_size: The window.
        strides: The step between windows; by default the window.
        implementation: `"auto"`, or `"direct"` or `"slices"` to force a way to pool.
        data_format: `"channels_last"` or `"channels_first"`.

    Examples:
        >>> tuple(MaxPool(4, 2)(np.ones((1, 26, 26, 8))).shape)
        (1, 12, 12, 8)
    """

    def _pool(self, x: Tensor) -> Tensor:
        return max_pool(x, self.pool_size, self.strides, self.implementation)


@serializable
class AvgPool(_WindowPool):
    """Keras's valid `AveragePooling2D`, faster under XLA on a CPU. Arguments as for `MaxPool`.

    Examples:
        >>> tuple(AvgPool(10, 5)(np.ones((1, 135, 135, 2))).shape)
        (1, 26, 26, 2)
    """

    def _pool(self, x: Tensor) -> Tensor:
        return average_pool(x, self.pool_size, self.strides, self.implementation)
