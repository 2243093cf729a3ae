"""Arrays of images and lists of mixed sizes, brought to one size and back."""

import os
from typing import Any

import numpy as np

from keras_contrast import _batches, _checks
from keras_contrast._ops.resizing import resize
from keras_contrast._types import Array, Shape

# More than this is almost surely the width of an image that has its channels first.
_MOST_CHANNELS = 16


def channels(shape: Shape) -> int:
    """Of a batch of images, which if grey may lack that axis."""
    # One image with its channels, (h, w, 1) or (h, w, 3), is no batch of very narrow ones.
    if len(shape) == 3 and (shape[2] is None or shape[2] > 4):
        return 1
    if len(shape) != 4 or shape[3] is None or shape[3] > _MOST_CHANNELS:
        expected = f"that of a batch of images, (n, h, w, c), with c up to {_MOST_CHANNELS}"
        expected += "; pass a single image as `[image]`"
        raise _checks.invalid("x.shape", shape, expected)
    return int(shape[3])


def is_in_memory(x: Any) -> bool:
    first = x[0] if isinstance(x, list | tuple) and x else x
    if isinstance(first, str | os.PathLike):
        raise _checks.invalid("x", first, "images, such as those from `data.load_images`")
    return isinstance(x, list | tuple) or _batches.is_array(x)


def stacked(images: Any, size: tuple[int, int]) -> Array:
    """`(n, *size, c)` in float32."""
    if not len(images):
        raise ValueError("`x` must hold at least one image. Received: none")
    if _batches.is_array(images):
        images = _batches.to_numpy(images)
        channels(images.shape)
    parts: list[Array] = []
    for index, image in enumerate(images):
        batch = _batches.to_numpy(image)[None]
        count = channels(batch.shape)
        batch = batch.astype("float32").reshape(*batch.shape[:3], count)
        if not batch.size or not np.isfinite(batch).all():
            raise ValueError(f"Images must be finite and not empty. Received: x[{index}] is not")
        if parts and count != parts[0].shape[3]:
            raise _checks.invalid(f"x[{index}].shape", batch.shape[1:], "like x[0] in its channels")
        parts.append(resize(batch, size))
    return np.concatenate(parts)


def at_sizes_of(images: Any, maps: Array) -> Array | list[Array]:
    """Each map at the size of its image; an array if the sizes are all the same."""
    sizes = [tuple(np.shape(image))[:2] for image in images][: len(maps)]
    if len(set(sizes)) == 1:
        return resize(maps, sizes[0])
    return [resize(values[None], size)[0] for values, size in zip(maps, sizes, strict=True)]
