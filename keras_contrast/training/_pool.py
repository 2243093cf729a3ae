"""The images that pre-training draws from, whatever they come as."""

import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import keras
import numpy as np

from keras_contrast import _batches, _checks
from keras_contrast._fingerprint import describe
from keras_contrast._types import Array, Shape
from keras_contrast.data._pixels import with_channels
from keras_contrast.data._sources import open_source
from keras_contrast.training._feeds import common_shape, in_batches, is_one_shot

UNLABELLED = -1
_MOST_IMAGES, _FEWEST_IMAGES = 4000, 100
# These bound the pixel values that are held, that a pass reads, and that a batch has.
_HELD_VALUES, _READ_VALUES, _BATCH_VALUES = 2**26, 2**29, 2**15
_LONGEST_STREAM = 200_000

Reader = Callable[[Array], Iterable[Array]]


def _checked_labels(y: Any, count: int) -> Array:
    if y is None:
        return np.full(count, UNLABELLED)
    y = _batches.to_numpy(y)
    if len(y) != count:
        raise _checks.invalid("len(y)", len(y), f"that of `x`, {count}")
    if y.ndim == 2 and y.shape[1] > 1:
        return np.where(y.any(1), y.argmax(1), UNLABELLED)
    if y.size != count or y.dtype.kind not in "biuf" or ((y < UNLABELLED) | (y % 1 != 0)).any():
        raise _checks.invalid("y", y[:5], "class numbers from 0, or −1 for an unlabelled image")
    return y.ravel().astype(int)


def _stream_sample(stream: Any, random: np.random.Generator) -> tuple[list[Array], Array]:
    """A bounded, even sample of a stream; the start of one that may never end."""
    pairs = (
        pair
        for x, y, _ in _batches.iterate(stream)
        for pair in zip(x, _checked_labels(y, len(x)), strict=True)
    )
    if (first := next(pairs, None)) is None:
        return [], np.zeros(0, int)
    room = min(4 * _MOST_IMAGES, max(2, _HELD_VALUES // first[0].size))
    kept = [first, *itertools.islice(pairs, room - 1)]
    rest = itertools.islice(pairs, 0 if is_one_shot(stream) else _LONGEST_STREAM)
    for seen, (image, label) in enumerate(rest, room + 1):
        if (place := random.integers(seen)) < room:
            # A view would keep its whole batch in memory.
            kept[place] = image.copy(), label
    return [image for image, _ in kept], np.array([label for _, label in kept])


def _is_files(x: Any) -> bool:
    return isinstance(x[0] if isinstance(x, list | tuple) and x else x, str | os.PathLike)


def _is_pair(x: Any) -> bool:
    return isinstance(x, tuple) and len(x) == 2 and np.ndim(x[1]) < 3 and len(x[0]) == len(x[1])


def _in_layout(image: Array, shape: Shape) -> Array:
    """A loaded image, with the channels and the layout of a model's input."""
    first = keras.config.image_data_format() == "channels_first"
    channels = shape[0 if first else -1] if shape else None
    if channels in (1, 3):
        image = with_channels(image, grey=channels == 1)
    return np.moveaxis(image, 2, 0) if first else image


class ImagePool:
    """Images that can be read in any order, with a label of −1 where they have none."""

    def __init__(self, read: Reader, labels: Array, seed: int | None) -> None:
        self._read, self.labels, self._seed = read, labels, seed
        if not len(labels):
            raise ValueError("`x` must hold at least one image. Received: none")
        self._order = np.random.default_rng(seed).permutation(len(labels))
        first = list(read(np.sort(self._order[:8])))
        self.is_integer = first[0].dtype.kind in "iu"
        self.shape = common_shape({image.shape for image in first})
        values = max(1, sum(image.size for image in first) // len(first))
        self._most = min(_MOST_IMAGES, max(_FEWEST_IMAGES, _READ_VALUES // values))
        self._batch_size = min(64, math.ceil(_BATCH_VALUES / values))

    @classmethod
    def of(cls, x: Any, y: Any, seed: int | None, shape: Shape = ()) -> "ImagePool":
        """`shape` is that of the model's input, if known."""
        if _is_files(x):
            listing = open_source(x)

            def read(rows: Array) -> Iterable[Array]:
                return (_in_layout(image, shape) for image in listing.read(rows))

            return cls(read, _checked_labels(y, len(listing.labels)), seed)
        if not (_batches.is_array(x) or isinstance(x, list)):
            if y is not None or not isinstance(x, Iterable) or _is_pair(x):
                raise ValueError(
                    "`x` must be an array, a list of images, a folder, or a data set with y=None. "
                    f"Received: a {type(x).__name__}"
                )
            x, y = _stream_sample(x, np.random.default_rng(seed))
        return cls(
            lambda rows: (_batches.to_numpy(x[int(row)]) for row in rows),
            _checked_labels(y, len(x)),
            seed,
        )

    def joined(self, other: "ImagePool") -> "ImagePool":
        """These images, and those of `other` without their labels."""
        if other.is_integer != self.is_integer:
            raise ValueError(
                "`unlabelled` must be on the scale of `x`, but one holds integers and the other "
                "floats. Files load as floats in [0, 1]."
            )
        count = len(self.labels)

        def read(rows: Array) -> Iterable[Array]:
            yield from self.images(rows[rows < count])
            yield from other.images(rows[rows >= count] - count)

        labels = np.concatenate([self.labels, np.full(len(other.labels), UNLABELLED)])
        return ImagePool(read, labels, self._seed)

    def images(self, rows: Array) -> Iterable[Array]:
        """The images at some ascending indices."""
        return self._read(rows)

    def rows(self, labelled: bool = False, most: int = _MOST_IMAGES) -> Array:
        """The images that a pass reads: the same random ones every time."""
        order = self._order[self.labels[self._order] != UNLABELLED] if labelled else self._order
        return np.sort(order[: min(most, self._most)])

    def batches(self, rows: Array) -> Iterator[tuple[Array, Array]]:
        return in_batches(self.images(rows), self.labels[rows], self._batch_size)

    def contents(self) -> Any:
        """What identifies the images that pre-training reads."""
        rows = np.union1d(self.rows(), self.rows(labelled=True))
        return describe([self.labels, [describe(image) for image in self.images(rows)]])
