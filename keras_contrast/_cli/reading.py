"""Pictures at a model's size, one at a time or in a file on disk."""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
from PIL import Image

import keras_contrast as kc
from keras_contrast._cli.problems import InputError, Skipped, checking_input
from keras_contrast._types import Array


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


class Stored(NamedTuple):
    """Images in a memory-mapped array, with their labels and their files."""

    images: Array
    labels: Array
    files: list[Path]


def stored(
    sources: Iterable[kc.data.LazyImages], side: int, folder: Path, skipped: Skipped
) -> Stored:
    """Decodes each image once. They are grey if all are, and have the first source's labels."""
    labels, files, is_grey = [], [], True
    folder.mkdir(parents=True, exist_ok=True)
    # The system's temporary folder may lie in memory.
    with tempfile.TemporaryFile(dir=folder) as scratch:
        for number, source in enumerate(sources):
            print(f"Reading {len(source)} pictures")
            for row, image in readable(source, skipped):
                is_grey &= image.shape[2] == 1
                small = np.broadcast_to(resized(image, (side, side)), (side, side, 3))
                scratch.write(small.tobytes())
                labels.append(-1 if number else source.labels[row])
                files.append(source.files[row])
        if not files:
            raise InputError("None of the pictures can be read.")
        scratch.flush()
        images = np.memmap(scratch, "float32", "r", shape=(len(files), side, side, 3))
    return Stored(images[..., :1] if is_grey else images, np.array(labels), files)
