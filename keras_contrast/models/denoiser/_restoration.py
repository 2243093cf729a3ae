"""Restoring one NumPy image of any size, type and colour with a denoiser of grey tiles."""

import itertools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from keras_contrast import _batches, _checks
from keras_contrast._types import Array
from keras_contrast.models.denoiser import _noise_level

# From a grey tile, its σ and the spread of its whole plane, to the clean tile.
PlaneDenoiser = Callable[[Array, float, float], Array]

# A multiple of the usual strides, so that all tiles lie on one grid of codes.
_GRID = 12
_TILE, _MARGIN = 44 * _GRID, 4 * _GRID
_MOST_CHANNELS = 64
# The levels that inpainting descends through, as shares of the image's deviation.
_INPAINTING_LEVELS = np.geomspace(0.4, 0.07, 16)
_INPAINTING_MOMENTUM = 0.5


def opponent_colours(channels: int) -> Array:
    """An orthogonal matrix whose first column averages the channels."""
    waves = np.cos(np.pi / channels * np.outer(np.arange(channels) + 0.5, np.arange(channels)))
    return waves / np.linalg.norm(waves, axis=0)


def denoise(denoiser: PlaneDenoiser, image: Any, sigma: float | None, views: int) -> Array:
    image = _checked(image)
    if not _checks.is_integer(views) or not 1 <= views <= 8:
        raise _checks.invalid("views", views, "an integer from 1 to 8")
    sigma = None if sigma is None else _checks.number("sigma", sigma)
    pixels = np.atleast_3d(image)
    colours = _Colours(pixels)
    if sigma is None:
        patches = colours.planes(_noise_level.sample_patches(pixels[None]))
        levels = [_noise_level.from_patches(plane) for plane in patches]
    else:
        levels = [sigma / colours.contrast] * colours.count
    result = pixels.copy()
    _denoise_tiles(denoiser, pixels, colours, levels, range(views), result)
    return result.reshape(image.shape)


def inpaint(denoiser: PlaneDenoiser, image: Any, mask: Any) -> Array:
    """Denoise at falling levels, and put the known pixels back each time."""
    image, mask = _checked(image), _batches.to_numpy(mask)
    if mask.shape not in (image.shape, image.shape[:2], (*image.shape[:2], 1)):
        raise _checks.invalid("mask.shape", mask.shape, f"{image.shape[:2]}, or that of `image`")
    if not ((mask == 0) | (mask == 1) | (mask == 255)).all():
        raise ValueError("`mask` must be true (1 or 255) where a pixel is missing, and else false.")
    pixels = np.atleast_3d(image)
    missing = np.broadcast_to(np.atleast_3d(mask != 0), pixels.shape)
    if missing.all((0, 1)).any():
        raise ValueError("`mask` must leave some pixels known. It is true where they are missing.")
    _finite_range(pixels[~missing])
    result = pixels.copy()
    if missing.any():
        filled = _interpolated(np.where(missing, 0, pixels).astype("float64"), ~missing)
        colours = _Colours(filled)
        ahead, smooth = filled.copy(), filled.copy()
        for turn, level in enumerate(_INPAINTING_LEVELS):
            _denoise_tiles(denoiser, ahead, colours, [level] * colours.count, [turn % 8], smooth)
            np.copyto(ahead, smooth + _INPAINTING_MOMENTUM * (smooth - filled), where=missing)
            np.copyto(filled, smooth, where=missing)
        result[missing] = _cast(filled[missing], image.dtype)
    return result.reshape(image.shape)


def _checked(image: Any) -> Array:
    if isinstance(image, str | os.PathLike):
        raise _checks.invalid("image", image, "an array, such as one from `data.read_image`")
    if np.ma.is_masked(image):
        raise ValueError("`image` has masked pixels. Pass its `data` and `mask` to `inpaint`.")
    image = _batches.to_numpy(image)
    if image.ndim not in (2, 3) or not image.size or np.atleast_3d(image).shape[2] > _MOST_CHANNELS:
        shapes = f"(h, w) or (h, w, c), with at most {_MOST_CHANNELS} channels"
        raise _checks.invalid("image.shape", image.shape, shapes)
    if image.dtype.kind not in "uif":
        raise _checks.invalid("image.dtype", image.dtype, "a type of integers or floats")
    return image


def _finite_range(pixels: Array) -> tuple[float, float]:
    least, greatest = float(pixels.min()), float(pixels.max())
    if not math.isfinite(greatest - least):
        raise ValueError("`image` must not hold NaN or infinity, except under `inpaint`'s mask.")
    return least, greatest


