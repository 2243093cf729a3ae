"""Antialiased bilinear resizing as matrix products, which every backend and exporter has."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_contrast._types import Tensor

# The most entries of a matrix. They grow with the square of a side, and nearly all are zero.
_DENSE = 2**22


def resizing_matrix(old: Any, new: Any, rows: Tensor = None, dtype: str = "float32") -> Tensor:
    """`(new, old)`, or some `rows` of that. When shrinking, it skips no pixel."""
    xp = np if isinstance(old, int) and isinstance(new, int) else ops
    step = old / new if xp is np else ops.cast(old, dtype) / ops.cast(new, dtype)
    rows = xp.arange(new, dtype=dtype) if rows is None else rows
    distances = xp.abs(xp.arange(old, dtype=dtype) + 0.5 - step * (rows[:, None] + 0.5))
    weights = xp.maximum(1 - distances / xp.maximum(step, 1.0), 0.0)
    weights = weights / xp.maximum(xp.sum(weights, 1, keepdims=True), 1e-6)
    return weights.astype(dtype) if xp is np else weights


def _gathered(x: Tensor, axis: int, new: int, dtype: str) -> Tensor:
    """The product with `resizing_matrix` along one axis, from its few entries that count."""
    xp, old = np if isinstance(x, np.ndarray) else ops, x.shape[axis]
    if old == new:
        return x
    reach, centres = max(old / new, 1.0), (np.arange(new) + 0.5) * old / new - 0.5
    places = np.floor(centres - reach) + 1 + np.arange(math.ceil(2 * reach))[:, None]
    weights = (1 - np.abs(places - centres) / reach).clip(0) * ((places >= 0) & (places < old))
    weights = (weights / weights.sum(0)).astype(dtype).reshape(-1, new, *[1] * (3 - axis))
    terms = zip(places.clip(0, old - 1).astype("int32"), weights, strict=True)
    return sum(xp.multiply(xp.take(x, index, axis), weight) for index, weight in terms)


def resize(x: Tensor, size: tuple[Any, Any]) -> Tensor:
    """Stretch float images, channels last. Sizes may be known only at run time.

    Arrays stay in NumPy, where a new size costs no compilation.
    """
    xp = np if isinstance(x, np.ndarray) else ops
    sides = x.shape[1:3] if xp is np else ops.shape(x)[1:3]
    if all(isinstance(side, int) for side in (*sides, *size)) and tuple(sides) == tuple(size):
        return x
    dtype = keras.backend.standardize_dtype(x.dtype) if xp is ops else "float32"
    if all(isinstance(n, int) for n in (*sides, *size)) and max(np.multiply(sides, size)) > _DENSE:
        return _gathered(_gathered(x, 1, size[0], dtype), 2, size[1], dtype)
    rows, columns = (resizing_matrix(*pair, dtype=dtype) for pair in zip(sides, size, strict=True))
    planes = xp.matmul(xp.transpose(x, (0, 3, 1, 2)), xp.transpose(columns))
    return xp.transpose(xp.matmul(rows[None, None], planes), (0, 2, 3, 1))


def smooth(x: Tensor, factor: int) -> Tensor:
    """`x` without the detail that is finer than about `factor` pixels."""
    sides = tuple(x.shape[1:3])
    return resize(resize(x, (-(-sides[0] // factor), -(-sides[1] // factor))), sides)
