"""Saying where two descriptions differ."""

import os
import warnings
from collections.abc import Iterator
from typing import Any

from keras_contrast._types import Config

_MOST_DIFFERENCES = 5
# Lists the arguments that have their defaults, which a record of an earlier release may lack.
AT_DEFAULT = "at_default"
# Stands for what cannot be described.
UNKNOWN = "<unknown>"


def refuse_changed(
    saved: Config, current: Config, argument: str, directory: str | os.PathLike[str]
) -> None:
    """Raise if two descriptions differ. `argument` is the one that named `directory`."""
    found = list(_differences(saved, current, ""))
    changes = [
        f"{path} (was {change})" if len(change := f"{old!r}, now {new!r}") < 60 else path
        for path, old, new in found
        if old != UNKNOWN
    ]
    if (more := len(changes) - _MOST_DIFFERENCES) > 0:
        changes[_MOST_DIFFERENCES:] = [f"{more} more"]
    if changes:
        raise ValueError(
            f"`{argument}` holds a run that differs in {', '.join(changes)}. Choose another "
            f"directory, or start this one afresh. Received: {argument}={os.fspath(directory)!r}"
        )
    if found:
        warnings.warn(
            f"Resuming the run in {os.fspath(directory)!r}, although it cannot be checked for "
            f"changes in {', '.join(path for path, _, _ in found)}. If you made any, choose "
            f"another `{argument}`.",
            stacklevel=4,
        )


def _differences(old: Any, new: Any, path: str) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(old, dict) and isinstance(new, dict):
        if old.get("class") != new.get("class"):
            yield path, old.get("class"), new.get("class")
            return
        unused = {*new.get(AT_DEFAULT, ())} - {*old} | {*old.get(AT_DEFAULT, ())} - {*new}
        for key in (key for key in {**old, **new} if key not in {*unused, AT_DEFAULT}):
            yield from _differences(old.get(key), new.get(key), f"{path}.{key}" if path else key)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from _differences(*pair, f"{path}[{index}]")
    elif old != new or old == UNKNOWN:
        yield path, old, new
