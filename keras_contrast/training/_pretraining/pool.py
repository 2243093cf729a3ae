"""The images that pre-training draws from, whatever they come as."""

import functools
import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import keras
import numpy as np

from keras_contrast import _batches, _checks
from keras_contrast._colour import with_channels
from keras_contrast._fingerprint import describe
from keras_contrast._labels import UNLABELLED, flat_labels
from keras_contrast._types import Array, Shape
from keras_contrast.data import LazyImages
from keras_contrast.training._feeds import common_shape, contents, in_batches, is_one_shot

_MOST_IMAGES, _FEWEST_IMAGES = 4000, 100
# These bound the pixel values that are held, that a pass reads, and that a batch has.
_HELD_VALUES, _READ_VALUES, _BATCH_VALUES = 2**26, 2**29, 2**15
_LONGEST_STREAM = 200_000
_SURVEYED_FILES = 16
# Integer pixels are at least 255 times as large as floats in [0, 1].
_LARGEST_SCALE_RATIO = 40

Reader = Callable[[Array], Iterable[Array]]


def _checked_labels(y: Any, count: int) -> Array:
    if y is None:
        return np.full(count, UNLABELLED)
    y = _batches.to_numpy(y)
    if len(y) != count:
        raise _checks.invalid("len(y)", len(y), f"that of `x`, {count}")
    ids = flat_labels(y, "y", soft=True) if count else np.zeros(0, int)
    if ids.dtype.kind != "i" or (ids < UNLABELLED).any():
        raise _checks.invalid("y", y[:5], "class numbers from 0, or −1 for an unlabelled image")
    return ids


def _stream_pairs(stream: Any, with_labels: bool) -> Iterator[tuple[Array, int]]:
    for batch in _batches.iterable(stream):
        x, y, _ = keras.utils.unpack_x_y_sample_weight(batch)
        if isinstance(x, Mapping | str | os.PathLike):
            raise ValueError(
                "A data set must yield batches of images, or of (images, labels). "
                f"Received: batches of type {type(x).__name__}"
            )
        labels = _checked_labels(y if with_labels else None, len(x))
        yield from zip(_batches.to_numpy(x), labels, strict=True)


