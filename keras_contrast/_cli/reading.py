"""Pictures at a model's size, one at a time or in a file on disk."""

import contextlib
import itertools
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import keras
import numpy as np
from PIL import Image

import keras_contrast as kc
from keras_contrast import _colour
from keras_contrast._cli.problems import InputError, Skipped, checking_input
from keras_contrast._types import Array

_SURVEYED = 40


def readable(images: kc.data.LazyImages, skipped: Skipped) -> Iterator[tuple[int, Array]]:
    """The index and the pixels of each image that can be read."""
    progress = keras.utils.Progbar(len(images), unit_name="picture")
    for row, file in enumerate(images.files):
        image = None
        with skipped.if_refused(file), checking_input(OSError):
            (image,) = images.read([row])
        if image is not None:
            yield row, image
        progress.add(1)


def resized(image: Array, size: tuple[int, int]) -> Array:
    """With the models' own filter, so that they give the same answer for the raw picture."""
    planes = map(Image.fromarray, np.moveaxis(image, 2, 0))
    small = (plane.resize(size[::-1], Image.Resampling.BILINEAR) for plane in planes)
    return np.dstack(list(map(np.asarray, small)))


def typical_shape(images: kc.data.LazyImages) -> Array:
    """The median height, width and number of channels in a sample."""

    def sizes() -> Iterator[tuple[int, ...]]:
        for row in np.random.default_rng(0).permutation(len(images)):
            with contextlib.suppress(OSError, ValueError):  # The pass over all files will name it.
                yield from (image.shape for image in images.read([row]))

    return np.quantile(
        list(itertools.islice(sizes(), _SURVEYED)) or [(1, 1, 1)], 0.5, 0, method="higher"
    )


def in_units(images: Array, value_range: tuple[float, float] | None) -> Array:
    """Images in [0, 1], for a model that takes the stored values."""
    black, white = value_range or (0, 1)
    return black + (white - black) * images


def with_channels(image: Array, count: int) -> Array:
    """Grey and colour convert to each other, and no other channels do."""
    if image.shape[2] == count:
        return image
    if {image.shape[2], count} != {1, 3}:
        raise InputError(f"it has {image.shape[2]} channel(s), where {count} are expected.")
    return _colour.with_channels(image, grey=count == 1)


def stored(
    sources: Iterable[kc.data.LazyImages],
    shape: tuple[int, int, int],
    folder: Path,
    skipped: Skipped,
) -> tuple[Array, Array]:
    """All images in a memory-mapped array, grey if all are, and the first source's labels."""
    size, channels = shape[:2], 3 if shape[2] == 1 else shape[2]
    labels, count, is_grey = [], 0, True
    folder.mkdir(parents=True, exist_ok=True)
    # The system's temporary folder may lie in memory.
    with tempfile.TemporaryFile(dir=folder) as scratch:
        for number, source in enumerate(sources):
            print(f"Reading {len(source)} pictures")
            for row, image in readable(source, skipped):
                with skipped.if_refused(source.files[row]):
                    scratch.write(with_channels(resized(image, size), channels).tobytes())
                    count, is_grey = count + 1, is_grey and image.shape[2] == 1
                    labels += [] if number else [source.labels[row]]
        if not labels:
            raise InputError("None of the pictures can be read.")
        scratch.flush()
        images = np.memmap(scratch, "float32", "r", shape=(count, *size, channels))
    return images[..., :1] if is_grey else images, np.array(labels)
