"""Maps of any size to maps of a chosen size. Sizes may be known only at run time."""

import keras
from keras import ops

from keras_contrast._ops.precision import widen
from keras_contrast._ops.resizing import resize
from keras_contrast._types import Tensor


def _centres(count: Tensor, dtype: str) -> Tensor:
    """The middles of `count` equal parts of the unit interval."""
    return (ops.cast(ops.arange(count), dtype) + 0.5) / ops.cast(count, dtype)


def _mix(x: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """The means of `x` under weights `(outputs, side)` for each axis."""
    _, height, width, channels = ops.shape(x)
    down, across = ops.shape(rows)[0], ops.shape(columns)[0]
    rows, columns = (each / ops.sum(each, 1, keepdims=True) for each in (rows, columns))
    x = ops.matmul(rows[None], ops.reshape(x, (-1, height, width * channels)))
    x = ops.matmul(columns[None], ops.reshape(x, (-1, width, channels)))
    return ops.reshape(x, (-1, down, across, channels))


def gaussian_pool(x: Tensor, cells: tuple[int, int], spread: float) -> Tensor:
    x = widen(x)
    dtype = keras.backend.standardize_dtype(x.dtype)

    def weights(side: Tensor, count: int) -> Tensor:
        distances = ops.square((_centres(side, dtype) - _centres(count, dtype)[:, None]) * count)
        # Measuring from the nearest position keeps a cell of a tiny map from underflowing.
        exponents = (distances - ops.min(distances, 1, keepdims=True)) / (2 * spread**2)
        # Denormal weights would slow the products a hundredfold.
        return ops.exp(-ops.minimum(exponents, 30.0))

    return _mix(x, *map(weights, ops.shape(x)[1:3], cells))


def bounded_side(side: Tensor, smallest: int, largest: int) -> Tensor:
    if smallest == largest:
        return largest
    if isinstance(side, int):
        return min(max(side, smallest), largest)
    return ops.minimum(ops.maximum(side, smallest), largest)


def resize_within(x: Tensor, smallest: int, largest: int) -> Tensor:
    """Resizes each side that lies outside the bounds."""
    height, width = (bounded_side(side, smallest, largest) for side in ops.shape(x)[1:3])
    return resize(widen(x), (height, width))


def max_bins(x: Tensor, axis: int, count: int) -> Tensor:
    """The maxima in `count` bins along `axis`, from floor(iL/n) to ceil((i+1)L/n)."""
    side = ops.shape(x)[axis]
    index = ops.arange(count, dtype="int32")[:, None]
    start, stop = index * side // count, ((index + 1) * side + count - 1) // count
    # Short bins repeat their last position.
    reach = ops.arange((side + count - 1) // count + 1, dtype="int32")
    return ops.max(ops.take(x, ops.minimum(start + reach, stop - 1), axis), axis + 1)
