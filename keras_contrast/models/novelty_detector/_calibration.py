"""From the scores of held-out good images to a threshold."""

import math
import warnings

import numpy as np

from keras_contrast._batches import likeness
from keras_contrast._types import Array

# `split_distinct` measured its radius on more images, and what it holds out must pass here.
_LENIENCE = 2 / 3
# In the memory's units, far above any real defect-free image.
_STRAY = 2.5


def distinct(sketches: Array, seen: Array, rate: float) -> Array:
    """The rows of the images that look like no other and no `seen` one, if they suffice."""
    usual = seen if len(seen) > 1 else np.concatenate([seen, sketches])
    radius = _LENIENCE * likeness.radius(usual)
    rows = likeness.unlike(sketches, seen, radius)
    rows = rows[likeness.distinct(sketches[rows], radius)]
    if len(rows) < (needed := max(2, math.ceil(1 / rate - 1e-9) - 1)):
        raise ValueError(
            f"A `false_alarm_rate` of {rate} needs at least {needed} images in `good`. Received: "
            f"{len(rows)}, not counting look-alikes of each other or of the training images"
        )
    return rows


def without_strays(scores: Array, rows: Array) -> Array:
    """One blank frame would otherwise raise the threshold above every defect."""
    is_stray = scores[:, 0] > np.quantile(scores[:, 0], 0.8, method="lower") + _STRAY
    if is_stray.any():
        warnings.warn(
            f"Images {rows[is_stray].tolist()} of `good` are blank or plainly unlike the others, "
            "so they do not raise the threshold, and such images will be novel.",
            stacklevel=3,
        )
    return np.where(is_stray[:, None], np.median(scores, 0), scores)


def threshold(scores: Array, rate: float) -> float:
    # A new score is equally likely to fall in each of the n + 1 gaps.
    gaps = math.floor((len(scores) + 1) * rate + 1e-9)
    return float(np.sort(scores)[-min(gaps, len(scores))])
