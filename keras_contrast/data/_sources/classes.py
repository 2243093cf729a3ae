"""Class ids that mean the same in every split."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from keras_contrast import _checks
from keras_contrast._labels import UNLABELLED
from keras_contrast._types import Array
from keras_contrast.data._arguments import some
from keras_contrast.data._sources.listing import split_role


def checked_names(class_names: Sequence[str] | None) -> list[str] | None:
    if class_names is None:
        return None
    listed = isinstance(class_names, Collection) and not isinstance(class_names, str | set)
    names = [str(name) for name in class_names] if listed else []
    if not names or len(set(names)) < len(names):
        raise _checks.invalid("class_names", class_names, "a list of distinct names")
    return names


def ordered_classes(found: Mapping[str, Collection[str]], source: str) -> list[str]:
    """The classes that were found in any split, in the order of their ids."""
    trained = {name for split in found if split_role(split) == "train" for name in found[split]}
    for split, names in found.items():
        added = sorted(set(names) - trained)
        # One class more and one less is how a renamed class looks.
        if trained and added and (trained - set(names) or str(UNLABELLED) in added):
            raise ValueError(
                f"The split {split!r} of {source!r} has the classes {some(added)}, which are not "
                f"among the training classes {some(sorted(trained))}. Rename them, or pass "
                "`class_names`."
            )
    classes = sorted({name for names in found.values() for name in names})
    are_numbers = all(name.removeprefix("-").isdecimal() for name in classes)
    return sorted(classes, key=int) if are_numbers else classes


def class_ids(names: Sequence[str], class_names: list[str]) -> Array:
    """The place of each of `names` in `class_names`."""
    ids = {name: i for i, name in enumerate(class_names)}
    if missing := sorted(set(names) - set(ids)):
        raise ValueError(
            f"`class_names` must name every class that is loaded, but lacks {some(missing)}. "
            f"Received: class_names={some(class_names)}"
        )
    return np.array([ids[name] for name in names], "int64")
