"""Making the noise of one grey plane white, and passing the plane through the network."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from keras_contrast._types import Array

# Gives a clean tile. It takes a stack of three: the tile with white noise of unit deviation, its
# guide and the mask of its pixels. Then come the traits of the noise, if it was not white before.
Network = Callable[[Array, Array | None], Array]

# The window and deviation of the local mean, which bypasses the network.
BLUR = (25, 4.0)
# The network is compiled for these two sides of a square only.
_SIDES, _MARGIN = (104, 272), 16
# In deviations of the noise: the local contrast that the network has met in training, and the
# distance from the mean at which a pixel is left alone.
_CONTRAST, _OUTLIER = 8.0, 100.0


class Whitened(NamedTuple):
    """A plane's `detail` as the network takes it, and what undoes that."""

    detail: Array
    shares: Array
    gains: Array

    def noise(self, clean: Array) -> Array:
        """In the plane's own units, given what the network has made of the `detail`."""
        return filtered((self.detail - clean) * self.shares, self.gains)


def whitened(plane: Array, gains: Array) -> Whitened:
    """`gains` holds the noise's deviation at each frequency of the plane's DCT, or one for all."""
    detail = filtered(_detail(plane, float(gains.max())), 1 / gains)
    # The network's error grows with its input. A hot pixel would ring, and where the contrast is
    # beyond its training it is told of stronger noise, and only a share of its answer is used.
    tame, detail = np.abs(detail) < _OUTLIER, detail.clip(-_OUTLIER, _OUTLIER)
    excess = np.maximum(np.sqrt(_local_mean(detail**2)) / _CONTRAST, 1)
    return Whitened(detail / excess, tame / excess, gains)


def cleaned(
    network: Network,
    detail: Array,
    views: Sequence[int],
    guide: Array | None = None,
    traits: Array | None = None,
) -> Array:
    clean = np.zeros_like(detail)
    layers = detail, np.zeros_like(detail) if guide is None else guide, np.ones_like(detail)
    for view in views:
        viewed = np.stack([_viewed(layer, view) for layer in layers])
        _viewed(clean, view)[:] += _in_tiles(network, viewed, traits)
    return clean / len(views)


def filtered(plane: Array, gains: Array) -> Array:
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


def _in_tiles(network: Network, layers: Array, traits: Array | None) -> Array:
    result = np.empty_like(layers[0])
    side = min(_SIDES, key=lambda side: side**2 * len(tiles(result.shape, side, _MARGIN)))
    for read, written in tiles(result.shape, side, _MARGIN):
        height, width = result[read].shape
        tile = np.zeros((len(layers), side, side), "float32")
        tile[:, :height, :width] = layers[:, read[0], read[1]]
        result[read][written] = network(tile, traits)[:height, :width][written]
    return result
