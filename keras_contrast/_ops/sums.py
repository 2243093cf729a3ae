"""Sums over large feature maps, and the broadcasts whose gradients they are.

XLA's reductions on a CPU want their terms stored first. Adding a few slices is a plain loop, which
computes its terms on the way and leaves the reduction a fraction of the values.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from keras import ops

from keras_contrast._backend import custom_gradient, materialize
from keras_contrast._fusion.reuse import reusable
from keras_contrast._ops import paths
from keras_contrast._types import Tensor


def _sum(term: Callable[..., Tensor], maps: Sequence[Tensor], axis: int) -> Tensor:
    """The sum of `term(*maps)` along `axis`, which stays. `term` is elementwise."""
    shape = tuple(maps[0].shape)
    count = paths.summed_slices(shape, axis)
    if count == 1:
        return ops.sum(term(*maps), axis, keepdims=True)
    size = shape[axis] // count

    def terms(start: int, stop: int) -> Tensor:
        return term(*(x[(*[slice(None)] * axis, slice(start, stop))] for x in maps))

    folded = functools.reduce(ops.add, (terms(i * size, (i + 1) * size) for i in range(count)))
    total = ops.sum(materialize(folded), axis, keepdims=True)
    if count * size < shape[axis]:
        total = total + ops.sum(terms(count * size, shape[axis]), axis, keepdims=True)
    return total


def sum_positions(term: Callable[..., Tensor], *maps: Tensor) -> Tensor:
    """The sum of `term(*maps)` over all axes but the last."""
    rank = len(maps[0].shape)
    return ops.sum(_sum(term, maps, 1) if rank == 4 else term(*maps), tuple(range(rank - 1)))


@custom_gradient
def scale_channels(x: Tensor, factors: Tensor) -> Any:
    """x * factors, with a factor for each channel."""

    def gradient(upstream: Tensor) -> tuple[Tensor, Tensor]:
        return upstream * factors, sum_positions(ops.multiply, upstream, x)

    return x * factors, gradient


@custom_gradient
def channel_moments(x: Tensor) -> Any:
    """The mean and the variance across the channels of each pixel."""
    share = 1 / x.shape[3]
    mean = reusable(share * _sum(lambda x: x, [x], 3))
    variance = reusable(share * _sum(lambda x: ops.square(x - mean), [x], 3))

    def gradient(upstream: Tensor) -> Tensor:
        return share * upstream[..., :1] + (2 * share * upstream[..., 1:]) * (x - mean)

    return ops.concatenate([mean, variance], 3), gradient


@custom_gradient
def standardize_pixels(x: Tensor, centres: Tensor, factors: Tensor) -> Any:
    """(x − centres) * factors, with one of each for each pixel."""

    def gradient(upstream: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        d_factors = _sum(lambda upstream, x: upstream * (x - centres), [upstream, x], 3)
        return upstream * factors, -factors * _sum(lambda x: x, [upstream], 3), d_factors

    return (x - centres) * factors, gradient


def per_sample(values: Tensor, keepdims: bool = False) -> Tensor:
    """The sum over every axis but the first."""
    return ops.sum(values, tuple(range(1, len(values.shape))), keepdims=keepdims)
