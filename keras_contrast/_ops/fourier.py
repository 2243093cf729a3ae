"""Valid convolution in the frequency domain, as real matrix products on bounded tiles.

Tiles overlap by the kernel size less one, so that their circular convolutions join into the
exact linear one. The transforms are dense matrices, which run at the speed of a matrix product
on every backend and export to every runtime; the bound on the tile keeps them small.
"""

import functools

import numpy as np
from keras import ops

from keras_contrast._fusion.reuse import reusable
from keras_contrast._ops.precision import widen
from keras_contrast._ops.products import batch_product, transform
from keras_contrast._types import Array, Tensor

Size = tuple[int, int]


@functools.lru_cache(maxsize=32)
def _transforms(tile: Size, kernel: Size) -> tuple[Array, Array, Array]:
    """The matrices for input, kernel and output. Rows go by frequency, then real or imaginary."""
    rows, columns = np.indices(tile).reshape(2, -1)
    own = rows * tile[1] + columns
    conjugate = (-rows % tile[0]) * tile[1] + (-columns % tile[1])
    kept = own <= conjugate
    turns = np.outer(rows[kept], rows) / tile[0] + np.outer(columns[kept], columns) / tile[1]
    waves = np.stack([np.cos(2 * np.pi * turns), np.sin(2 * np.pi * turns)], 1).reshape(-1, *tile)
    weight = np.repeat(np.where(own == conjugate, 1, 2)[kept], 2) / own.size
    valid = waves[:, : tile[0] - kernel[0] + 1, : tile[1] - kernel[1] + 1]
    return (
        waves.reshape(len(waves), -1),
        waves[:, : kernel[0], : kernel[1]].reshape(len(waves), -1),
        valid.reshape(len(waves), -1).T * weight,
    )


def _cut_rows(x: Tensor, tile: int, step: int, count: int) -> Tensor:
    """(length, ...) to (tile, count, ...), padded with zeros at the end."""
    rest = [-1 if size is None else size for size in x.shape[1:]]
    shifts = 1 if count == 1 else -(-tile // step)
    block = tile if count == 1 else step
    missing = (count + shifts - 1) * block - x.shape[0]
    x = ops.pad(x, [(0, missing)] + [(0, 0)] * len(rest))
    blocks = ops.swapaxes(ops.reshape(x, (count + shifts - 1, block, *rest)), 0, 1)
    return ops.concatenate([blocks[: tile - i * block, i : i + count] for i in range(shifts)])


def fourier_conv(x: Tensor, kernel: Tensor, tile: Size) -> Tensor:
    dtype = x.dtype
    x, kernel = widen(x), widen(kernel)
    _, height, width, channels = x.shape
    kernel_height, kernel_width, _, units = kernel.shape
    out_height, out_width = height - kernel_height + 1, width - kernel_width + 1
    step_down, step_across = tile[0] - kernel_height + 1, tile[1] - kernel_width + 1
    down, across = -(-out_height // step_down), -(-out_width // step_across)
    forward, of_kernel, backward = _transforms(tile, (kernel_height, kernel_width))
    frequencies = forward.shape[0] // 2

    x = ops.reshape(ops.transpose(x, (1, 2, 0, 3)), (height, width, -1))
    x = _cut_rows(x, tile[0], step_down, down)
    x = _cut_rows(ops.transpose(x, (2, 0, 1, 3)), tile[1], step_across, across)
    x = ops.reshape(ops.transpose(x, (2, 0, 3, 1, 4)), (tile[0] * tile[1], -1))

    spectrum = ops.reshape(transform(forward, x), (frequencies, 2, -1, channels))
    real, imaginary = spectrum[:, 0], spectrum[:, 1]
    # Multiplying by the kernel's conjugate, written as one real product per frequency.
    spectrum = ops.concatenate(
        [ops.concatenate([real, imaginary], 2), ops.concatenate([imaginary, -real], 2)], 1
    )
    response = transform(of_kernel, ops.reshape(kernel, (-1, channels * units)))
    response = ops.reshape(response, (frequencies, 2 * channels, units))
    y = batch_product(reusable(spectrum), reusable(response))
    y = transform(backward, ops.reshape(y, (2 * frequencies, -1)))

    y = ops.transpose(ops.reshape(y, (step_down, step_across, down, across, -1)), (2, 0, 3, 1, 4))
    y = ops.reshape(y, (down * step_down, across * step_across, -1, units))
    return ops.cast(ops.transpose(y[:out_height, :out_width], (2, 0, 1, 3)), dtype)
