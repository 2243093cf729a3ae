"""Matrix products whose gradients stay on XLA's fast kernel, which cannot transpose its left."""

from typing import Any

from keras import ops

from keras_contrast._backend import custom_gradient, materialize, under_xla
from keras_contrast._ops import paths
from keras_contrast._ops.precision import constant_like
from keras_contrast._types import Array, Tensor


@custom_gradient
def with_stored_gradient(x: Tensor) -> Any:
    """`x`. XLA would compute its gradient within a product or a transpose, far more slowly."""
    return x, materialize


def not_before(x: Tensor, upstream: Tensor) -> Tensor:
    """`x`, made to wait for `upstream`.

    XLA would make a gradient's large copies of `x` during the forward pass, and hold their memory.
    """
    return x + 0 * ops.sum(ops.reshape(upstream, (-1,))[:1]) if under_xla() else x


def transform(matrix: Array, x: Tensor) -> Tensor:
    """matrix @ x for a constant matrix."""

    @custom_gradient
    def product(x: Tensor) -> Any:
        def gradient(upstream: Tensor) -> Tensor:
            return ops.matmul(constant_like(matrix.T, x), upstream)

        # Without the batch axis, the LiteRT converter crashes on a transpose that follows.
        return ops.squeeze(ops.matmul(constant_like(matrix[None], x), x[None]), 0), gradient

    return product(x)


@custom_gradient
def _batch_product(x: Tensor, y: Tensor) -> Any:
    def gradient(upstream: Tensor) -> tuple[Tensor, Tensor]:
        dy = ops.matmul(materialize(ops.swapaxes(x, 1, 2)), upstream)
        return ops.matmul(upstream, ops.swapaxes(y, 1, 2)), dy

    return ops.matmul(x, y), gradient


def batch_product(x: Tensor, y: Tensor) -> Tensor:
    return _batch_product(x, y) if under_xla() else ops.matmul(x, y)


def _project(x: Tensor, matrix: Tensor) -> Tensor:
    y = ops.matmul(ops.reshape(x, (-1, ops.shape(matrix)[0])), matrix)
    return ops.reshape(y, (*ops.shape(x)[:-1], matrix.shape[1]))


@custom_gradient
def _project_maps(x: Tensor, matrix: Tensor) -> Any:
    def gradient(upstream: Tensor) -> tuple[Tensor, Tensor]:
        # XLA spreads a batch of products over the cores, but not one long one.
        (channels, units), width = matrix.shape, x.shape[2]
        height = paths.band_height(tuple(x.shape))
        bands = ops.reshape(not_before(x, upstream), (-1, height, width, channels))
        rows = ops.reshape(ops.transpose(bands, (0, 3, 1, 2)), (-1, channels, height * width))
        per_band = ops.matmul(rows, ops.reshape(upstream, (-1, height * width, units)))
        return _project(upstream, ops.transpose(matrix)), ops.sum(per_band, 0)

    return _project(x, matrix), gradient


def project(x: Tensor, matrix: Tensor) -> Tensor:
    """x @ matrix over the last axis."""
    large_maps = len(x.shape) == 4 and (x.shape[1] or 0) * (x.shape[2] or 0) > matrix.shape[1]
    is_batch = large_maps and (x.shape[0] != 1 or paths.band_height(tuple(x.shape)) < x.shape[1])
    return _project_maps(x, matrix) if is_batch and under_xla() else _project(x, matrix)


def times_transposed(x: Tensor, matrix: Tensor) -> Tensor:
    """x @ matrixᵀ for a few rows and a large matrix, which plain TensorFlow would first copy."""
    if under_xla():
        return ops.einsum("nk,fk->nf", x, matrix)
    return ops.transpose(ops.matmul(matrix, ops.transpose(x)))
