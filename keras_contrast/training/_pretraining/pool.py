"""The images that pre-training draws from, whatever they come as."""

import functools
import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_contrast import _batches, _checks
from keras_contrast._colour import with_channels
from keras_contrast._fingerprint import describe, describe_stream
from keras_contrast._labels import UNLABELLED, flat_labels
from keras_contrast._types import Array, Shape
from keras_contrast.data import LazyImages
from keras_contrast.training._feeds import common_shape

_MEASURED_IMAGES, _FEWEST_IMAGES = 4000, 100
# These bound the pixel values that are held, that a measurement reads, and that a batch has.
_HELD_VALUES, _MEASURED_VALUES, _BATCH_VALUES = 2**26, 2**29, 2**15
_HELD_IMAGES = 50_000
_SURVEYED_FILES = 16
# Integer pixels are at least 255 times as large as floats in [0, 1].
_LARGEST_SCALE_RATIO = 40

Reader = Callable[[Array], Iterable[Array]]


class Pass(NamedTuple):
    """Some of a pool's images, each with its label, to be read once."""

    length: int
    pairs: Iterable[tuple[Array, int]]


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


def _most_to_read(stream: Any, image: Array) -> int | None:
    if _batches.stream_length(stream) is not None:
        return None
    if _batches.is_one_shot(stream):
        return min(_batches.MOST_SAMPLES, max(1, _batches.MOST_VALUES // image.size))
    return _batches.MOST_SAMPLES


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
        stream: Where the images come from, if that is a stream that can be read again.
    """

    def __init__(self, read: Reader, labels: Array, seed: int | None) -> None:
        self.read, self._seed = read, seed
        self.labels = self._held_labels = labels
        if not len(labels):
            raise ValueError("`x` must hold at least one image. Received: none")
        self.order = np.random.default_rng(seed).permutation(len(labels))
        first = list(read(np.sort(self.order[:8])))
        self.peak = max(float(np.abs(image).max(initial=0)) for image in first)
        self.shape = common_shape({image.shape for image in first})
        self.stream: Any = None
        values = max(1, sum(image.size for image in first) // len(first))
        self._most = min(_MEASURED_IMAGES, max(_FEWEST_IMAGES, _MEASURED_VALUES // values))
        self.batch_size = min(64, math.ceil(_BATCH_VALUES / values))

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
        return _StreamPool(x, with_labels, seed)

    @classmethod
    def _in_memory(cls, x: Any, labels: Array, seed: int | None) -> "ImagePool":
        pool = cls(lambda rows: (_batches.to_numpy(x[int(row)]) for row in rows), labels, seed)
        if isinstance(x, list):
            pool.shape = common_shape({tuple(np.shape(image)) for image in x})
        return pool

    def _pass(self, rows: Array) -> Pass:
        rows = np.sort(rows)
        return Pass(len(rows), zip(self.read(rows), self._held_labels[rows], strict=True))

    def sample(self, most: int = _MEASURED_IMAGES) -> Pass:
        """Enough images to measure means and covariances: the same random ones every time."""
        return self._pass(self.order[: min(most, self._most)])

    def spread(self, count: int, labelled: bool = False) -> Pass:
        """`count` images drawn from all, or all if there are no more."""
        wanted = (self._held_labels[self.order] != UNLABELLED) | (not labelled)
        return self._pass(self.order[wanted][:count])

    def contents(self) -> Any:
        """What identifies the images when a run is resumed."""
        if self.stream is not None:
            return describe_stream(self.stream)
        return describe([self.labels, list(map(describe, self.read(np.arange(len(self.labels)))))])


class _StreamPool(ImagePool):
    """Holds an even sample of a stream, and reads the stream again when that is too few."""

    def __init__(self, stream: Any, with_labels: bool, seed: int | None) -> None:
        self._pairs = functools.partial(_stream_pairs, stream, with_labels)
        # A generator is known by its sample, which must not change with every call.
        pairs, random = self._pairs(), np.random.default_rng(seed or 0)
        if (first := next(pairs, None)) is None:
            raise ValueError("`x` must hold at least one image. Received: none")
        room = min(_HELD_IMAGES, max(2, _HELD_VALUES // first[0].size))
        read = itertools.islice(itertools.chain([first], pairs), _most_to_read(stream, first[0]))
        held: dict[int, tuple[Array, int]] = {}
        labels, shapes = [], set()
        for seen, (image, label) in enumerate(read):
            labels.append(int(label))
            shapes.add(image.shape)
            if (place := seen if seen < room else int(random.integers(seen + 1))) < room:
                # A view would keep its whole batch in memory, which the stream may also reuse.
                held[place] = image.copy(), label
        held_labels = np.array([label for _, label in held.values()])
        super().__init__(lambda rows: (held[row][0] for row in rows), held_labels, seed)
        self.shape = common_shape(shapes)
        if not isinstance(stream, Iterator):
            self.labels, self.stream = np.array(labels), stream

    def spread(self, count: int, labelled: bool = False) -> Pass:
        if len(self.labels) == len(self._held_labels):
            return super().spread(count, labelled)
        total = int((self.labels != UNLABELLED).sum()) if labelled else len(self.labels)
        chosen = np.random.default_rng(self._seed).permutation(total) < count
        # A stream may come in a new order, so its labels are read with its images.
        pairs = itertools.islice(self._pairs(), len(self.labels))
        wanted = ((x.copy(), y) for x, y in pairs if y != UNLABELLED or not labelled)
        return Pass(min(count, total), itertools.compress(wanted, chosen))


class JoinedPool(ImagePool):
    """The images of two pools, for `spread` alone."""

    def __init__(self, pool: ImagePool, unlabelled: ImagePool) -> None:
        low, high = sorted([pool.peak, unlabelled.peak])
        if high > _LARGEST_SCALE_RATIO * low > 0:
            raise ValueError(
                f"`unlabelled` must be on the scale of `x`, whose values reach {pool.peak:.3g}. "
                f"Files load as floats in [0, 1]. Received: values that reach {unlabelled.peak:.3g}"
            )
        self._pools = pool, unlabelled
        self.labels = np.concatenate([pool.labels, unlabelled.labels])
        self.shape = common_shape({pool.shape, unlabelled.shape})
        self.batch_size = min(pool.batch_size, unlabelled.batch_size)

    def spread(self, count: int, labelled: bool = False) -> Pass:
        pool, unlabelled = self._pools
        share = round(count * len(pool.labels) / len(self.labels))
        first, second = pool.spread(share, labelled), unlabelled.spread(count - share, labelled)
        return Pass(first.length + second.length, itertools.chain(first.pairs, second.pairs))
