"""Estimates of the deviation of white noise in images."""

import math

import numpy as np
from keras import ops
from numpy.lib.stride_tricks import sliding_window_view

from keras_contrast._types import Array, Tensor

_LARGEST_SIDE = 7
_MOST_PATCHES = 50_000
# With fewer patches for each of their pixels, chance spreads the eigenvalues too far.
_PATCHES_A_PIXEL = 8
_REFINEMENTS = 3
_LEAST_FLAT_SHARE = 0.03
_TIES_IN_DRAWINGS = 0.4


def sample_patches(images: Array) -> Array:
    """Patches of `(n, h, w, c)` images as `(count, pixels, c)`, smaller if the images are tiny."""
    count, height, width, channels = images.shape
    for side in range(_LARGEST_SIDE, 1, -1):
        window = min(side, height), min(side, width)
        grid = count, height - window[0] + 1, width - window[1] + 1
        if math.prod(grid) >= _PATCHES_A_PIXEL * math.prod(window):
            break
    total = math.prod(grid)
    chosen = np.random.default_rng(0).choice(total, min(total, _MOST_PATCHES), replace=False)
    patches = sliding_window_view(images, window, (1, 2))[np.unravel_index(np.sort(chosen), grid)]
    return patches.reshape(len(chosen), channels, -1).swapaxes(1, 2)


def _noise_variance(patches: Array) -> float:
    """The picture fills the leading eigenvalues of the patches' covariance.

    The rest scatter evenly about σ², so the largest are dropped until the mean no longer exceeds
    the median.
    """
    values = np.linalg.eigvalsh(np.cov(patches, rowvar=False))
    while len(values) > 2 and values.mean() > np.median(values):
        values = values[:-1]
    return max(float(values.mean()), 0)


def from_patches(patches: Array) -> float:
    """σ from `(count, pixels)` patches."""
    pixels = patches.shape[1]
    # Saturated or padded areas have lost their noise.
    varies = patches.min(1) < patches.max(1)
    patches = patches[varies]
    if len(patches) <= pixels:
        return 0.0
    # In clean text and drawings, even the patches that vary are mostly runs of equal pixels.
    ties = np.mean(patches[:, 1:] == patches[:, :-1], 1)
    if 1 - varies.mean() > _LEAST_FLAT_SHARE and np.median(ties) > _TIES_IN_DRAWINGS:
        return 0.0
    variance, spreads = _noise_variance(patches), patches.var(1)
    unclipped = ((patches == patches.min()) | (patches == patches.max())).mean(1) < 0.1
    # Fine texture looks like noise, so look again where noise alone explains the patch.
    for _ in range(_REFINEMENTS):
        flat = unclipped & (spreads < variance * (1 + 4 * math.sqrt(2 / pixels)))
        if flat.sum() < _PATCHES_A_PIXEL * pixels or flat.mean() < _LEAST_FLAT_SHARE:
            break
        variance = _noise_variance(patches[flat])
    return math.sqrt(variance)


def estimate(planes: Array) -> float:
    """One σ for a stack of grey images, `(n, h, w)`."""
    return from_patches(sample_patches(planes[..., None])[..., 0])


def rough(images: Tensor) -> Tensor:
    """Each image's σ from its second differences, on tensors. Fine texture counts as noise."""
    images = images[:, 2:] - 2 * images[:, 1:-1] + images[:, :-2]
    images = images[:, :, 2:] - 2 * images[:, :, 1:-1] + images[:, :, :-2]
    count = ops.maximum(ops.sum(ops.ones_like(images[:1])), 1.0)
    return math.sqrt(math.pi / 2) / 6 * ops.sum(ops.abs(images), (1, 2, 3)) / count
