"""Reading arrays and streams of batches alike."""

import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_contrast._types import Array

Batch = tuple[Array, Array | None, Array | None]
# A stream without a length may never end, so this much of it is read at most.
MOST_SAMPLES, MOST_VALUES = 200_000, 2**31


def is_array(data: Any) -> bool:
    return hasattr(data, "shape")


def refuse_empty(x: Any) -> None:
    if is_array(x) and tuple(x.shape)[:1] == (0,):
        raise ValueError("`x` must hold at least one sample. Received: an empty array")


def _refuse_records(x: Any) -> None:
    if isinstance(x, Mapping):
        raise ValueError(
            "Data must be arrays or (x, y) pairs, not dictionaries. Load with "
            "`as_supervised=True`, or choose with `dataset.map(lambda record: record['image'])`. "
            f"Received: the keys {list(x)}"
        )


def to_numpy(values: Any) -> Array:
    _refuse_records(values)
    return ops.convert_to_numpy(values) if ops.is_tensor(values) else np.asarray(values)


def unpack(batch: Any) -> Batch:
    """(x, y, sample_weight) as arrays, with `None` for what is absent."""
    x, y, weight = keras.utils.unpack_x_y_sample_weight(batch)
    return (
        to_numpy(x),
        None if y is None else to_numpy(y),
        None if weight is None else to_numpy(weight),
    )


def iterable(data: Any) -> Any:
    """`data` to loop over, which for a dictionary would give its keys."""
    _refuse_records(data)
    return data


def is_stream(data: Any) -> bool:
    return isinstance(data, Iterable)


def is_one_shot(stream: Any) -> bool:
    """Whether a stream cannot be read to its end and then again."""
    endless = hasattr(stream, "cardinality") and stream.cardinality() == -1
    return bool(endless or isinstance(stream, Iterator))


def stream_length(stream: Any) -> int | None:
    """The number of batches, if the stream states it."""
    with contextlib.suppress(TypeError, NotImplementedError):
        length = stream.num_batches if isinstance(stream, keras.utils.PyDataset) else len(stream)
        return int(length)
    return None


def iterate(data: Any, batch_size: int = 4096, steps: int | None = None) -> Iterator[Batch]:
    """Cut an array into batches, or read `steps` batches of a `tf.data.Dataset` or iterable."""
    if isinstance(data, list) and data and not is_array(data[0]) and not isinstance(data[0], tuple):
        data = np.asarray(data)
    if is_array(data):
        array = data
        data = (array[start : start + batch_size] for start in range(0, len(array), batch_size))
    return map(unpack, itertools.islice(iterable(data), steps))


def in_tuples(data: Any) -> Any:
    """`data` for Keras, which wants an iterator to be a generator of tuples, even of one array."""
    if not isinstance(data, Iterator):
        _as_tuple(getattr(data, "element_spec", data))
        return data
    return (_as_tuple(batch) for batch in data)


def _as_tuple(batch: Any) -> tuple[Any, ...]:
    parts = batch if isinstance(batch, tuple) else (batch,)
    _refuse_records(parts[0] if parts else None)
    return parts


def first_labels(x: Any, y: Any) -> tuple[Any, Array | None]:
    """`x` to go on with, and `y` as an array, or else the labels of a stream's first batch."""
    if y is not None or is_array(x) or isinstance(x, Sequence) or not is_stream(x):
        return x, None if y is None else to_numpy(y)
    first = list(itertools.islice(iterable(x), 1))
    labels = keras.utils.unpack_x_y_sample_weight(first[0])[1] if first else None
    if isinstance(x, Iterator):
        x = (batch for batch in itertools.chain(first, x))
    return x, to_numpy(labels) if is_array(labels) else None


def sample(x: Any, y: Any, count: int, most_values: int = 2**22) -> tuple[Any, Array, Array | None]:
    """A look at the training data: `x` to go on with, some samples, and their labels if any.

    Arrays are sampled evenly and streams are read from the start; a one-shot iterator comes
    back with those batches restored.
    """
    if is_array(x):
        refuse_empty(x)
        count = min(count, len(x), max(1, most_values // math.prod(x.shape[1:])))
        rows = np.linspace(0, len(x) - 1, count).astype(int)
        return x, to_numpy(x)[rows], None if y is None else to_numpy(y)[rows]
    seen: list[Any] = []
    batches: list[Batch] = []
    for batch in iterable(x):
        seen.append(batch)
        batches.append(unpack(batch))
        count, most_values = count - len(batches[-1][0]), most_values - batches[-1][0].size
        if min(count, most_values) <= 0:
            break
    if not batches:
        raise ValueError("`x` must hold at least one batch. Received: an empty stream")
    if isinstance(x, Iterator):
        x = (batch for batch in itertools.chain(seen, x))
    inputs, labels, _ = zip(
        *(b for b in batches if b[0].shape[1:] == batches[0][0].shape[1:]), strict=True
    )
    return x, np.concatenate(inputs), None if labels[0] is None else np.concatenate(labels)
