from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import ops

from keras_contrast import _checks
from keras_contrast._ops.resampling import max_bins
from keras_contrast._saving import serializable
from keras_contrast._types import Config, Shape, Tensor
from keras_contrast.layers._bases import ImageLayer


@serializable
class PyramidMaxPool(ImageLayer):
    """Max pooling at several resolutions, joined into one vector for images of any size.

    The output is `(batch, features)`, ordered by level, row, column and channel.

    Args:
        levels: The bin counts, which cut each side as in `PyramidAvgPool`.
        data_format: `"channels_last"` or `"channels_first"`.

    Examples:
        >>> tuple(PyramidMaxPool((2, 1))(np.ones((1, 13, 10, 3))).shape)
        (1, 15)
    """

    def __init__(
        self, levels: Sequence[int] = (4, 2, 1), *, data_format: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(data_format=data_format, **kwargs)
        if np.ndim(levels) != 1 or not len(levels):
            raise _checks.invalid("levels", levels, "one or more positive bin counts")
        self.levels = tuple(_checks.integer("levels", level) for level in levels)

    def call(self, inputs: Tensor) -> Tensor:
        grids = {0: self._to_last(inputs)}
        for level in sorted(self.levels, reverse=True):
            # A finer grid whose bins nest in this one's is far quicker to read than the maps.
            finer = [count for count in grids if count % level == 0][-1]
            grids[level] = max_bins(max_bins(grids[finer], 1, level), 2, level)
        channels = grids[0].shape[3]
        return ops.concatenate(
            [ops.reshape(grids[n], (-1, n * n * channels)) for n in self.levels], 1
        )

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, _, _, channels = self._shape_to_last(input_shape)
        return (batch, channels and channels * sum(level**2 for level in self.levels))

    def get_config(self) -> Config:
        return {**super().get_config(), "levels": self.levels}
