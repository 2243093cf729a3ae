"""What the formats share."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from keras_contrast._cli.problems import InputError
from keras_contrast._types import Array

Change = Callable[[Sequence[Array]], None]


@contextlib.contextmanager
def reading(file: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each decoder raises what it likes on a damaged file.
        raise InputError(f"Cannot read {file}: {error}") from error


def without_alpha(pixels: Array) -> Array:
    """A view of the grey or the colours of `(h, w)` or `(h, w, 1 to 4)` pixels."""
    if pixels.ndim == 2:
        return pixels
    return pixels[..., :3] if pixels.shape[2] > 2 else pixels[..., 0]
