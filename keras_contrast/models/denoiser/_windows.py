"""The small windows of a picture that noise is measured in, and their energy by frequency."""

import functools
import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from keras_contrast._types import Array
from keras_contrast.models.denoiser import _pictures

SIDE = 16
_MOST_WINDOWS = 2048
# The edges of the bands of an 8×8 block, as shares of the highest frequency along one axis.
_BANDS = (0.1, 0.2, 0.36, 0.55, 0.75, 0.95, 1.5)


def sample(pictures: Sequence[Array]) -> Array:
    """Evenly spread windows of `(h, w, c)` pictures, as `(n, c, 16, 16)`. None is blank."""
    pictures = [_folded(pixels[_pictures.interior(pixels)]) for pixels in pictures]
    area = sum(math.prod(pixels.shape[:2]) for pixels in pictures)
    # An odd step falls in with neither a JPEG's blocks nor a sensor's mosaic.
    step = max(7, int(math.sqrt(area / _MOST_WINDOWS)) | 1)
    found = [np.empty((0, pictures[0].shape[2], SIDE, SIDE))]
    for index, pixels in enumerate(pictures):
        if min(pixels.shape[:2]) >= SIDE:
            grid = sliding_window_view(pixels, (SIDE, SIDE), (0, 1))
            # The frames of a long stack each give a few windows, from different places.
            top, left = index * np.array([37, 59]) % np.minimum(step, grid.shape[:2])
            windows = grid[top::step, left::step].reshape(-1, *grid.shape[2:])
            marked = np.isin(windows, _pictures.markers(pixels)).min(1).max((1, 2))
            found.append(windows[_varied(windows).any(1) & ~marked])
    return np.concatenate(found, dtype="float64")


def _varied(windows: Array) -> Array:
    return (centres(windows) != centres(windows)[..., :1, :1]).any((2, 3))


def usable(windows: Array) -> Array:
    """A mask of those that vary. If enough remain, it leaves out those that are mostly white."""
    blocks, varied = centres(windows), _varied(windows)
    brightest = blocks.max((0, 2, 3), keepdims=True)
    calm = varied.any(1) & ((blocks == brightest).mean((2, 3)) < 0.6).all(1)
    return np.where(calm.mean() > 0.15 and varied[calm].any(0).all(), calm, varied.any(1))


def _folded(pixels: Array) -> Array:
    """A strip that is too thin for a window, cut into pieces that lie side by side."""
    thin = int(np.argmin(pixels.shape[:2]))
    count = math.ceil(SIDE / pixels.shape[thin])
    if count == 1 or pixels.shape[1 - thin] < count * SIDE:
        return pixels
    whole = pixels.take(range(pixels.shape[1 - thin] // count * count), 1 - thin)
    return np.concatenate(np.split(whole, count, 1 - thin), thin)


def centres(windows: Array) -> Array:
    return windows[..., 4:12, 4:12]


def halved(windows: Array) -> Array:
    """Windows at half their size, with white noise as strong as before."""
    rows = windows[..., ::2, :] + windows[..., 1::2, :]
    return (rows[..., ::2] + rows[..., 1::2]) / 2


@functools.cache
def cosines(side: int) -> Array:
    """The orthogonal matrix of the DCT. Its first row is constant."""
    waves = np.cos(np.pi / side * np.outer(np.arange(side), np.arange(side) + 0.5))
    return waves / np.linalg.norm(waves, axis=1, keepdims=True)


def waves(blocks: Array) -> Array:
    """The DCT of each block on one axis, without its mean."""
    basis = cosines(blocks.shape[-1])
    flat = (blocks - blocks[..., :1, :1]).reshape(-1, basis.size)
    return (flat @ np.kron(basis, basis)[1:].T).reshape(*blocks.shape[:-2], basis.size - 1)


def energies(coefficients: Array, edges: Sequence[float] = _BANDS) -> Array:
    """The mean square of `waves` in each band. White noise gives its variance in all."""
    side = math.isqrt(coefficients.shape[-1] + 1)
    bands = np.digitize(np.hypot(*np.indices((side, side))).ravel()[1:] / side, edges[1:-1])
    members = np.eye(len(edges) - 1)[bands]
    return np.square(coefficients) @ (members / members.sum(0))


def principal_planes(coefficients: Array) -> Array:
    """The rotation of the channels that gathers the picture's detail in its first columns."""
    planes = np.linalg.eigh(np.tensordot(coefficients, coefficients, ((0, 2), (0, 2))))[1]
    return planes[:, ::-1]


def originals(windows: Array) -> Array:
    """For each channel, the first that equals it in most windows, as in grey stored as RGB."""
    blocks = centres(windows)[:: 1 + len(windows) // 256]
    varied = np.ptp(blocks, axis=(2, 3)) > 0
    same = (blocks[:, :, None] == blocks[:, None]).all((3, 4)) & varied[:, None]
    return ((same.sum(0) > varied.sum(0) / 2) | np.eye(blocks.shape[1], dtype=bool)).argmax(0)


def has_alpha(windows: Array) -> bool:
    """Whether the last of two or four channels is far smoother than every other."""
    if windows.shape[1] not in (2, 4) or not len(windows):
        return False
    *colours, last = np.quantile(energies(waves(centres(windows)))[..., -1], 0.25, axis=0)
    return bool(last <= min(colours) / 25 and min(colours) > 0)


def is_drawn(blocks: Array) -> bool:
    """Whether one channel's blocks are constant, or show clean text or drawings.

    They are mostly one background value, with strokes that repeat a value along rows or columns.
    Sparse photon counts have as many equal pixels, but as often on the diagonals.
    """
    blocks = blocks[np.ptp(blocks, axis=(1, 2)) > 0]
    if not len(blocks):
        return True
    if np.median(np.mean(blocks == np.median(blocks, (1, 2), keepdims=True), (1, 2))) < 0.45:
        return False
    values, counts = np.unique(blocks, return_counts=True)
    strokes = blocks != values[counts.argmax()]
    down, across, diagonal = (
        np.mean((blocks == np.roll(blocks, shift, (1, 2)))[strokes])
        for shift in ((1, 0), (0, 1), (1, 1))
    )
    return bool(max(down, across) > min(1.3 * diagonal + 0.04, 0.45))
