"""Arrays, streams and lists of images of mixed sizes, brought to one size and back."""

import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import keras
import numpy as np

from keras_contrast import _backend, _batches, _checks
from keras_contrast._ops.resizing import resize
from keras_contrast._types import Array, Shape, Tensor

# More than this is almost surely the width of an image that has its channels first.
_MOST_CHANNELS = 16
_WHITES = {"uint8": 255, "uint16": 65535}
_MOST_PIXELS, _PIXELS_AT_ONCE, _PIXELS_TO_COMPILE = 2048**2, 2**18, 100**2
_HELD_IMAGES, _HELD_VALUES = 256, 2**26

Range = tuple[float, float]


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


def each(x: Any, order: np.random.Generator | None = None) -> Iterator[Array]:
    """The checked images, `(h, w, c)` in their own type. Those in memory may be put in `order`."""
    if is_in_memory(x):
        if _batches.is_array(x):
            channels(tuple(x.shape))
        rows = range(len(x)) if order is None else order.permutation(len(x)).tolist()
        images: Iterable[Any] = ((row, x[row]) for row in rows)
    else:
        images = enumerate(image for batch, _, _ in _batches.iterate(x) for image in batch)
    expected = None
    for index, image in images:
        image = _batches.to_numpy(image)
        count = channels((1, *image.shape))
        if not image.size or not np.isfinite(image).all():
            raise ValueError(f"Images must be finite and not empty. Received: x[{index}] is not")
        if count != (expected := expected or count):
            wanted = f"that of an image with {expected} channels, like the others"
            raise _checks.invalid(f"x[{index}].shape", image.shape, wanted)
        yield image.reshape(*image.shape[:2], count)
    if expected is None:
        raise ValueError("`x` must hold at least one image. Received: none")


def first_batches(stream: Iterator[Any]) -> list[Any]:
    """As many as hold 256 images, or 256 MB of floats."""
    batches, images, values = [], 0, 0
    for batch in stream:
        batches.append(batch)
        shape = keras.utils.unpack_x_y_sample_weight(batch)[0].shape
        images, values = images + shape[0], values + math.prod(shape)
        if images >= _HELD_IMAGES or values >= _HELD_VALUES:
            break
    return batches


def typical_size(images: Iterable[Any], shorter_side: int) -> tuple[int, int]:
    """Their median size, shrunk to at most `shorter_side` and four million pixels."""
    height, width = np.median([tuple(np.shape(image))[:2] for image in images], 0)
    scale = min(1, shorter_side / min(height, width), math.sqrt(_MOST_PIXELS / (height * width)))
    return round(scale * height), round(scale * width)


def in_unit_range(x: Tensor, value_range: Range | None) -> Tensor:
    """Pixels as float32, with black at 0 and white at 1. Arrays stay in NumPy."""
    # Keras hands PyTorch its uint16 as int32.
    dtype = "uint16" if str(x.dtype) == "torch.int32" else keras.backend.standardize_dtype(x.dtype)
    black, white = value_range or (0, _WHITES.get(dtype, 1))
    x = x.astype("float32") if isinstance(x, np.ndarray) else keras.ops.cast(x, "float32")
    return x if (black, white) == (0, 1) else (x - black) / (white - black)


def range_of(images: list[Array]) -> Range | None:
    """The range of images that hold the values of 8 or 16 bits in another type."""
    peak = max(float(in_unit_range(image, None).max()) for image in images)
    return None if peak <= 2 else (0, 255 if peak <= 510 else 65535)


def batch_size(size: tuple[int, int]) -> int:
    return min(32, max(1, _PIXELS_AT_ONCE // math.prod(size)))


def batches(
    images: Iterable[Array], size: tuple[int, int], value_range: Range | None
) -> Iterator[Array]:
    """`(n, *size, c)` in float32."""
    resized = (resize(in_unit_range(x[None], value_range), size) for x in images)
    while batch := list(itertools.islice(resized, batch_size(size))):
        yield np.concatenate(batch)


def on_batches(
    function: Callable[[Tensor], list[Tensor]], size: tuple[int, int]
) -> Callable[[Array], list[Array]]:
    """`function` for the arrays of `batches`, compiled once if that pays."""
    pays = math.prod(size) >= _PIXELS_TO_COMPILE
    function = _backend.compiled(function) if pays else function

    def call(x: Array) -> list[Array]:
        whole = np.resize(x, (batch_size(size), *x.shape[1:])) if pays else x
        return [
            _batches.to_numpy(y)[: len(x)] for y in function(keras.ops.convert_to_tensor(whole))
        ]

    return call


def at_sizes_of(images: Any, maps: Array) -> Array | list[Array]:
    """Each map at the size of its image; an array if the sizes are all the same."""
    sizes = [tuple(np.shape(image))[:2] for image in images][: len(maps)]
    if len(set(sizes)) == 1:
        return resize(maps, sizes[0])
    return [resize(values[None], size)[0] for values, size in zip(maps, sizes, strict=True)]
