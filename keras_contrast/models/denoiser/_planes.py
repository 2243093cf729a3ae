"""Finding the noise in one grey plane, with a network that knows only white noise."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from keras_contrast._types import Array

# From a tile with white noise of unit deviation, and the mask of its pixels, to the clean tile.
Network = Callable[[Array, Array], Array]

# The window and deviation of the local mean, which bypasses the network.
BLUR = (25, 4.0)
# The network is compiled for these two sides of a square only.
_SIDES, _MARGIN = (104, 272), 16
# Blotches that the local mean lets through are found at this fraction of the size.
_COARSE = 4
# In deviations of the noise: the local contrast that the network has met in training, and the
# distance from the mean at which a pixel is left alone.
_CONTRAST, _OUTLIER = 8.0, 100.0


def noise_at_two_scales(
    network: Network, plane: Array, gains: Array, views: Sequence[int]
) -> Array:
    """`noise_in`, with the lowest frequencies from a reduced copy."""
    from scipy import fft

    rows, columns = (math.ceil(side / _COARSE) for side in plane.shape)
    low = np.s_[:rows, :columns]
    small = fft.idctn(fft.dctn(plane, norm="ortho")[low], norm="ortho")
    coarse = fft.dctn(noise_in(network, small, gains[low], views[:1]), norm="ortho")
    fine = fft.dctn(noise_in(network, plane, gains, views), norm="ortho")
    radii = np.hypot(*np.ix_(np.arange(rows) / rows, np.arange(columns) / columns))
    fine[low] += np.clip(1.5 - 2 * radii, 0, 1) * (coarse - fine[low])
    return fft.idctn(fine, norm="ortho")


def noise_in(network: Network, plane: Array, gains: Array, views: Sequence[int]) -> Array:
    """The noise, given its deviation at each frequency of the plane's DCT, or one for all."""
    detail = _filtered(_detail(plane, float(gains.max())), 1 / gains)
    # The network's error grows with its input. A hot pixel would ring, and where the contrast is
    # beyond its training it is told of stronger noise, and only a share of its answer is used.
    tame, detail = np.abs(detail) < _OUTLIER, detail.clip(-_OUTLIER, _OUTLIER)
    excess = np.maximum(np.sqrt(_local_mean(detail**2)) / _CONTRAST, 1)
    detail, clean = detail / excess, np.zeros_like(detail)
    for view in views:
        _viewed(clean, view)[:] += _in_tiles(network, _viewed(detail, view))
    return _filtered((detail - clean / len(views)) * tame / excess, gains)


def _filtered(plane: Array, gains: Array) -> Array:
    from scipy import fft

    if gains.size == 1:
        return np.asarray(plane * gains, "float32")
    return fft.idctn(fft.dctn(plane.astype("float32")) * gains.astype("float32"))


def _local_mean(plane: Array) -> Array:
    """`local_blur`, which a backend would compile for each size."""
    from scipy import ndimage

    def blurred(values: Array) -> Array:
        return ndimage.gaussian_filter(values, BLUR[1], mode="constant", radius=BLUR[0] // 2)

    return blurred(plane) / np.outer(*(blurred(np.ones(n, plane.dtype)) for n in plane.shape))


def _detail(plane: Array, deviation: float) -> Array:
    """The plane less its local mean, or less its median beside a step that dwarfs the noise."""
    detail = plane - _local_mean(plane)
    if np.abs(detail).max() > _OUTLIER * deviation:
        shares = np.sqrt(_local_mean(detail**2)) / (_OUTLIER / 2 * deviation) - 1
        near = shares > 0
        around = sliding_window_view(np.pad(plane, 2, "edge"), (5, 5))[near]
        medians = np.median(around.reshape(-1, 25), 1)
        detail[near] += np.minimum(shares[near], 1) * (plane[near] - medians - detail[near])
    return detail


def _viewed(plane: Array, view: int) -> Array:
    """One of the eight symmetries of a square, as a view that can be written to."""
    plane = plane.T if view % 2 else plane
    return plane[:: -1 if view in (1, 2, 4, 7) else 1, :: -1 if view in (1, 2, 5, 6) else 1]


def tiles(shape: Sequence[int], side: int, margin: int) -> list[tuple[tuple[slice, ...], ...]]:
    """What each tile reads of a picture, and the part of that which it writes."""

    def spans(length: int) -> Iterator[tuple[slice, slice]]:
        for start in range(0, max(length - 2 * margin, 1), side - 2 * margin):
            stop = side if start + side >= length else side - margin
            yield slice(start, start + side), slice(margin if start else 0, stop)

    return [tuple(zip(*pair, strict=True)) for pair in itertools.product(*map(spans, shape))]


def _in_tiles(network: Network, plane: Array) -> Array:
    side = min(_SIDES, key=lambda side: side**2 * len(tiles(plane.shape, side, _MARGIN)))
    result = np.empty_like(plane)
    for read, written in tiles(plane.shape, side, _MARGIN):
        height, width = plane[read].shape
        tile, inside = np.zeros((2, side, side), "float32")
        tile[:height, :width], inside[:height, :width] = plane[read], 1
        result[read][written] = network(tile, inside)[:height, :width][written]
    return result
