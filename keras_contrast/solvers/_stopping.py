"""Estimating how far the objective still is above its minimum."""

import numpy as np

from keras_contrast._types import Array

# Changes below this share of the objective are float32 rounding.
_NOISE = 2e-7
# A geometric series underestimates the tail of a 1/k decay by nearly this factor.
_SAFETY = 3.0


def _remaining(values: Array) -> float:
    window = max(1, len(values) // 5)
    if len(values) <= 2 * window:
        return np.inf
    earlier = np.ptp(values[-2 * window - 1 : -window])
    recent = float(np.ptp(values[-window - 1 :]))
    if recent <= _NOISE:
        return recent
    return recent * max(1, _SAFETY * recent / (earlier - recent)) if recent < earlier else np.inf


def relative_excess(history: list[Array], floor: Array) -> float:
    """Extrapolate the last two fifths of the objectives, one array of samples for each round.

    The duality gap would be a proof, but it shrinks like the square root of the excess, so it
    doubles the work for patches and is out of float32's reach for images.
    """
    values = np.array(history, "float64")
    scale = values[-1] + floor
    # Both the total and the typical sample count, so that strong samples cannot hide weak ones.
    return max(_remaining(values.sum(1) / scale.sum()), _remaining((values / scale).mean(1)))
