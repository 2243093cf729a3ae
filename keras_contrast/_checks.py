"""Argument checks that word their errors alike."""

import inspect
import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

from keras_contrast._types import Config


def invalid(name: str, value: Any, expectation: str) -> ValueError:
    return ValueError(f"`{name}` must be {expectation}. Received: {name}={value!r}")


def is_integer(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def integer(name: str, value: Any, minimum: int = 1) -> int:
    if not is_integer(value) or value < minimum:
        raise invalid(name, value, f"an integer of at least {minimum}")
    return int(value)


def number(name: str, value: Any, minimum: float = 0.0, maximum: float = math.inf) -> float:
    if not isinstance(value, Real) or not math.isfinite(value):
        raise invalid(name, value, "a finite number")
    if not minimum <= float(value) <= maximum:
        bounds = f"at least {minimum}" if maximum == math.inf else f"in [{minimum}, {maximum}]"
        raise invalid(name, value, bounds)
    return float(value)


def positive(name: str, value: Any) -> float:
    if number(name, value, -math.inf) <= 0:
        raise invalid(name, value, "a positive number")
    return float(value)


def pair(name: str, value: Any) -> tuple[int, int]:
    """Read a size given as one integer or as (height, width)."""
    sizes = list(value) if isinstance(value, list | tuple) else [value, value]
    if len(sizes) != 2 or not all(is_integer(size) and size > 0 for size in sizes):
        raise invalid(name, value, "a positive integer or a pair of them")
    return int(sizes[0]), int(sizes[1])


def choice(name: str, value: Any, options: Collection[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise invalid(name, value, "one of " + ", ".join(map(repr, options)))
    return value


def named_arguments(method: Any, args: tuple[Any, ...], kwargs: Config) -> Config:
    """The arguments of a call to one of Keras's methods, all by name."""
    signature = inspect.signature(method)
    named = dict(signature.bind(*args, **kwargs).arguments)
    return {**named.pop("kwargs", {}), **named}
