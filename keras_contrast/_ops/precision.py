"""Keeping sums and exponentials out of half precision."""

import keras
from keras import ops

from keras_contrast._types import Array, Tensor


def _wide_dtype(x: Tensor) -> str:
    return "float64" if keras.backend.standardize_dtype(x.dtype) == "float64" else "float32"


def widen(x: Tensor) -> Tensor:
    """Cast to float32, unless `x` is float64 already."""
    return ops.cast(x, _wide_dtype(x))


def constant_like(values: Array, x: Tensor) -> Tensor:
    """A constant with the type of `widen(x)`."""
    return ops.convert_to_tensor(values.astype(_wide_dtype(x), order="C"))
