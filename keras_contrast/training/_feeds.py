"""Labelled data in memory, on disk or in a stream, read in bounded memory."""

import hashlib
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_contrast import _batches, _checks
from keras_contrast._types import Array
from keras_contrast.models._labels import check_labels

_MOST_SAMPLE_BYTES = 2**28


class ArrayFeed(keras.utils.PyDataset):
    """Batches in an order that depends only on the seed and the epoch."""

    def __init__(self, x: Any, y: Array | None, batch_size: int, seed: int | None) -> None:
        super().__init__()
        self.x, self.y, self.batch_size, self.seed = x, y, batch_size, seed
        self.order = np.arange(len(x))

    def shuffle(self, epoch: int) -> None:
        seed = None if self.seed is None else (self.seed, epoch)
        self.order = np.random.default_rng(seed).permutation(len(self.x))

    def __len__(self) -> int:
        return math.ceil(len(self.x) / self.batch_size)

    def __getitem__(self, index: int) -> tuple[Array, ...]:
        rows = self.order[index * self.batch_size : (index + 1) * self.batch_size]
        return (self.x[rows],) if self.y is None else (self.x[rows], self.y[rows])


class _RowsOnDisk:
    def __init__(self, path: Path, shape: tuple[int, ...]) -> None:
        self.path, self.shape = path, shape

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Array) -> Array:
        # A mapping that lasts only for the batch keeps the process's memory small.
        return np.array(np.memmap(self.path, "float32", "r", shape=self.shape)[rows])


def _class_ids(y: Array | None, num_classes: int) -> Array:
    if y is None:
        raise ValueError("Labels are missing: pass `y`, or a stream of (images, labels) batches.")
    check_labels(y, num_classes)
    return (y.argmax(1) if y.shape[1:] == (num_classes,) else y.ravel()).astype("int32")


class LabelledData:
    """Arrays or a stream of batches behind one interface. One pass checks and measures them."""

    def __init__(self, x: Any, y: Any, num_classes: int, batch_size: int, seed: int | None) -> None:
        self.num_classes, self.batch_size, self.seed = num_classes, batch_size, seed
        if _batches.is_array(x):
            x = x if isinstance(x, _RowsOnDisk) else _batches.to_numpy(x)
            y = _class_ids(None if y is None else _batches.to_numpy(y), num_classes)
            if len(y) != len(x):
                raise _checks.invalid("len(y)", len(y), f"that of `x`, {len(x)}")
            self.feed = ArrayFeed(x, y, batch_size, seed)
        else:
            endless = hasattr(x, "cardinality") and x.cardinality() == -1
            if endless or isinstance(x, Iterator | list) or y is not None:
                raise ValueError(
                    "`x` must be an array with `y`, or a finite data set of (images, labels) "
                    f"batches that can be read again. Received: a {type(x).__name__}"
                )
            self.feed = x
        self.steps, self.class_counts = 0, np.zeros(num_classes, int)
        for images, labels in self:
            self.steps, self.shape = self.steps + 1, images.shape[1:]
            self.class_counts += np.bincount(labels, minlength=num_classes)
        if not self.steps:
            raise ValueError("`x` must hold at least one image. Received: none")

    def __iter__(self) -> Iterator[tuple[Array, Array]]:
        for images, labels, _ in _batches.iterate(self.feed):
            yield images, _class_ids(labels, self.num_classes)

    def fingerprint(self) -> str:
        """Identifies arrays by content, and streams, whose order may vary, by their labels."""
        digest = hashlib.sha256(repr((self.shape, self.class_counts.tolist())).encode())
        if isinstance(self.feed, ArrayFeed):
            for part in (self.feed.x[:: max(1, len(self.feed.x) // 256)], self.feed.y):
                digest.update(np.ascontiguousarray(part).data)
        return digest.hexdigest()

    def sample(self, count: int, random: np.random.Generator) -> tuple[Array, Array]:
        """Up to `count` images from all over the data."""
        total = int(self.class_counts.sum())
        count = min(count, total, max(1, _MOST_SAMPLE_BYTES // (4 * math.prod(self.shape))))
        chosen = np.zeros(total, bool)
        chosen[random.choice(total, count, replace=False)] = True
        if isinstance(self.feed, ArrayFeed) and self.feed.y is not None:
            return self.feed.x[chosen], self.feed.y[chosen]
        parts = []
        for images, labels in self:
            wanted, chosen = np.flatnonzero(chosen[: len(images)]), chosen[len(images) :]
            parts.append((images[wanted], labels[wanted]))
        return np.concatenate([p[0] for p in parts]), np.concatenate([p[1] for p in parts])

    def cached(
        self, function: Callable[[Array], Array], path: Path, verbose: int
    ) -> "LabelledData":
        """`function` of every image, computed once and kept in a file."""
        labels, progress = [], keras.utils.Progbar(self.steps, verbose=verbose)
        with path.open("wb") as file:
            for images, batch_labels in self:
                features = function(images)
                features.astype("float32").tofile(file)
                labels.append(batch_labels)
                progress.add(1)
        y = np.concatenate(labels)
        rows = _RowsOnDisk(path, (len(y), *features.shape[1:]))
        return LabelledData(rows, y, self.num_classes, self.batch_size, self.seed)
