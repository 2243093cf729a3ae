"""Argument types, checks and messages that the data functions share."""

import inspect
import os
import warnings
from collections.abc import Sequence

import numpy as np

from keras_contrast import _checks

File = str | os.PathLike[str]
Source = File | Sequence[File]
Size = int | tuple[int, int]
Range = tuple[float, float]


def seeded(seed: int | None) -> np.random.Generator:
    return np.random.default_rng(None if seed is None else _checks.integer("seed", seed, 0))


def reason(error: Exception) -> str:
    """The start of a library's message, short enough to quote on one line."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:160].rstrip(".")


def some(names: Sequence[str]) -> str:
    """A list short enough for a message."""
    return f"{list(names[:6])}" + f" and {len(names) - 6} more" * (len(names) > 6)


def warn(message: str) -> None:
    """Warns at the line that called into the package, however deep the cause lies."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("keras_contrast."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
