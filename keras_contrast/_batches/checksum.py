"""A checksum of a stream's samples, which shuffling leaves alone."""

import hashlib
from typing import Any

import keras
import numpy as np

from keras_contrast import _batches
from keras_contrast._types import Config


def _reading(stream: Any) -> Config | None:
    may_not_end = _batches.stream_length(stream) is None
    batches = samples = values = total = 0
    for batch in _batches.iterable(stream):
        parts = [_batches.to_numpy(part) for part in keras.tree.flatten(batch) if part is not None]
        # An array of objects, as of TensorFlow's strings, holds only their addresses.
        parts = [np.atleast_1d(p.astype("S") if p.dtype == object else p) for p in parts]
        for sample in zip(*parts, strict=False):
            row = b"".join(part.tobytes() for part in sample)
            total += int.from_bytes(hashlib.sha256(row).digest())
        batches, samples, values = batches + 1, samples + len(parts[0]), values + parts[0].size
        if may_not_end and (samples > _batches.MOST_SAMPLES or values > _batches.MOST_VALUES):
            return None
    return {"batches": batches, "samples": f"{total:x}"}


def checksum(stream: Any) -> Config | None:
    """`None` unless the stream ends and two readings agree. Augmented ones do not."""
    first = None if _batches.is_one_shot(stream) else _reading(stream)
    return first if first and first == _reading(stream) else None
