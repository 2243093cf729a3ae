"""What counts as one picture, and which of its pixels are measurements."""

import math
import os
from typing import Any

import numpy as np

from keras_contrast import _batches, _checks
from keras_contrast._types import Array

_MOST_CHANNELS = 64


def checked(image: Any) -> Array:
    """`image` as an array of `(h, w)` or `(h, w, c)`."""
    if isinstance(image, str | os.PathLike):
        raise _checks.invalid("image", image, "an array, such as one from `data.read_image`")
    if np.ma.is_masked(image):
        raise ValueError("`image` has masked pixels. Pass its `data` and `mask` to `inpaint`.")
    image = _batches.to_numpy(image)
    if image.ndim not in (2, 3) or not image.size:
        raise _checks.invalid("image.shape", image.shape, "(h, w) or (h, w, c)")
    channels = np.atleast_3d(image).shape[2]
    if channels > _MOST_CHANNELS or (channels > 4 and len(image) < min(image.shape[1:])):
        rule = f"(h, w, c) with at most {_MOST_CHANNELS} channels. Move the channels last"
        raise _checks.invalid("image.shape", image.shape, f"{rule}, or take a stack apart")
    if image.dtype.kind not in "uif":
        raise _checks.invalid("image.dtype", image.dtype, "a type of integers or floats")
    return image


def finite_range(pixels: Array) -> tuple[float, float]:
    least, greatest = float(pixels.min()), float(pixels.max())
    if not math.isfinite(greatest - least):
        raise ValueError("`image` must not hold NaN or infinity, except under `inpaint`'s mask.")
    return least, greatest


def cast(values: Array, dtype: Any) -> Array:
    return (values if dtype.kind == "f" else np.rint(values)).astype(dtype)


def interior(pixels: Array) -> tuple[slice, ...]:
    """The rows and columns of `(h, w, c)` inside any border of one colour."""
    spans = []
    for axis in (1, 0):
        varied = np.flatnonzero((pixels != pixels.take([0], axis)).any(axis).any(1))
        spans.append(slice(varied[0], varied[-1] + 1) if len(varied) > 1 else slice(None))
    return tuple(spans)


def markers(pixels: Array) -> list[float]:
    """The extremes that lie far from all other values, as −9999 for "no data" does."""
    least, greatest = pixels.min(), pixels.max()
    between = (pixels > least) & (pixels < greatest)
    low = float(pixels.min(where=between, initial=greatest))
    high = float(pixels.max(where=between, initial=least))
    gaps = {float(least): low - float(least), float(greatest): float(greatest) - high}
    far = [value for value, gap in gaps.items() if gap > (high - low) / 2]
    # Among a handful of photon counts, every gap is wide.
    return far if far and len(np.unique(pixels[between][::3])) > 16 else []
