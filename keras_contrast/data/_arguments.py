"""Argument types and checks that the data functions share."""

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Source = str | os.PathLike[str]
Size = int | tuple[int, int]


def check_integer(name: str, value: object, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < minimum:
        raise ValueError(
            f"`{name}` must be an integer of at least {minimum}. Received: {name}={value!r}"
        )
    return int(value)


def check_size(size: Size) -> tuple[int, int]:
    sides = size if isinstance(size, tuple | list) else (size, size)
    if len(sides) != 2 or not all(isinstance(s, int | np.integer) and s > 0 for s in sides):
        raise ValueError(
            f"`size` must be a positive integer or a (height, width) pair. Received: size={size!r}"
        )
    return int(sides[0]), int(sides[1])


def seeded(seed: int | None) -> np.random.Generator:
    return np.random.default_rng(None if seed is None else check_integer("seed", seed, 0))


def reason(error: Exception) -> str:
    """The start of a library's message, short enough to quote on one line."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:120].rstrip(".")
