from typing import Any

from keras_contrast import _checks
from keras_contrast._ops.resampling import gaussian_pool
from keras_contrast._saving import serializable
from keras_contrast._types import Config, Shape, Tensor
from keras_contrast.layers._bases import ImageLayer


@serializable
class GaussianPool(ImageLayer):
    """Averages maps of any size into a fixed grid of overlapping Gaussian windows.

    Soft windows let a feature shift a little without jumping from one cell to the next.

    Args:
        cells: The height and width of the output.
        spread: The standard deviation of each window, as a share of a cell's side.
        data_format: `"channels_last"` or `"channels_first"`.

    Examples:
        >>> tuple(GaussianPool(4)(np.ones((1, 27, 40, 3))).shape)
        (1, 4, 4, 3)
    """

    def __init__(
        self,
        cells: int | tuple[int, int] = 4,
        spread: float = 0.5,
        *,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_format=data_format, **kwargs)
        self.cells, self.spread = _checks.pair("cells", cells), _checks.positive("spread", spread)

    def call(self, inputs: Tensor) -> Tensor:
        return self._from_last(gaussian_pool(self._to_last(inputs), self.cells, self.spread))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, _, _, channels = self._shape_to_last(input_shape)
        return self._shape_from_last((batch, *self.cells, channels))

    def get_config(self) -> Config:
        return {**super().get_config(), "cells": self.cells, "spread": self.spread}
