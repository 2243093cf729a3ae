"""From the scores of held-out good images to a threshold."""

import math

import numpy as np

from keras_contrast._batches import likeness
from keras_contrast._types import Array


def distinct(sketches: Array, seen: Array, rate: float) -> Array:
    """The rows of the images that look like no other and no `seen` one, if they suffice."""
    both = np.concatenate([seen, sketches])
    groups = likeness.groups(both, likeness.radius(seen if len(seen) > 1 else both))
    rows = np.unique(groups, return_index=True)[1] - len(seen)
    rows = rows[rows >= 0]
    if len(rows) < (needed := max(2, math.ceil(1 / rate - 1e-9) - 1)):
        raise ValueError(
            f"A `false_alarm_rate` of {rate} needs at least {needed} images in `good`. Received: "
            f"{len(rows)}, not counting look-alikes of each other or of the training images"
        )
    return rows


def threshold(scores: Array, rate: float) -> float:
    # A new score is equally likely to fall in each of the n + 1 gaps.
    gaps = math.floor((len(scores) + 1) * rate + 1e-9)
    return float(np.sort(scores)[-min(gaps, len(scores))])
