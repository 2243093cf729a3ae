"""CIFAR-10 and Caltech-101, split as the examples split them."""

import sys
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np

from keras_contrast.scripts._recognition import score

sys.path.append(str(Path(__file__).parents[2] / "examples"))
import caltech101 as caltech101_example
import cifar10 as cifar10_example

Labelled = tuple[np.ndarray, np.ndarray]


class Split(NamedTuple):
    train: Labelled
    test: Labelled
    classes: int
    validation: Labelled | None = None


def cifar10(source: str) -> Split:
    return Split(*cifar10_example.load(source))


def caltech101(source: str, per_class: int, seed: int, extend_edges: bool = False) -> Split:
    return Split(*caltech101_example.load(source, per_class, seed, extend_edges))


def scores(model: keras.Model, split: Split) -> dict[str, float]:
    held_out = {"validation": split.validation, "test": split.test}
    return {name: score(model, data) for name, data in held_out.items() if data}
