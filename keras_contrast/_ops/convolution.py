"""Convolution as in `Conv2D`, and products over the channel axis."""

import math
from typing import Any

import numpy as np
from keras import ops

from keras_contrast._backend import custom_gradient, materialize
from keras_contrast._ops import paths
from keras_contrast._ops.fourier import fourier_conv
from keras_contrast._ops.products import not_before, project, with_stored_gradient
from keras_contrast._ops.synthesis import synthesize
from keras_contrast._types import Tensor


def _summed_products(rows: Tensor, upstream: Tensor) -> Tensor:
    """Σ rows[i] @ upstream[i]. XLA spreads a batch of products over cores, but not one long one."""
    upstream = ops.reshape(upstream, (-1, rows.shape[2], upstream.shape[-1]))
    return ops.sum(ops.matmul(rows, upstream), 0)


@custom_gradient
def _patch_conv(x: Tensor, kernel: Tensor) -> Any:
    """The backend's convolution, with the kernel's gradient as a product with the patches."""
    y = ops.conv(x, kernel, data_format="channels_last")

    def gradient(upstream: Tensor) -> tuple[Tensor, Tensor]:
        height, width = y.shape[1:3]
        kernel_height, kernel_width, channels, _ = kernel.shape
        # With channels first, each shifted copy moves whole rows.
        patches = materialize(not_before(ops.transpose(x, (0, 3, 1, 2)), upstream))
        patches = ops.concatenate([patches[..., j : j + width] for j in range(kernel_width)], 1)
        rows = materialize(ops.reshape(patches, (-1, math.prod(patches.shape[1:3]), width)))
        # A plane is one channel at one shift across, and each shift down takes other rows of it.
        shift, plane, row = np.indices((kernel_height, kernel_width * channels, height))
        patches = ops.take(rows, (plane * x.shape[1] + row + shift).ravel().astype("int32"), 1)
        patches = ops.reshape(patches, (-1, math.prod(kernel.shape[:3]), height * width))
        d_kernel = ops.reshape(_summed_products(patches, upstream), kernel.shape)
        return _conv_transpose(upstream, kernel), d_kernel

    return y, gradient


def _conv_transpose(y: Tensor, kernel: Tensor) -> Tensor:
    """The adjoint of a valid convolution with `kernel`."""
    # XLA's own is ten or more times slower for maps that are smaller than the kernel.
    if y.shape[1] < kernel.shape[0] or y.shape[2] < kernel.shape[1]:
        return synthesize(y, ops.transpose(kernel, (3, 0, 1, 2)))
    return ops.conv_transpose(y, kernel, strides=1, padding="valid", data_format="channels_last")


def _pad_same(x: Tensor, kernel: Tensor, strides: tuple[int, int]) -> Tensor:
    margins = []
    for side, size, stride in zip(x.shape[1:3], kernel.shape[:2], strides, strict=True):
        total = max(size - 1 - (side - 1) % stride, 0)
        margins.append((total // 2, total - total // 2))
    return ops.pad(x, [(0, 0), *margins, (0, 0)])


def conv(
    x: Tensor,
    kernel: Tensor,
    *,
    strides: tuple[int, int] = (1, 1),
    padding: str = "valid",
    path: str = "auto",
) -> Tensor:
    if None in tuple(x.shape)[1:]:
        return ops.conv(x, kernel, strides, padding, data_format="channels_last")
    if padding == "same":
        x = _pad_same(x, kernel, strides)
    shape, kernel_shape = tuple(x.shape), tuple(kernel.shape)
    if path == "auto" and shape[1:] == kernel_shape[:3]:
        flat = ops.reshape(x, (-1, 1, 1, math.prod(shape[1:])))
        return project(flat, ops.reshape(kernel, (-1, kernel_shape[3])))
    path = paths.conv_path(path, shape, kernel_shape, strides)
    if path == "direct":
        return ops.conv(x, kernel, strides, data_format="channels_last")
    if path == "fourier":
        y = fourier_conv(x, kernel, paths.fourier_tile(shape, kernel_shape))
    else:
        y = _patch_conv(x, kernel)
    y = with_stored_gradient(y)
    return y if strides == (1, 1) else y[:, :: strides[0], :: strides[1]]
