"""Reading arrays and streams of batches alike."""

import itertools
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_contrast._types import Array

Batch = tuple[Array, Array | None, Array | None]


def is_array(data: Any) -> bool:
    return hasattr(data, "shape")


def to_numpy(values: Any) -> Array:
    return ops.convert_to_numpy(values) if ops.is_tensor(values) else np.asarray(values)


def unpack(batch: Any) -> Batch:
    """(x, y, sample_weight) as arrays, with `None` for what is absent."""
    x, y, weight = keras.utils.unpack_x_y_sample_weight(batch)
    return (
        to_numpy(x),
        None if y is None else to_numpy(y),
        None if weight is None else to_numpy(weight),
    )


def iterate(data: Any, batch_size: int = 4096, steps: int | None = None) -> Iterator[Batch]:
    """Cut an array into batches, or read `steps` batches of a `tf.data.Dataset` or iterable."""
    if isinstance(data, list) and data and not is_array(data[0]) and not isinstance(data[0], tuple):
        data = np.asarray(data)
    if is_array(data):
        array = data
        data = (array[start : start + batch_size] for start in range(0, len(array), batch_size))
    return map(unpack, itertools.islice(data, steps))
