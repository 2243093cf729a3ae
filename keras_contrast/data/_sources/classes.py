"""Class ids that mean the same in every split."""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence

from keras_contrast import _checks
from keras_contrast.data._arguments import some, warn
from keras_contrast.data._sources.listing import split_role


def checked_names(class_names: Sequence[str] | None) -> list[str] | None:
    if class_names is None:
        return None
    listed = isinstance(class_names, Collection) and not isinstance(class_names, str | set)
    names = [str(name) for name in class_names] if listed else []
    if not names or len(set(names)) < len(names):
        raise _checks.invalid("class_names", class_names, "a list of distinct names")
    return names


def number_classes(
    found: Mapping[str, Collection[str]], order: Sequence[str], source: str
) -> tuple[list[str], dict[str, int]]:
    """The class names, and the id of each spelling.

    Args:
        found: The classes of each split.
        order: All of those, in the order of their ids.
        source: For messages.
    """
    trained = {name for split in found if split_role(split) == "train" for name in found[split]}
    unseen = sorted({name for names in found.values() for name in names} - trained)
    respelled = _respellings(unseen, trained)
    if respelled:
        pairs = [f"{name} as {known}" for name, known in respelled.items()]
        warn(f"Reading held-out classes of {source!r} by their training names: {some(pairs)}.")
    if trained and (added := [name for name in unseen if name not in respelled]):
        warn(
            f"The classes {some(added)} of {source!r} have no training images, but get ids and may "
            "shift those of the others. Pass `class_names` to fix the ids."
        )
    names = [name for name in order if name not in respelled]
    if all(name.isdecimal() for name in names) and names != sorted(names, key=int):
        warn(
            f"The classes of {source!r} are numbered in alphabetical order, {some(names)}, so an "
            "id is not the number in its name. Pass `class_names` to choose the order."
        )
    ids = {name: i for i, name in enumerate(names)}
    return names, ids | {name: ids[known] for name, known in respelled.items()}


def given_ids(names: Collection[str], class_names: list[str]) -> dict[str, int]:
    """The id of each of `names` in the user's own list."""
    ids = {name: i for i, name in enumerate(class_names)}
    ids |= {name: ids[known] for name, known in _respellings(set(names) - set(ids), ids).items()}
    if missing := sorted(set(names) - set(ids)):
        raise ValueError(
            f"`class_names` must name every class that is loaded, but lacks {some(missing)}. "
            f"Received: class_names={some(class_names)}"
        )
    return ids


def _respellings(names: Collection[str], known: Collection[str]) -> dict[str, str]:
    """Each name that differs from just one known name, and only in how it is typed."""
    spellings: dict[str, list[str]] = {}
    for name in known:
        spellings.setdefault(_plain(name), []).append(name)
    matches = {name: spellings.get(_plain(name), []) for name in names}
    return {name: match[0] for name, match in matches.items() if len(match) == 1}


def _plain(name: str) -> str:
    name = unicodedata.normalize("NFC", name).casefold().strip()
    return str(int(name)) if name.isdecimal() else re.sub(r"(?<=\w)[ _-]+(?=\w)", " ", name)
