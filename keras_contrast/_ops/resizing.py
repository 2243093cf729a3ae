"""Bilinear resizing as two matrix products, which every backend and exporter computes alike."""

from typing import Any

import numpy as np
from keras import ops

from keras_contrast._types import Tensor


def _weights(old: Any, new: Any) -> Tensor:
    """`(new, old)`. When shrinking, the triangle widens, so that no pixel is skipped."""
    xp = np if isinstance(old, int) and isinstance(new, int) else ops
    step = old / new if xp is np else ops.cast(old, "float32") / ops.cast(new, "float32")
    places = [xp.arange(count, dtype="float32") + 0.5 for count in (old, new)]
    distances = xp.abs(places[0] - step * places[1][:, None]) / xp.maximum(step, 1.0)
    weights = xp.maximum(1 - distances, 0.0)
    weights = weights / xp.sum(weights, 1, keepdims=True)
    return weights.astype("float32") if xp is np else weights


def resize(x: Tensor, size: tuple[Any, Any]) -> Tensor:
    """Stretch float32 images, channels last. Sizes may be known only at run time.

    Arrays stay in NumPy, where a new size costs no compilation.
    """
    xp = np if isinstance(x, np.ndarray) else ops
    sides = x.shape[1:3] if xp is np else ops.shape(x)[1:3]
    if all(isinstance(side, int) for side in (*sides, *size)) and tuple(sides) == tuple(size):
        return x
    rows, columns = (_weights(old, new) for old, new in zip(sides, size, strict=True))
    planes = xp.matmul(xp.transpose(x, (0, 3, 1, 2)), xp.transpose(columns))
    return xp.transpose(xp.matmul(rows[None, None], planes), (0, 2, 3, 1))


def smooth(x: Tensor, factor: int) -> Tensor:
    """`x` without the detail that is finer than about `factor` pixels."""
    sides = tuple(x.shape[1:3])
    return resize(resize(x, (-(-sides[0] // factor), -(-sides[1] // factor))), sides)
