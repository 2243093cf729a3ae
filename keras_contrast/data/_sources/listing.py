"""What every kind of source reports before any image is decoded."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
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
SPLIT_WORDS = {*SPLIT_NAMES, "dev", "eval", "evaluation", "holdout"}
_DECORATED = re.compile(r"([a-z]+?)[ _-]?(?:set|data|dataset|images|imgs|split|\d+)?")


class MissingSplitError(ValueError):
    """The source lacks the requested split. Catch it to hold out training data instead."""


class Listing(NamedTuple):
    """A label for each image (zeros if unlabelled), and a function that decodes by index."""

    labels: Array
    class_names: list[str]
    read: Callable[[Array], Iterable[Array]]
    files: Sequence[Path] = ()


def choose_splits(split: str, available: Collection[str], source: object) -> list[str]:
    """The source's own names for `split`, training data first."""
    names = sorted(available, key=lambda name: (split_role(name) != "train", name))
    chosen = [name for name in names if standard_name(split) in ("all", standard_name(name))]
    chosen = chosen or [name for name in names if split_role(name) == standard_name(split)]
    if not chosen:
        raise MissingSplitError(
            f"`split` must be one of {[*names, 'all']} for {str(source)!r}. "
            f"Received: split={split!r}"
        )
    return chosen


def standard_name(split: str) -> str:
    return SPLIT_NAMES.get(str(split).lower(), split)


def split_role(name: str) -> str | None:
    """The split that a name such as `Val`, `training_set` or `test2017` stands for, if any."""
    match = _DECORATED.fullmatch(name.lower())
    return standard_name(match[1]) if match and match[1] in SPLIT_WORDS else None
