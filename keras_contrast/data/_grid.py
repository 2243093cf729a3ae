"""All patches of an image on a grid, and the way back."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from keras_contrast import _checks
from keras_contrast._types import Array
from keras_contrast.data._decoding.scale import white_of


def grid_patches(image: ArrayLike, size: int, *, stride: int = 1) -> Array:
    """Cuts square patches that cover an image, row by row.

    Where the stride does not end at the border, a last row or column of patches lies flush with it.

    Args:
        image: An `(h, w)` or `(h, w, c)` array. As in `extract_patches`, uint8 and uint16 are
            scaled to [0, 1] and other values are kept.
        size: The side of a patch.
        stride: The distance between patches, at most `size`.

    Returns:
        A float32 array `(n, size, size, c)`.

    Examples:
        >>> grid_patches(np.zeros((10, 13)), 4, stride=3).shape
        (12, 4, 4, 1)
    """
    image = np.asarray(image)
    if image.ndim not in (2, 3):
        raise ValueError(
            f"`image` must be (h, w) or (h, w, c). Received: image.shape={image.shape}"
        )
    rows, columns = _corners(image.shape, _checks.integer("size", size), stride)
    pixels = np.atleast_3d(image).astype("float32") / np.float32(white_of(image.dtype) or 1)
    windows = np.moveaxis(sliding_window_view(pixels, (size, size), (0, 1)), 2, -1)
    return windows[rows[:, None], columns].reshape(-1, size, size, pixels.shape[-1])


def reassemble_patches(patches: ArrayLike, shape: Sequence[int], *, stride: int = 1) -> Array:
    """Puts the patches of `grid_patches` back in place, and averages where they overlap.

    Args:
        patches: A NumPy array `(n, size, size)` or `(n, size, size, c)`.
        shape: The image's `(h, w)` or `(h, w, c)`.
        stride: The stride with which the patches were cut.

    Returns:
        An image of that shape, or `(h, w, c)` for patches of several channels. It is float64 if
        the patches are, and float32 otherwise. uint8 and uint16 are scaled to [0, 1].

    Examples:
        >>> image = np.arange(20.0).reshape(4, 5)
        >>> patches = grid_patches(image, 3, stride=2)
        >>> np.array_equal(reassemble_patches(patches, image.shape, stride=2), image)
        True
    """
    if isinstance(patches, list | tuple):
        patches = np.asarray(patches)
    if not isinstance(patches, np.ndarray):  # Converting a tensor would cut its gradient.
        raise ValueError(
            "`patches` must be a NumPy array; use `keras.ops.convert_to_numpy` on a tensor. "
            f"Received: type(patches)={type(patches).__name__}"
        )
    if np.shape(shape) not in ((2,), (3,)) or not all(map(_checks.is_integer, shape)):
        raise _checks.invalid("shape", shape, "(h, w) or (h, w, c)")
    shape, received = tuple(shape), f"Received: patches.shape={patches.shape}"
    if patches.ndim not in (3, 4) or patches.shape[1] != patches.shape[2]:
        raise ValueError(f"`patches` must be (n, size, size) or (n, size, size, c). {received}")
    size, channels = patches.shape[1], (*shape[2:], *patches.shape[3:], 1)[0]
    rows, columns = _corners(shape, size, stride)
    expected = (len(rows) * len(columns), size, size, channels)
    if (*patches.shape, 1)[:4] != expected:
        raise ValueError(f"`patches` must be {expected} for {shape=} and {stride=}. {received}")

    grid = patches.reshape(len(rows), len(columns), size, size, channels)
    total = np.zeros((*shape[:2], channels))
    for row_part, top in _even_runs(rows, stride):
        for column_part, left in _even_runs(columns, stride):
            part = grid[row_part, column_part]
            for i, j in np.ndindex(size, size):
                target = total[top + i :: stride, left + j :: stride]
                target[: part.shape[0], : part.shape[1]] += part[:, :, i, j]
    cover = [np.bincount((starts[:, None] + np.arange(size)).ravel()) for starts in (rows, columns)]
    total /= np.outer(*cover)[..., None] * (white_of(patches.dtype) or 1)
    image = total.astype("float64" if patches.dtype == "float64" else "float32")
    return image.reshape(shape) if channels == 1 else image


def _corners(shape: Sequence[int], size: int, stride: int) -> list[Array]:
    """The first row and the first column of each patch."""
    if size > min(shape[:2]):
        raise _checks.invalid("size", size, f"at most {min(shape[:2])}, the image's shorter side")
    if _checks.integer("stride", stride) > size:
        raise _checks.invalid("stride", stride, f"at most {size} for the patches to leave no gaps")
    return [np.append(np.arange(0, side - size, stride), side - size) for side in shape[:2]]


def _even_runs(starts: Array, stride: int) -> list[tuple[slice, int]]:
    """Evenly spaced runs of patches, and where each starts. Slices add faster than index arrays."""
    if starts[-1] % stride == 0:
        return [(slice(None), 0)]
    return [(slice(-1), 0), (slice(-1, None), starts[-1])]