def _cast(values: Array, dtype: Any) -> Array:
    return (values if dtype.kind == "f" else np.rint(values)).astype(dtype)


class _Colours:
    """The principal components of an image's channels, in units of its deviation.

    They leave white noise white, and gather the picture in few planes. Components that do not
    vary, as of an opaque alpha channel or of grey stored as RGB, are left out.
    """

    def __init__(self, pixels: Array) -> None:
        self._range = _finite_range(pixels)
        channels = pixels.shape[2]
        self._mean = pixels.mean((0, 1), dtype="float64")
        covariance = np.zeros((channels, channels))
        for start in range(0, len(pixels), _MARGIN):
            centred = pixels[start : start + _MARGIN].reshape(-1, channels) - self._mean
            covariance += centred.T @ centred / (pixels.size / channels)
        variances, directions = np.linalg.eigh(covariance)
        varies = (variances > 1e-12 * variances[-1]) & (self._range[0] < self._range[1])
        directions = directions[:, varies]
        # Channels that repeat each other repeat their noise too, so they are averaged.
        repeats = (np.abs(covariance - covariance.diagonal()) <= 1e-12 * variances[-1]).sum(0)
        self.contrast = math.sqrt(covariance.diagonal().max()) or 1.0
        self.count = directions.shape[1]
        self._forward = directions / (np.sqrt(repeats)[:, None] * self.contrast)
        self._backward = directions.T * (np.sqrt(repeats) * self.contrast)
        # Unlike the deviation, these ignore hot pixels and scale bars.
        step = 1 + max(pixels.shape[:2]) // _TILE
        self.spreads = [
            float(np.ptp(np.percentile(plane, [10, 90]))) / 2.56
            for plane in self.planes(pixels[::step, ::step])
        ]

    def planes(self, pixels: Array) -> Array:
        """`(..., c)` to `(count, ...)`."""
        return np.moveaxis((pixels - self._mean) @ self._forward, -1, 0).astype("float32")

    def corrected(self, pixels: Array, changes: Array) -> Array:
        """`pixels` with `changes` to its planes, in its type and within the image's range."""
        moved = pixels + np.moveaxis(changes, 0, -1) @ self._backward
        return _cast(moved.clip(*self._range), pixels.dtype)


def _spans(side: int) -> Iterator[tuple[slice, slice]]:
    """Along one axis, what each tile reads and the part of that which it writes."""
    count = math.ceil(side / _TILE)
    length = _MARGIN * math.ceil(side / count / _MARGIN)
    for start in range(0, side, length):
        before = min(start, _MARGIN)
        # A mirrored view lays its grid from the far end, which must be in step with the image's.
        stop = start + length + _MARGIN + side % _GRID
        yield slice(start - before, stop), slice(before, before + length)


def _denoise_tiles(
    denoiser: PlaneDenoiser,
    pixels: Array,
    colours: _Colours,
    levels: list[float],
    views: Sequence[int],
    result: Array,
) -> None:
    for (rows, kept_rows), (columns, kept_columns) in itertools.product(
        *map(_spans, pixels.shape[:2])
    ):
        tile = pixels[rows, columns]
        planes = colours.planes(tile)
        changes = np.zeros_like(planes)
        for plane, level, spread, change in zip(
            planes, levels, colours.spreads, changes, strict=True
        ):
            for view in views if level else ():
                seen = np.ascontiguousarray(_viewed(plane, view))
                _viewed(change, view)[:] += (denoiser(seen, level, spread) - seen) / len(views)
        kept = kept_rows, kept_columns
        result[rows, columns][kept] = colours.corrected(tile, changes)[kept]


def _viewed(plane: Array, view: int) -> Array:
    """One of the eight symmetries of a square, as a view that can be written to."""
    plane = plane.T if view % 2 else plane
    return plane[:: -1 if view in (1, 2, 4, 7) else 1, :: -1 if view in (1, 2, 5, 6) else 1]


def _interpolated(values: Array, known: Array) -> Array:
    """`values`, zero where unknown, with each gap filled from the finest scale that covers it."""
    from scipy import ndimage

    if known.all():
        return values
    sums, weights = (ndimage.gaussian_filter(a, (0.7, 0.7, 0)) for a in (values, known * 1.0))
    covered = weights > 0
    means = np.divide(sums, weights, out=sums, where=covered)
    if not covered.all():
        coarse = _interpolated(means[::2, ::2], covered[::2, ::2])
        coarse = coarse.repeat(2, 0).repeat(2, 1)[: values.shape[0], : values.shape[1]]
        means = np.where(covered, means, coarse)
    return np.where(known, values, means)
