"""Random square patches of images in memory."""

import warnings
from collections.abc import Iterable
from typing import Literal, overload

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from keras_contrast import _checks
from keras_contrast._types import Array
from keras_contrast.data._arguments import seeded

# Patches are gathered in pieces of this many values, so that no second copy of them all exists.
_PIECE = 2**20


@overload
def extract_patches(
    images: Iterable[ArrayLike],
    size: int,
    count: int,
    seed: int | None = None,
    *,
    return_indices: Literal[False] = False,
) -> Array: ...


@overload
def extract_patches(
    images: Iterable[ArrayLike],
    size: int,
    count: int,
    seed: int | None = None,
    *,
    return_indices: Literal[True],
) -> tuple[Array, Array]: ...


def extract_patches(
    images: Iterable[ArrayLike],
    size: int,
    count: int,
    seed: int | None = None,
    *,
    return_indices: bool = False,
) -> Array | tuple[Array, Array]:
    """Cuts square patches at random, every position in every image being equally likely.

    Patches are drawn independently, so they come shuffled and may overlap. Images smaller than
    the patch are skipped with a warning.

    Args:
        images: A list of `(h, w)` or `(h, w, c)` images of any sizes, an array of images, or one
            image. uint8 and uint16 are scaled to [0, 1]; other values are kept, so feature maps
            work too. Grey images among colour ones get three channels.
        size: The side of a patch.
        count: The number of patches.
        seed: Seeds the positions.
        return_indices: Whether to return the index in `images` of each patch's image too.

    Returns:
        A float32 array `(count, size, size, c)`, and with `return_indices` the `(count,)` indices.

    Examples:
        >>> import numpy as np
        >>> extract_patches([np.zeros((20, 30)), np.ones((50, 16))], 14, 100, seed=0).shape
        (100, 14, 14, 1)
    """
    size, count, rng = _checks.integer("size", size), _checks.integer("count", count), seeded(seed)
    stacks = _as_stacks(images)
    shapes = np.array([stack.shape for stack in stacks])
    lengths, channels = shapes[:, 0], sorted(set(shapes[:, 3].tolist()))
    if len(channels) > 1 and channels != [1, 3]:
        raise ValueError(f"`images` must agree in their channels. Received: channels={channels}")
    grids = np.maximum(shapes[:, 1:3] - size + 1, 0)
    positions = lengths * grids.prod(axis=1)
    if not positions.any():
        raise ValueError(
            f"`size` must be at most {shapes[:, 1:3].min(axis=1).max()} for a patch to fit in any "
            f"of the images. Received: size={size}"
        )
    if skipped := lengths[positions == 0].sum():
        warnings.warn(
            f"Skipped {skipped} of {lengths.sum()} images smaller than the {size}×{size} patch.",
            stacklevel=2,
        )

    patches = np.empty((count, size, size, channels[-1]), "float32")
    indices = np.empty(count, "int64")
    shares = rng.multinomial(count, positions / positions.sum())
    slots_by_stack = np.split(rng.permutation(count), shares.cumsum()[:-1])
    step = max(1, _PIECE // patches[0].size)
    for stack, first, slots in zip(stacks, lengths.cumsum() - lengths, slots_by_stack, strict=True):
        if not len(slots):
            continue
        windows = np.moveaxis(sliding_window_view(stack, (size, size), (1, 2)), 3, -1)
        for start in range(0, len(slots), step):
            piece = slots[start : start + step]
            image, row, column = (rng.integers(n, size=len(piece)) for n in windows.shape[:3])
            values = windows[image, row, column]
            if stack.dtype.kind == "u" and stack.dtype.itemsize <= 2:
                values = values / np.float32(np.iinfo(stack.dtype).max)
            patches[piece], indices[piece] = values, first + image
    return (patches, indices) if return_indices else patches


def _as_stacks(images: Iterable[ArrayLike]) -> list[Array]:
    """`(n, h, w, c)` views: one for an array of images, or one for each image of a list."""
    if isinstance(images, np.ndarray):
        single = images.ndim == 2 or (images.ndim == 3 and images.shape[-1] in (1, 3))
        stacks = [images[None] if single else images]
    else:
        stacks = [np.asarray(image)[None] for image in images]
    if not stacks:
        raise ValueError("`images` must hold at least one image. Received: images=[]")
    for stack in stacks:
        if stack.ndim not in (3, 4) or stack.size == 0:
            raise ValueError(
                "`images` must hold one or more (h, w) or (h, w, c) arrays. "
                f"Received: {len(stack)} of shape {stack.shape[1:]}"
            )
    return [stack if stack.ndim == 4 else stack[..., None] for stack in stacks]
