"""Labelled data in memory, on disk or in a stream, read in bounded memory."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_contrast import _batches, _checks
from keras_contrast._fingerprint import describe, describe_stream
from keras_contrast._labels import UNLABELLED, check_labels
from keras_contrast._types import Array, Shape


class ArrayFeed(keras.utils.PyDataset):
    """Batches in an order that depends only on the seed and the epoch."""

    def __init__(
        self,
        x: Any,
        y: Array | None,
        batch_size: int,
        seed: int | None,
        weights: Array | None = None,
    ) -> None:
        super().__init__()
        self.x, self.y, self.weights, self.batch_size, self.seed = x, y, weights, batch_size, seed
        self.order = np.arange(len(x))

    def shuffle(self, epoch: int) -> None:
        seed = None if self.seed is None else (self.seed, epoch)
        self.order = np.random.default_rng(seed).permutation(len(self.x))

    def __len__(self) -> int:
        return math.ceil(len(self.x) / self.batch_size)

    def __getitem__(self, index: int) -> tuple[Array, ...]:
        rows = self.order[index * self.batch_size : (index + 1) * self.batch_size]
        return tuple(part[rows] for part in (self.x, self.y, self.weights) if part is not None)


class _RowsOnDisk:
    def __init__(self, path: Path, shape: tuple[int, ...]) -> None:
        self.path, self.shape = path, shape

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Array) -> Array:
        # A mapping that lasts only for the batch keeps the process's memory small.
        return np.array(np.memmap(self.path, "float32", "r", shape=self.shape)[rows])


def in_batches(pairs: Iterable[tuple[Any, Any]], batch_size: int) -> Iterator[tuple[Array, Array]]:
    """Stack neighbouring images of one size, and their labels."""
    pairs = ((_batches.to_numpy(image), label) for image, label in pairs)
    for _, alike in itertools.groupby(pairs, lambda pair: pair[0].shape):
        while batch := list(itertools.islice(alike, batch_size)):
            x, y = map(np.stack, zip(*batch, strict=True))
            yield x, y


def common_shape(shapes: set[Shape]) -> Shape:
    """The shape of some images, with `None` where they differ."""
    if not shapes:
        raise ValueError("`x` must hold at least one image. Received: none")
    if len(set(map(len, shapes))) > 1:
        raise _checks.invalid("shapes of x", sorted(shapes)[:5], "of one length, as (h, w, c)")
    return tuple(s[0] if len(set(s)) == 1 else None for s in zip(*shapes, strict=True))


def _checked_stream(x: Any, y: Any = None) -> Any:
    if _batches.is_one_shot(x) or isinstance(x, list | str | Path) or y is not None:
        raise ValueError(
            "`x` must be an array with `y`, or a finite data set of (images, labels) "
            f"batches that can be read again. Received: a {type(x).__name__}"
        )
    return x


def image_shape(x: Any) -> Shape:
    """The common shape of the images in an array or in a stream."""
    if _batches.is_array(x):
        return tuple(x.shape[1:])
    return common_shape({batch[0].shape[1:] for batch in _batches.iterate(_checked_stream(x))})


class ImageList:
    """A list of images of any sizes, as a stream of labelled batches."""

    def __init__(self, images: Sequence[Any], y: Any, batch_size: int) -> None:
        self.images, self.labels, self.batch_size = images, _batches.to_numpy(y), batch_size
        if len(self.labels) != len(images):
            raise _checks.invalid("len(y)", len(self.labels), f"that of `x`, {len(images)}")

    def __iter__(self) -> Iterator[tuple[Array, Array]]:
        return in_batches(zip(self.images, self.labels, strict=True), self.batch_size)


def _class_ids(y: Array | None, num_classes: int) -> Array:
    if y is None:
        raise ValueError("Labels are missing: pass `y`, or a stream of (images, labels) batches.")
    ids = check_labels(y, num_classes)
    if (ids == UNLABELLED).any():
        raise ValueError("Each one-hot row of `y` must name a class. Received: a row of zeros")
    return ids.astype("int32")


class LabelledData:
    """Arrays or a stream of batches behind one interface. One pass checks and measures them."""

    def __init__(
        self,
        x: Any,
        y: Any,
        num_classes: int,
        batch_size: int,
        seed: int | None,
        weights: Any = None,
    ) -> None:
        self.num_classes, self.batch_size, self.seed = num_classes, batch_size, seed
        if _batches.is_array(x):
            x = x if isinstance(x, _RowsOnDisk) else _batches.to_numpy(x)
            y = _class_ids(None if y is None else _batches.to_numpy(y), num_classes)
            weights = None if weights is None else _batches.to_numpy(weights).ravel()
            for name, part in (("len(y)", y), ("len(sample_weight)", weights)):
                if part is not None and len(part) != len(x):
                    raise _checks.invalid(name, len(part), f"that of `x`, {len(x)}")
            self.feed = ArrayFeed(x, y, batch_size, seed, weights)
        else:
            self.feed = _checked_stream(x, y)
        self.steps, self.class_counts = 0, np.zeros(num_classes, int)
        shapes = set()
        for images, labels, _ in self:
            shapes.add(images.shape[1:])
            self.steps += 1
            self.class_counts += np.bincount(labels, minlength=num_classes)
        self.shape = common_shape(shapes)

    def __len__(self) -> int:
        return int(self.class_counts.sum())

    def __iter__(self) -> Iterator[tuple[Array, Array, Array | None]]:
        for images, labels, weights in _batches.iterate(self.feed):
            yield images, _class_ids(labels, self.num_classes), weights

    def contents(self) -> Any:
        feed = self.feed
        if isinstance(feed, ArrayFeed):
            return describe([feed.x, feed.y, feed.weights])
        return describe_stream(feed)

    def cached(
        self, function: Callable[[Array], Array], path: Path, verbose: int
    ) -> "LabelledData":
        """`function` of every image, computed once and kept in a file."""
        labels, weights, progress = [], [], keras.utils.Progbar(self.steps, verbose=verbose)
        with path.open("wb") as file:
            for images, batch_labels, batch_weights in self:
                features = function(images)
                features.astype("float32").tofile(file)
                labels.append(batch_labels)
                weights += [] if batch_weights is None else [batch_weights]
                progress.add(1)
        y, weight = np.concatenate(labels), np.concatenate(weights) if weights else None
        rows = _RowsOnDisk(path, (len(y), *features.shape[1:]))
        return LabelledData(rows, y, self.num_classes, self.batch_size, self.seed, weight)
