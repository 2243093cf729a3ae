"""Valid max and average pooling, and pooling into bins."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_contrast._backend import custom_gradient, materialize
from keras_contrast._ops import paths
from keras_contrast._ops.precision import widen
from keras_contrast._types import Tensor

Size = tuple[int, int]


def _along(axis: int, part: slice) -> tuple[slice, ...]:
    return (*[slice(None)] * axis, part)


def _taps(x: Tensor, axis: int, window: int, stride: int) -> list[Tensor]:
    """For each place in the window, its values in all windows."""
    span = (x.shape[axis] - window) // stride * stride + 1
    return [x[_along(axis, slice(i, i + span, stride))] for i in range(window)]


def _spread(parts: list[Tensor], axis: int, stride: int, length: int) -> Tensor:
    """The adjoint of `_taps`, from pads and a stack, since strided scatters are slow."""

    def pad(x: Tensor, before: int, after: int) -> Tensor:
        return ops.pad(x, [(before, after) if i == axis else (0, 0) for i in range(4)])

    blocks = -(-length // stride)
    spare = blocks - parts[0].shape[axis]
    phases = []
    for phase in range(stride):
        shifted = [pad(part, i, spare - i) for i, part in enumerate(parts[phase::stride])]
        phases.append(functools.reduce(ops.add, shifted or [pad(parts[0] * 0, 0, spare)]))
    shape = [-1, *parts[0].shape[1:]]
    shape[axis] = blocks * stride
    return ops.reshape(ops.stack(phases, axis + 1), shape)[_along(axis, slice(length))]


def _max_along(x: Tensor, axis: int, window: int, stride: int) -> Tensor:
    @custom_gradient
    def pool(x: Tensor) -> Any:
        taps = _taps(x, axis, window, stride)

        def gradient(remaining: Tensor) -> Tensor:
            parts = []
            # XLA may compute the taps again with other rounding, so none need equal the result.
            best_later = list(itertools.accumulate(taps[:0:-1], ops.maximum))[::-1]
            # Like the built-in, a tie goes to the first place.
            for tap, rival in zip(taps[:-1], best_later, strict=True):
                parts.append(ops.where(tap >= rival, remaining, ops.zeros_like(remaining)))
                remaining = remaining - parts[-1]
            return _spread([*parts, remaining], axis, stride, x.shape[axis])

        return functools.reduce(ops.maximum, taps), gradient

    return pool(x)


def _sum_blocks(x: Tensor, axis: int, block: int) -> Tensor:
    count = x.shape[axis] // block
    before, after = x.shape[1:axis], x.shape[axis + 1 :]

    @custom_gradient
    def total(x: Tensor) -> Any:
        def gradient(upstream: Tensor) -> Tensor:
            return ops.repeat(materialize(upstream), block, axis)

        blocks = ops.reshape(x, (-1, *before, count, block, *after))
        places = [blocks[(*[slice(None)] * (axis + 1), i)] for i in range(block)]
        return functools.reduce(ops.add, places), gradient

    return total(x[_along(axis, slice(count * block))])


def _sum_along(x: Tensor, axis: int, window: int, stride: int) -> Tensor:
    # Blocks that neighbouring windows share are summed once.
    block = math.gcd(window, stride)
    if block > 1:
        x = _sum_blocks(x, axis, block)
    return functools.reduce(ops.add, _taps(x, axis, window // block, stride // block))


def max_pool(x: Tensor, window: Size, strides: Size, path: str = "auto") -> Tensor:
    if paths.pool_path(path, tuple(x.shape)) == "direct":
        return ops.max_pool(x, window, strides, data_format="channels_last")
    return _max_along(_max_along(x, 2, window[1], strides[1]), 1, window[0], strides[0])


def average_pool(x: Tensor, window: Size, strides: Size, path: str = "auto") -> Tensor:
    if paths.pool_path(path, tuple(x.shape)) == "direct":
        return ops.average_pool(x, window, strides, data_format="channels_last")
    x = _sum_along(_sum_along(x, 1, window[0], strides[0]), 2, window[1], strides[1])
    return x * (1 / math.prod(window))


def _bin_weights(side: Tensor, level: int | Size, dtype: str) -> Tensor:
    """(bins, side): the average over each bin of one axis. `side` may be known only at run time."""
    if isinstance(level, int):
        index = ops.arange(level, dtype="int32")[:, None]
        start, stop = index * side // level, ((index + 1) * side + level - 1) // level
    else:
        start = ops.arange(0, side - level[0] + 1, level[1], dtype="int32")[:, None]
        stop = start + level[0]
    position = ops.arange(side, dtype="int32")
    inside = ops.logical_and(position >= start, position < stop)
    return ops.cast(inside, dtype) / ops.cast(stop - start, dtype)


def pyramid_pool(x: Tensor, levels: Sequence[int | Size]) -> Tensor:
    """(batch, features), by level, row, column and channel, as one product with all cells."""
    x = widen(x)
    _, height, width, channels = ops.shape(x)
    dtype = keras.backend.standardize_dtype(x.dtype)
    cells = []
    for level in levels:
        rows, columns = _bin_weights(height, level, dtype), _bin_weights(width, level, dtype)
        cells.append(ops.reshape(rows[:, None, :, None] * columns[:, None], (-1, height * width)))
    x = ops.reshape(ops.transpose(x, (0, 3, 1, 2)), (-1, height * width))
    y = ops.matmul(x, ops.transpose(ops.concatenate(cells)))
    count = ops.shape(y)[1]
    y = ops.swapaxes(ops.reshape(y, (-1, channels, count)), 1, 2)
    return ops.reshape(y, (-1, count * channels))
