from typing import Any

from keras import ops

from keras_contrast import _checks
from keras_contrast._ops.normalization import local_blur
from keras_contrast._ops.precision import widen
from keras_contrast._ops.products import project
from keras_contrast._ops.resizing import resizing_matrix
from keras_contrast._saving import serializable
from keras_contrast._types import Config, Shape, Tensor
from keras_contrast.layers._bases import ImageLayer

_WINDOW, _SIGMA = 9, 1.6
_MARGIN = _WINDOW // 2


def _resampling(length: Tensor, longest: Tensor, side: int) -> Tensor:
    """(side, length): antialiased linear resizing of one axis, centred between rows of zeros.

    Unlike `ops.image.resize`, a matrix serves sizes known only at run time, and exports.
    """
    kept = ops.maximum(ops.round(ops.cast(length, "float32") * side / longest), 1.0)
    rows = ops.arange(side, dtype="float32") - ops.floor((side - kept) / 2)
    inside = ops.logical_and(rows >= 0, rows < kept)[:, None]
    return ops.where(inside, resizing_matrix(length, kept, rows), 0.0)


@serializable
class GrayContrastNorm(ImageLayer):
    """The Caltech-101 preprocessing of Jarrett et al., on grey or RGB images of any range.

    It converts to grey, scales the longest side to `size + 8`, standardises each image, applies
    a valid 9×9 `LocalContrastNorm` with floor 1, and centres the result on a `size`×`size`
    square of zeros.

    Pictures of different shapes can share a batch: centre each on a square filled with a
    negative number, as `data.letterbox` does. Negative pixels count as outside the picture.

    Args:
        size: The side of the output.
        data_format: `"channels_last"` or `"channels_first"`.

    Examples:
        >>> tuple(GrayContrastNorm()(np.ones((1, 200, 300, 3))).shape)
        (1, 143, 143, 1)
    """

    def __init__(self, size: int = 143, *, data_format: str | None = None, **kwargs: Any) -> None:
        super().__init__(data_format=data_format, **kwargs)
        self.size = _checks.integer("size", size)

    def _on_square(self, x: Tensor) -> Tensor:
        side = self.size + 2 * _MARGIN
        if tuple(x.shape)[1:3] == (side, side):
            return x
        lengths = ops.shape(x)[1:3]
        longest = ops.cast(ops.maximum(*lengths), "float32")
        down, across = (_resampling(length, longest, side) for length in lengths)
        for matrix in (across, down):
            x = project(ops.transpose(x, (0, 1, 3, 2)), ops.cast(ops.transpose(matrix), x.dtype))
            x = ops.transpose(x, (0, 3, 1, 2))
        inside = ops.outer(ops.sum(down, 1), ops.sum(across, 1))[..., None] > 0
        return ops.where(inside, x, -1.0)

    def call(self, inputs: Tensor) -> Tensor:
        self.compute_output_shape(tuple(inputs.shape))
        x = widen(self._to_last(inputs))
        if x.shape[3] == 3:
            x = ops.image.rgb_to_grayscale(x, data_format="channels_last")
        x = self._on_square(x)
        inside = ops.cast(x >= 0, x.dtype)

        def image_mean(values: Tensor) -> Tensor:
            area = ops.maximum(ops.sum(inside, (1, 2), keepdims=True), 1.0)
            return ops.sum(values * inside, (1, 2), keepdims=True) / area

        def blur(values: Tensor) -> Tensor:
            return local_blur(values * inside, _WINDOW, _SIGMA) / coverage

        coverage = ops.maximum(local_blur(inside, _WINDOW, _SIGMA), 1e-6)
        # Measuring from the brightest pixel makes a constant image exactly zero.
        x = x - ops.stop_gradient(ops.max(x, (1, 2), keepdims=True))
        x = x - image_mean(x)
        x = x / ops.sqrt(ops.maximum(image_mean(x * x), 1e-12))
        centred = x - blur(x)
        y = centred / ops.sqrt(ops.maximum(blur(centred * centred), 1.0))
        whole_window = -ops.max_pool(-inside, _WINDOW, 1, data_format="channels_last")
        return self._from_last(y[:, _MARGIN:-_MARGIN, _MARGIN:-_MARGIN] * whole_window)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        if self._shape_to_last(input_shape)[3] not in (1, 3):
            raise _checks.invalid("input_shape", tuple(input_shape), "that of grey or RGB images")
        return self._shape_from_last((input_shape[0], self.size, self.size, 1))

    def get_config(self) -> Config:
        return {**super().get_config(), "size": self.size}
