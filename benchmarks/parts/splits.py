"""CIFAR-10 and Caltech-101: how they are split, and how a model is scored on them."""

import math
from typing import NamedTuple

import keras
import numpy as np

import keras_contrast as kc

Labelled = tuple[np.ndarray, np.ndarray]
MOST_VALIDATION_PER_CLASS = 10


class Split(NamedTuple):
    train: Labelled
    test: Labelled
    classes: int
    validation: Labelled | None = None


def cifar10(source: str) -> Split:
    train, test = (
        kc.data.load_labelled(source, split=split, size=32, grey=False)
        for split in ("train", "test")
    )
    return Split(train[:2], test[:2], len(train.class_names))


def fill_margins(square: np.ndarray) -> np.ndarray:
    """Fill the margins that `letterbox` leaves with the nearest pixels of the picture."""
    rows, columns = (np.flatnonzero((square >= 0).any(axes)) for axes in ((1, 2), (0, 2)))
    places = np.arange(len(square))
    return square[np.ix_(places.clip(rows[0], rows[-1]), places.clip(columns[0], columns[-1]))]


def caltech101(source: str, per_class: int, seed: int, extend_edges: bool = False) -> Split:
    """Up to a third of each class's spare images are for validation, the same for every seed."""
    images, y, names = kc.data.load_labelled(source, split="all", grey=True)
    x = kc.data.letterbox(images)
    if extend_edges:
        x = np.stack([fill_margins(square) for square in x])
    random, reserved = np.random.default_rng(0), np.zeros(len(y), bool)
    for label in range(len(names)):
        members = random.permutation(np.flatnonzero(y == label))
        count = np.clip((len(members) - per_class) // 3, 0, MOST_VALIDATION_PER_CLASS)
        reserved[members[:count]] = True
    rest = np.flatnonzero(~reserved)
    train, test = (rest[part] for part in kc.data.split_per_class(y[rest], per_class, seed=seed))
    validation = (x[reserved], y[reserved]) if reserved.any() else None
    return Split((x[train], y[train]), (x[test], y[test]), len(names), validation)


def score(model: keras.Model, held_out: Labelled) -> float:
    """The mean of the per-class accuracies, in percent."""
    x, y = held_out
    size = math.ceil(2**18 / x[0].size)
    logits = [model.predict_on_batch(x[i : i + size]) for i in range(0, len(x), size)]
    return 100 * kc.data.mean_per_class_accuracy(y, np.concatenate(logits))


def scores(model: keras.Model, split: Split) -> dict[str, float]:
    held_out = {"validation": split.validation, "test": split.test}
    return {name: score(model, data) for name, data in held_out.items() if data}
