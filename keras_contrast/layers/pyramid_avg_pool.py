import math
from collections.abc import Sequence
from typing import Any

from keras import ops

from keras_contrast import _checks
from keras_contrast._ops.pooling import pyramid_pool
from keras_contrast._saving import serializable
from keras_contrast._types import Config, Shape, Tensor
from keras_contrast.layers._bases import ImageLayer, window_counts


@serializable
class PyramidAvgPool(ImageLayer):
    """Average pooling at several resolutions, joined into one vector.

    The output is `(batch, features)`, ordered by level, row, column and channel.

    Args:
        levels: Each level is a bin count or a `(window, stride)` pair. A count `n` cuts a side
            of length `L` into bins from `floor(iL/n)` to `ceil((i+1)L/n)`, and so gives the same
            number of features for images of any size. The pyramid of Jarrett et al. is
            `((6, 4), (8, 5), (10, 8), (18, 18))`.
        data_format: `"channels_last"` or `"channels_first"`.

    Examples:
        >>> tuple(PyramidAvgPool((2, 1))(np.ones((1, 13, 10, 3))).shape)
        (1, 15)
    """

    def __init__(
        self,
        levels: Sequence[int | tuple[int, int]] = (4, 3, 2, 1),
        *,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_format=data_format, **kwargs)
        try:
            self.levels = tuple(
                _checks.integer("", level) if _checks.is_integer(level) else _checks.pair("", level)
                for level in levels
            )
        except (TypeError, ValueError):
            self.levels = ()
        if not self.levels:
            raise _checks.invalid(
                "levels", levels, "one or more positive bin counts or (window, stride) pairs"
            )

    def call(self, inputs: Tensor) -> Tensor:
        self.compute_output_shape(tuple(inputs.shape))
        return ops.cast(pyramid_pool(self._to_last(inputs), self.levels), self.compute_dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, height, width, channels = self._shape_to_last(input_shape)
        grids = [
            (level, level)
            if isinstance(level, int)
            else window_counts("levels", (height, width), (level[0],) * 2, (level[1],) * 2)
            for level in self.levels
        ]
        if channels is None or any(None in grid for grid in grids):
            return (batch, None)
        return (batch, channels * sum(map(math.prod, grids)))

    def get_config(self) -> Config:
        return {**super().get_config(), "levels": self.levels}
