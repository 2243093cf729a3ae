"""Gaussian blur and local contrast normalisation."""

import numpy as np
from keras import ops

from keras_contrast._ops import paths
from keras_contrast._ops.precision import constant_like, widen
from keras_contrast._ops.sums import channel_moments, standardize_pixels
from keras_contrast._types import Array, Tensor

_SMALLEST_FLOOR = 1e-4
_MOST_COLOURS = 4


def _band(side: int, taps: Array) -> Array:
    """The matrix that blurs one axis from the right, renormalised at the borders."""
    offsets = np.subtract.outer(np.arange(side), np.arange(side)) + len(taps) // 2
    inside = (offsets >= 0) & (offsets < len(taps))
    band = np.where(inside, taps[offsets * inside], 0.0)
    return band / band.sum(0)


def _blur_banded(x: Tensor, taps: Array) -> Tensor:
    _, height, width, channels = x.shape
    x = ops.reshape(ops.transpose(x, (0, 3, 1, 2)), (-1, width))
    x = ops.matmul(x, constant_like(_band(width, taps), x))
    x = ops.reshape(ops.swapaxes(ops.reshape(x, (-1, height, width)), 1, 2), (-1, height))
    x = ops.matmul(x, constant_like(_band(height, taps), x))
    return ops.transpose(ops.reshape(x, (-1, channels, width, height)), (0, 3, 2, 1))


def _blur_direct(x: Tensor, taps: Array) -> Tensor:
    def window_sum(planes: Tensor) -> Tensor:
        column = np.tile(taps[:, None, None, None], (1, 1, planes.shape[-1], 1))
        for kernel in (column, column.swapaxes(0, 1)):
            planes = ops.depthwise_conv(
                planes, constant_like(kernel, x), padding="same", data_format="channels_last"
            )
        return planes

    return window_sum(x) / window_sum(ops.ones_like(x[:1, :, :, :1]))


def local_blur(x: Tensor, window_size: int, sigma: float, path: str = "auto") -> Tensor:
    """Each channel's mean over the part of a Gaussian window that is inside the image."""
    taps = np.exp(-0.5 * ((np.arange(window_size) - window_size // 2) / sigma) ** 2)
    blur = _blur_banded if paths.blur_path(path, tuple(x.shape)) == "banded" else _blur_direct
    return blur(x, taps)


def contrast_normalize(
    x: Tensor,
    window_size: int,
    sigma: float,
    floor: float | str,
    across_channels: bool,
    path: str = "auto",
) -> Tensor:
    def blur(values: Tensor) -> Tensor:
        return local_blur(values, window_size, sigma, path)

    x = widen(x)
    pooled = across_channels and x.shape[3] != 1
    mean, spread = ops.split(channel_moments(x), 2, 3) if pooled else (x, 0.0)
    # Measuring from the corner makes a constant image exactly zero; otherwise the division
    # would blow up the rounding errors of the blur.
    corner = ops.stop_gradient(x[:, :1, :1])
    if pooled:
        corner = corner[..., :1] + ops.mean(corner - corner[..., :1], 3, keepdims=True)
    centre = corner + blur(mean - ops.stop_gradient(mean[:, :1, :1]))
    variance = blur(spread + ops.square(mean - centre))
    if isinstance(floor, str):
        # The inner floor keeps the root's gradient finite on flat regions.
        deviation = ops.sqrt(ops.maximum(variance, 1e-20))
        typical = ops.maximum(ops.mean(deviation, (1, 2), keepdims=True), _SMALLEST_FLOOR)
        if floor == "auto" and pooled and x.shape[3] > _MOST_COLOURS:
            typical = typical * x.shape[3] ** 0.5
        factor = 1 / ops.maximum(deviation, typical)
    else:
        # LiteRT computes 1 / max(sqrt(v), 1) wrongly, so the floor goes under the root.
        factor = ops.rsqrt(ops.maximum(variance, floor**2))
    return standardize_pixels(x, centre, factor) if pooled else (x - centre) * factor
