"""From stored values to [0, 1], by one rule for a whole source."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from keras_contrast import _checks
from keras_contrast._types import Array
from keras_contrast.data._arguments import Range, warn

# Below this, a largest value is no evidence that white is 255.
_DIMMEST_8_BIT = 32
# An extreme value this many times larger than any other marks missing data.
_OUTLIER_RATIO = 20
_FLATTENS = "holds {:g}, so far from its other values that those would all look alike"
_CHOOSE = "Pass `value_range=(black, white)`; values beyond it are clipped."


class Stored(NamedTuple):
    """Pixels as their file holds them. A second or a fourth channel is alpha."""

    pixels: Array
    name: str
    white: float | None  # If the format fixes it.
    inverted: bool = False
    premultiplied: bool = False


def white_of(dtype: np.dtype[np.generic]) -> int | None:
    """The value of white, for the types that have one by convention."""
    if dtype.kind == "b":
        return 1
    return 256**dtype.itemsize - 1 if dtype.kind == "u" and dtype.itemsize <= 2 else None


def checked_range(value_range: Range | None) -> Range | None:
    if value_range is None:
        return None
    try:
        black, white = (_checks.number("value_range", value, -np.inf) for value in value_range)
        if black < white:
            return black, white
    except (TypeError, ValueError):
        pass
    raise _checks.invalid("value_range", value_range, "two finite numbers, black below white")


class Scale:
    """Scales the images of one source.

    Args:
        value_range: The user's black and white, if any.
        survey: Gives all pixels of the source. It is called at most once, and only for an image
            whose type leaves white open.
    """

    def __init__(self, value_range: Range | None, survey: Callable[[], Iterable[Stored]]) -> None:
        self._given, self._survey = checked_range(value_range), survey
        self._inferred: Range | None = None
        self._refusals: dict[str, str] = {}

    def range_of(self, stored: Stored) -> Range:
        if self._given:
            return self._given
        if stored.white:
            return 0, stored.white
        self._inferred = self._inferred or self._infer()
        return self._inferred

    def _infer(self) -> Range:
        extents = [_extent(stored) for stored in self._survey() if not stored.white]
        inferred = _common_range([extent for extent in extents if not extent.is_spoilt])
        # In a usual range, the outlier may as well be a highlight in a dark image.
        if doubtful := next((e for e in extents if e.outlier and not e.is_spoilt), None):
            warn(f"{doubtful.name!r} {_FLATTENS.format(doubtful.outlier)}. {_CHOOSE}")
        for extent in extents:
            if extent.is_spoilt:
                self._refusals[extent.name] = _FLATTENS.format(extent.outlier)
            elif extent.fractions_of_one and inferred == (0, 255):
                self._refusals[extent.name] = (
                    "lies within [0, 1], but white is 255 elsewhere in its source"
                )
        return inferred

    def __call__(self, stored: Stored) -> Array:
        """One image as float32 in [0, 1], with a channel axis and any alpha laid over white."""
        pixels = np.atleast_3d(stored.pixels)
        if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
            raise ValueError(f"Pixels must be finite, but {stored.name!r} holds NaN or infinity.")
        bounds = self.range_of(stored)
        if refusal := self._refusals.get(stored.name):
            raise ValueError(f"{stored.name!r} {refusal}. {_CHOOSE}")
        has_alpha = pixels.shape[-1] in (2, 4)
        image = _to_unit(pixels[..., :-1] if has_alpha else pixels, *bounds)
        if stored.inverted:
            image = 1 - image
        if has_alpha:
            alpha = _to_unit(pixels[..., -1:], *((0, stored.white) if stored.white else bounds))
            image = ((image if stored.premultiplied else image * alpha) + (1 - alpha)).clip(0, 1)
        return image


def _to_unit(pixels: Array, black: float, white: float) -> Array:
    image = pixels.astype(np.result_type(pixels.dtype, "float32"), order="C")
    image.clip(black, white, out=image)
    image -= black
    image /= white - black
    return image.clip(0, 1, out=image).astype("float32", copy=False)


class _Extent(NamedTuple):
    """The values of a file or an array, widened to include zero."""

    name: str
    low: float
    high: float
    integer: bool
    fractions_of_one: bool
    outlier: float | None

    @property
    def is_spoilt(self) -> bool:
        is_usual = _usual_range(self.low, self.high, self.integer)
        return abs(self.outlier or 0) > 255 and not is_usual


def _extent(stored: Stored) -> _Extent:
    pixels, integer = stored.pixels, stored.pixels.dtype.kind != "f"
    finite = np.isfinite(pixels)
    low, high = _bounds(pixels, finite)
    fractions = low == 0 and high <= 1 and bool(((pixels > 0) & (pixels < 1)).any())
    peak, outlier = max(low, high, key=abs), None
    if abs(peak) > 1:
        rest = max(map(abs, _bounds(pixels, finite & (pixels != peak))))
        outlier = peak if abs(peak) > _OUTLIER_RATIO * rest > 0 else None
    return _Extent(stored.name, low, high, integer, fractions, outlier)


def _bounds(pixels: Array, where: Array) -> Range:
    return float(pixels.min(initial=0, where=where)), float(pixels.max(initial=0, where=where))


def _usual_range(low: float, high: float, integer: bool) -> Range | None:
    if low == 0 and high <= 1:
        return 0, 1
    if low == 0 and 2 <= high <= 255:
        return 0, 255
    return (0, 65535) if low == 0 and high <= 65535 and integer else None


def _common_range(extents: list[_Extent]) -> Range:
    low, high = min((e.low for e in extents), default=0), max((e.high for e in extents), default=0)
    usual = _usual_range(low, high, all(e.integer for e in extents))
    if usual and not 1 < high < _DIMMEST_8_BIT:
        return usual
    agreed = usual and all(_usual_range(e.low, e.high, e.integer) == usual for e in extents)
    black, white = usual if usual and agreed else (low, high)
    widest = max(extents, key=lambda e: e.high - e.low)
    warn(
        f"{widest.name!r} does not say which value is white, and the values of its source span "
        f"[{low:g}, {high:g}]. Reading {black:g} as black and {white:g} as white. {_CHOOSE}"
    )
    return black, white