def _stream_sample(
    pairs: Iterator[tuple[Array, int]], further: int, random: np.random.Generator
) -> tuple[list[Array], Array]:
    """An even sample of the pairs that fit in memory and the `further` ones that follow."""
    if (first := next(pairs, None)) is None:
        return [], np.zeros(0, int)
    room = min(4 * _MOST_IMAGES, max(2, _HELD_VALUES // first[0].size))
    kept: dict[int, tuple[Array, int]] = {}
    for seen, (image, label) in enumerate(
        itertools.islice(itertools.chain([first], pairs), room + further)
    ):
        if (place := seen if seen < room else int(random.integers(seen + 1))) < room:
            # A view would keep its whole batch in memory, which the stream may also reuse.
            kept[place] = image.copy(), label
    return [image for image, _ in kept.values()], np.array([label for _, label in kept.values()])


def is_files(x: Any) -> bool:
    return isinstance(x[0] if isinstance(x, list | tuple) and x else x, str | os.PathLike)


def _is_pair(x: Any) -> bool:
    return isinstance(x, tuple) and len(x) == 2 and np.ndim(x[1]) < 3 and len(x[0]) == len(x[1])


def _file_reader(listing: LazyImages, shape: Shape) -> Reader:
    """Loads images with the channels and the layout of a model's input."""
    first = keras.config.image_data_format() == "channels_first"
    if shape:
        channels = shape[0 if first else -1]
    else:
        rows = np.unique(np.linspace(0, len(listing) - 1, _SURVEYED_FILES).astype(int))
        channels = max(image.shape[2] for image in listing.read(rows))

    def read(rows: Array) -> Iterator[Array]:
        for image in listing.read(rows):
            fitted = with_channels(image, grey=channels == 1) if channels in (1, 3) else image
            yield np.moveaxis(fitted, 2, 0) if first else fitted

    return read


class ImagePool:
    """Images that can be read in any order, with a label of −1 where they have none.

    Attributes:
        shape: That of an image, with `None` where they are known to differ.
        peak: The largest magnitude in a few of the images.
        contents: Gives what identifies the images when a run is resumed.
    """

    def __init__(self, read: Reader, labels: Array, seed: int | None) -> None:
        self._read, self.labels, self._seed = read, labels, seed
        if not len(labels):
            raise ValueError("`x` must hold at least one image. Received: none")
        self._order = np.random.default_rng(seed).permutation(len(labels))
        first = list(read(np.sort(self._order[:8])))
        self.peak = max(float(np.abs(image).max(initial=0)) for image in first)
        self.shape = common_shape({image.shape for image in first})
        self.contents: Callable[[], Any] = self._sampled_contents
        values = max(1, sum(image.size for image in first) // len(first))
        self._most = min(_MOST_IMAGES, max(_FEWEST_IMAGES, _READ_VALUES // values))
        self._batch_size = min(64, math.ceil(_BATCH_VALUES / values))

    @classmethod
    def of(
        cls, x: Any, y: Any, seed: int | None, shape: Shape = (), with_labels: bool = False
    ) -> "ImagePool":
        """`shape` is that of the model's input, if known. `with_labels` keeps a stream's."""
        if is_files(x):
            listing = LazyImages(x)
            return cls(_file_reader(listing, shape), _checked_labels(y, len(listing)), seed)
        if _batches.is_array(x) or isinstance(x, list):
            return cls._in_memory(x, _checked_labels(y, len(x)), seed)
        if y is not None or not _batches.is_stream(x) or _is_pair(x):
            raise ValueError(
                "`x` must be an array, a list of images, a folder, or a data set with y=None. "
                f"Received: a {type(x).__name__}"
            )
        pairs, further = _stream_pairs(x, with_labels), 0 if is_one_shot(x) else _LONGEST_STREAM
        pool = cls._in_memory(*_stream_sample(pairs, further, np.random.default_rng(seed)), seed)
        if not isinstance(x, Iterator):
            # A stream that shuffles gives another sample each time.
            pool.contents = functools.partial(describe if next(pairs, None) else contents, x)
        return pool

    @classmethod
    def _in_memory(cls, x: Any, labels: Array, seed: int | None) -> "ImagePool":
        pool = cls(lambda rows: (_batches.to_numpy(x[int(row)]) for row in rows), labels, seed)
        if isinstance(x, list):
            pool.shape = common_shape({tuple(np.shape(image)) for image in x})
        return pool

    def joined(self, other: "ImagePool") -> "ImagePool":
        """These images, and those of `other` without their labels."""
        if max(self.peak, other.peak) > _LARGEST_SCALE_RATIO * min(self.peak, other.peak) > 0:
            raise ValueError(
                f"`unlabelled` must be on the scale of `x`, whose values reach {self.peak:.3g}. "
                f"Files load as floats in [0, 1]. Received: values that reach {other.peak:.3g}"
            )
        count = len(self.labels)

        def read(rows: Array) -> Iterable[Array]:
            yield from self.images(rows[rows < count])
            yield from other.images(rows[rows >= count] - count)

        labels = np.concatenate([self.labels, np.full(len(other.labels), UNLABELLED)])
        pool = ImagePool(read, labels, self._seed)
        pool.contents = lambda: [self.contents(), other.contents()]
        return pool

    def images(self, rows: Array) -> Iterable[Array]:
        """The images at some ascending indices."""
        return self._read(rows)

    def rows(self, labelled: bool = False, most: int = _MOST_IMAGES) -> Array:
        """The images that a pass reads: the same random ones every time."""
        order = self._order[self.labels[self._order] != UNLABELLED] if labelled else self._order
        return np.sort(order[: min(most, self._most)])

    def batches(self, rows: Array) -> Iterator[tuple[Array, Array]]:
        return in_batches(self.images(rows), self.labels[rows], self._batch_size)

    def _sampled_contents(self) -> Any:
        rows = np.union1d(self.rows(), self.rows(labelled=True))
        return describe([self.labels, [describe(image) for image in self.images(rows)]])
