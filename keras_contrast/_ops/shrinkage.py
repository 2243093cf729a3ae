"""Shrinkage and thresholded powers."""

from typing import Any

from keras import ops

from keras_contrast._backend import materialize
from keras_contrast._types import Tensor

# Past this exponent log(exp(u) + k) equals u to float64 precision.
_LINEAR_FROM = 40.0


def soft_threshold(x: Tensor, threshold: Tensor) -> Tensor:
    """The proximal step of the L1 norm. Unlike `ops.soft_shrink`, it keeps NaN."""
    return x - ops.minimum(ops.maximum(x, -threshold), threshold)


def reflect(x: Tensor) -> Tensor:
    """|x| with slope 1 at zero on every backend, so a parameter can leave zero."""
    return ops.where(x < 0, -x, x)


def magnitude(x: Tensor) -> Tensor:
    """|x| with slope 0 at zero on every backend."""
    return x * ops.stop_gradient(ops.sign(x))


def hinge_power(x: Tensor, power: Tensor) -> Tensor:
    """max(0, x) ** power, with finite gradients for both arguments where x <= 0."""
    off = x <= 0
    return ops.where(off, ops.zeros_like(x), ops.exp(power * ops.log(ops.where(off, 1.0, x))))


def smooth_shrink(x: Tensor, threshold: Tensor, beta: Tensor, *, rectify: bool = False) -> Tensor:
    """sign(x) (log(exp(β|x|) + exp(βb) − 1) / β − b), with b and β along the last axis.

    `rectify` gives the absolute value of that, for less work than the signed one.
    """

    @ops.custom_gradient  # type: ignore[untyped-decorator]
    def shrink(x: Tensor, threshold: Tensor, beta: Tensor) -> Any:
        # Dividing by exp(βb) leaves log(exp(u) + k) / β: one exponential, which can be capped.
        slope_at_zero = ops.exp(-beta * threshold)
        k = 1 - slope_at_zero
        u = beta * (ops.abs(x) - threshold)
        capped = ops.minimum(u, _LINEAR_FROM)
        scaled = ops.log(ops.exp(capped) + k) + (u - capped)
        # XLA stores the result of a division, so ending on one makes all this a single pass.
        y = (ops.abs(scaled) if rectify else ops.sign(x) * scaled) / beta

        def gradient(*args: Tensor, upstream: Tensor = None) -> tuple[Tensor, Tensor, Tensor]:
            upstream = args[0] if upstream is None else upstream
            positions = tuple(range(len(x.shape) - 1))
            by_threshold = ops.exp(-beta * ops.abs(y)) - 1
            by_threshold = materialize(by_threshold if rectify else ops.sign(y) * by_threshold)
            slope = slope_at_zero + k * ops.abs(by_threshold)
            dx = materialize(upstream * (ops.sign(x) * slope if rectify else slope))
            d_threshold = ops.sum(upstream * by_threshold, positions)
            # sh(cx; cb, β/c) = c sh(x; b, β), so the gradient for β follows from the other two.
            d_beta = (ops.sum(x * dx - y * upstream, positions) + threshold * d_threshold) / beta
            return dx, d_threshold, d_beta

        return y, gradient

    return shrink(x, threshold, beta)
