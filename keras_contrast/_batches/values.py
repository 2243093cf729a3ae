"""Reading an argument into a plain array, or saying what is wrong with it."""

import warnings
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_contrast import _backend, _batches, _checks
from keras_contrast._types import Array


def is_tensor(values: Any) -> bool:
    return isinstance(values, keras.Variable | keras.KerasTensor) or ops.is_tensor(values)


def unmasked(name: str, values: Any) -> Any:
    if np.ma.is_masked(values):
        raise ValueError(f"`{name}` must have no masked entries. Received: a masked array")
    return values


def real(name: str, values: Any) -> Array:
    """An array of real numbers, none of them masked."""
    unmasked(name, values)
    if is_tensor(values) and (
        isinstance(values, keras.KerasTensor)
        or _backend.carries_gradient(ops.convert_to_tensor(values))
    ):
        advice = "For codes with a gradient, use `layers.UnrolledLISTA.from_dictionary`"
        if isinstance(values, keras.KerasTensor):
            raise ValueError(f"`{name}` must hold values. {advice}. Received: a symbolic tensor")
        warnings.warn(
            f"No gradient will reach `{name}`: the solvers return NumPy arrays. {advice}; "
            f"otherwise pass `keras.ops.stop_gradient({name})`.",
            stacklevel=4,
        )
    array = _batches.to_numpy(values)
    if array.dtype.kind == "c":
        raise _checks.invalid(f"{name}.dtype", array.dtype.name, "real")
    try:
        return array if array.dtype.kind in "biuf" else array.astype("float32")
    except (TypeError, ValueError):
        raise _checks.invalid(f"{name}.dtype", array.dtype.name, "numeric") from None


def finite(name: str, values: Array) -> Array:
    if not np.isfinite(values).all():
        raise ValueError(f"`{name}` must be finite. Received: NaN or infinite values")
    return values


def complete(name: str, values: Any) -> Array:
    """`real` and `finite`, for arguments in which nothing may be missing."""
    return finite(name, real(name, values))
