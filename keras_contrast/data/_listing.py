"""What every kind of source reports before any image is decoded."""

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from keras_contrast._types import Array

SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
    "testing": "test",
}


class MissingSplitError(ValueError):
    """The source lacks the requested split. Catch it to hold out training data instead."""


class Listing(NamedTuple):
    """A label for each image (zeros if unlabelled), and a function that decodes by index."""

    labels: Array
    class_names: list[str]
    read: Callable[[Array], Iterable[Array]]


def choose_splits(split: str, available: Collection[str], source: object) -> list[str]:
    """The source's own names for `split`, training data first."""
    names = sorted(available, key=lambda name: (standard_name(name) != "train", name))
    chosen = [name for name in names if standard_name(split) in ("all", standard_name(name))]
    if not chosen:
        raise MissingSplitError(
            f"`split` must be one of {[*names, 'all']} for {str(source)!r}. "
            f"Received: split={split!r}"
        )
    return chosen


def standard_name(split: str) -> str:
    return SPLIT_NAMES.get(str(split).lower(), split)
