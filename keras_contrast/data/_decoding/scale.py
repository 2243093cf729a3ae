"""From stored values to [0, 1], by a rule that looks at one file alone."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from keras_contrast import _checks
from keras_contrast._types import Array
from keras_contrast.data._arguments import Range

# Below this, a largest value is no evidence that white is 255.
_DIMMEST_8_BIT = 32
# Interpolation leaves floats this far beyond their range.
_ROUNDING = 1e-5
# A picture with less contrast than this is a blank.
_FAINTEST = 0.1
_CHOOSE = "Pass `value_range=(black, white)`; values beyond it are clipped."


class Stored(NamedTuple):
    """Pixels as their file holds them."""

    pixels: Array
    name: str
    white: float | None  # If the format fixes it.
    alpha: bool = False  # Whether the last channel is.
    inverted: bool = False
    premultiplied: bool = False


def white_of(dtype: np.dtype[np.generic]) -> int | None:
    """The value of white, for the types that have one by convention."""
    if dtype.kind == "b":
        return 1
    return 256**dtype.itemsize - 1 if dtype.kind == "u" and dtype.itemsize <= 2 else None


class Scale:
    """Scales the images of one source, and refuses files that disagree about white."""

    def __init__(self, value_range: Range | None) -> None:
        self._given = None if value_range is None else _checked_range(value_range)
        self._whites: dict[str, int] = {}
        self._first: str | None = None

    def range_of(self, stored: Stored, whole: Iterable[Stored] = ()) -> Range:
        """`whole` is all that the file holds, if that is more. It is read once at most."""
        if self._given:
            return self._given
        if stored.white:
            return 0, stored.white
        name = stored.name
        if name not in self._whites:
            self._whites[name] = _plain_white(stored, whole)
        if white := self._whites[name]:
            self._first = self._first or name
            if white != (other := self._whites[self._first]):
                raise ValueError(
                    f"White would be {white} in {name!r}, but {other} in {self._first!r}. {_CHOOSE}"
                )
        return 0, white or 1

    def __call__(self, stored: Stored, whole: Iterable[Stored] = ()) -> Array:
        """One image as float32 in [0, 1], with a channel axis and without alpha."""
        pixels = np.atleast_3d(stored.pixels)
        if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
            raise ValueError(f"Pixels must be finite, but {stored.name!r} holds NaN or infinity.")
        bounds = self.range_of(stored, whole)
        image = _to_unit(pixels[..., :-1] if stored.alpha else pixels, *bounds)
        if stored.inverted:
            image = 1 - image
        if not stored.alpha:
            return image
        alpha = _to_unit(pixels[..., -1:], *((0, stored.white) if stored.white else bounds))
        over_black = image if stored.premultiplied else image * alpha
        over_white = (over_black + (1 - alpha)).clip(0, 1)
        is_light = 1 - over_white.mean() < _FAINTEST * alpha.mean()
        return over_black if is_light and np.ptp(over_black) > _FAINTEST else over_white


def _checked_range(value_range: Range) -> Range:
    try:
        black, white = (_checks.number("value_range", value, -np.inf) for value in value_range)
        if black < white:
            return black, white
    except (TypeError, ValueError):
        pass
    raise _checks.invalid("value_range", value_range, "two finite numbers, black below white")


def _plain_white(stored: Stored, whole: Iterable[Stored]) -> int:
    """The white that the values leave no doubt about, or 0 if all are black."""
    low = high = 0.0
    for part in itertools.chain([stored], whole):
        if not part.white:
            finite = np.isfinite(part.pixels)
            low = min(low, float(part.pixels.min(initial=0, where=finite)))
            high = max(high, float(part.pixels.max(initial=0, where=finite)))
    if low >= -_ROUNDING:
        if high <= 1 + _ROUNDING:
            return int(high > 0)
        if _DIMMEST_8_BIT <= high <= 255 * (1 + _ROUNDING):
            return 255
        if 255 < high <= 65535 and stored.pixels.dtype.kind != "f":
            return 65535
    raise ValueError(
        f"{stored.name!r} does not say which value is white, and its values lie in "
        f"[{low:g}, {high:g}]. {_CHOOSE}"
    )


def _to_unit(pixels: Array, black: float, white: float) -> Array:
    image = pixels.astype(np.result_type(pixels.dtype, "float32"), order="C")
    image.clip(black, white, out=image)
    image -= black
    image /= white - black
    return image.clip(0, 1, out=image).astype("float32", copy=False)
