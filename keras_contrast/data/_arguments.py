"""Argument types and checks that the data functions share."""

import os

import numpy as np

from keras_contrast import _checks

Source = str | os.PathLike[str]
Size = int | tuple[int, int]


def seeded(seed: int | None) -> np.random.Generator:
    return np.random.default_rng(None if seed is None else _checks.integer("seed", seed, 0))


def reason(error: Exception) -> str:
    """The start of a library's message, short enough to quote on one line."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:120].rstrip(".")
