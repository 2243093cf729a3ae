"""Shrinkage and thresholded powers."""

import functools
from typing import Any

import keras
from keras import ops

from keras_contrast._backend import custom_gradient
from keras_contrast._fusion.reuse import reusable
from keras_contrast._ops import paths
from keras_contrast._ops.precision import widen
from keras_contrast._ops.sums import scale_channels, sum_positions
from keras_contrast._types import Tensor

# Past this exponent log(exp(u) + k) equals u to float64 precision.
_LINEAR_FROM = 40.0
# A ratio of polynomials, highest power first: a minimax fit of its fourth power to log(1 + exp(−t))
# from zero to where that vanishes in float32.
_CORNER_ROOT = (
    (1.35341982e-4, -5.22904764e-3, 5.71900266e-2, -3.67135232e-2, 0.912444287),
    (1.0097307e-3, 7.44126821e-3, 9.16449945e-2, 0.140099678, 1.0),
)
_CORNER_END = 17.0


def soft_threshold(x: Tensor, threshold: Tensor) -> Tensor:
    """The proximal step of the L1 norm. Unlike `ops.soft_shrink`, it keeps NaN."""
    return x - ops.minimum(ops.maximum(x, -threshold), threshold)


def reflect(x: Tensor) -> Tensor:
    """|x| with slope 1 at zero on every backend, so a parameter can leave zero."""
    return ops.where(x < 0, -x, x)


@custom_gradient
def magnitude(x: Tensor) -> Any:
    """|x| with slope 0 at zero on every backend."""
    return ops.abs(x), lambda upstream: upstream * ops.sign(x)


def hinge_power(x: Tensor, power: Tensor) -> Tensor:
    """max(0, x) ** power, with finite gradients for both arguments where x <= 0."""
    off = x <= 0
    return ops.where(off, ops.zeros_like(x), ops.exp(power * ops.log(ops.where(off, 1.0, x))))


def _exact_shrink(x: Tensor, threshold: Tensor, beta: Tensor) -> Tensor:
    # Dividing by exp(βb) leaves log(exp(u) + k) / β: one exponential, which can be capped.
    u = beta * (ops.abs(x) - threshold)
    capped = ops.minimum(u, _LINEAR_FROM)
    scaled = ops.log(ops.exp(capped) + (1 - ops.exp(-beta * threshold))) + (u - capped)
    return ops.sign(x) * scaled / beta


def _softplus_corner(t: Tensor) -> tuple[Tensor, Tensor]:
    """The numerator and the denominator of softplus(t) − max(t, 0), to within 6e-8."""
    t = ops.minimum(ops.abs(t), _CORNER_END)
    top, bottom = (functools.reduce(lambda value, c: value * t + c, cs) for cs in _CORNER_ROOT)
    return ops.square(ops.square(top)), ops.square(ops.square(bottom))


def _rational_shrink(x: Tensor, threshold: Tensor, beta: Tensor) -> Tensor:
    # The shrinkage is (softplus(β|x| − knee) − softplus(−knee)) / β.
    knee = beta * threshold + ops.log(-ops.expm1(-beta * threshold))
    at_zero = ops.divide(*_softplus_corner(knee))
    scaled = beta * ops.abs(x)
    top, bottom = _softplus_corner(scaled - knee)
    hinge = ops.maximum(scaled - ops.maximum(knee, 0.0), 0.0)
    # XLA stores the result of a division, so ending on the only one makes all this a single pass.
    return ops.sign(x) * ((hinge - at_zero) * bottom + top) / (bottom * beta)


def smooth_shrink(x: Tensor, threshold: Tensor, beta: Tensor) -> Tensor:
    """sign(x) (log(exp(β|x|) + exp(βb) − 1) / β − b), with b and β along the last axis.

    β has no gradient here: see `GainedShrinkage`.
    """
    beta = ops.stop_gradient(beta)
    rational = paths.shrink_path(keras.backend.standardize_dtype(x.dtype)) == "rational"

    @custom_gradient
    def shrink(x: Tensor, threshold: Tensor) -> Any:
        y = reusable((_rational_shrink if rational else _exact_shrink)(x, threshold, beta))

        def gradient(upstream: Tensor) -> tuple[Tensor, Tensor]:
            def by_threshold(upstream: Tensor, y: Tensor) -> Tensor:
                return upstream * ops.sign(y) * (ops.exp(-beta * ops.abs(y)) - 1)

            slope = 1 + ops.expm1(-beta * threshold) * ops.exp(-beta * ops.abs(y))
            return upstream * slope, sum_positions(by_threshold, upstream, y)

        return y, gradient

    return shrink(x, threshold)


class GainedShrinkage:
    """`smooth_shrink` with a gradient for β, through sh(x; b, cβ) = sh(cx; cb, β) / c.

    `gain` is that c: ones that carry the gradient of β. An encoder folds them into its small
    matrices, which spares that gradient most passes over maps.
    """

    def __init__(self, threshold: Tensor, beta: Tensor) -> None:
        self.threshold, self.beta = widen(threshold), widen(beta)
        self.gain = self.beta / ops.stop_gradient(self.beta)

    def keeping_gain(self, x: Tensor) -> Tensor:
        """sh(x) · gain, from x · gain."""
        return smooth_shrink(widen(x), self.threshold * self.gain, self.beta)

    def removing_gain(self, x: Tensor) -> Tensor:
        """sh(x), from x · gain."""
        return scale_channels(self.keeping_gain(x), 1 / self.gain)

    def __call__(self, x: Tensor) -> Tensor:
        return self.removing_gain(scale_channels(widen(x), self.gain))
