"""Saying where two descriptions differ."""

import os
from collections.abc import Iterator
from typing import Any

from keras_contrast._types import Config

_MOST_DIFFERENCES = 5
# Lists the arguments that have their defaults, which a record of an earlier release may lack.
AT_DEFAULT = "at_default"


def refuse_changed(
    saved: Config, current: Config, argument: str, directory: str | os.PathLike[str]
) -> None:
    """Raise if two descriptions differ. `argument` is the one that named `directory`."""
    differences = list(_differences(saved, current, ""))
    if not differences:
        return
    if (more := len(differences) - _MOST_DIFFERENCES) > 0:
        differences[_MOST_DIFFERENCES:] = [f"{more} more"]
    raise ValueError(
        f"`{argument}` holds a run that differs in {', '.join(differences)}. Choose another "
        f"directory, or start this one afresh. Received: {argument}={os.fspath(directory)!r}"
    )


def _differences(old: Any, new: Any, path: str) -> Iterator[str]:
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        if old.get("class") != new.get("class"):
            yield from _differences(old.get("class"), new.get("class"), path)
            return
        unused = {*new.get(AT_DEFAULT, ())} - {*old} | {*old.get(AT_DEFAULT, ())} - {*new}
        for key in (key for key in {**old, **new} if key not in {*unused, AT_DEFAULT}):
            yield from _differences(old.get(key), new.get(key), f"{path}.{key}" if path else key)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from _differences(*pair, f"{path}[{index}]")
    else:
        change = f"{old!r}, now {new!r}"
        yield f"{path} (was {change})" if len(change) < 60 else path
