"""FISTA on DPSD's energy, w · C(y, Uz + r) + ‖x − Dz‖² + l1 · ‖z‖₁, inside a training step."""

import math
from collections.abc import Callable
from typing import NamedTuple

from keras import ops

from keras_contrast._ops.shrinkage import magnitude, soft_threshold
from keras_contrast._ops.synthesis import (
    analyze,
    convolution_norm_bound,
    squared_norm_bound,
    synthesize,
)
from keras_contrast._types import Tensor
from keras_contrast.solvers._iterations import per_sample


class LabelTerm(NamedTuple):
    """The weighted cross-entropy of a linear classifier on codes averaged over space."""

    labels: Tensor
    kernel: Tensor
    bias: Tensor
    weight: Tensor

    def value(self, codes: Tensor) -> Tensor:
        logits = ops.matmul(pool(codes), self.kernel) + self.bias
        return -self.weight * ops.sum(self.labels * ops.log_softmax(logits), 1)

    def gradient(self, codes: Tensor) -> Tensor:
        error = ops.softmax(ops.matmul(pool(codes), self.kernel) + self.bias) - self.labels
        pooled = ops.matmul(error, ops.transpose(self.kernel)) * (self.weight / _positions(codes))
        return pooled if len(codes.shape) == 2 else pooled[:, None, None]

    def curvature(self, codes: Tensor) -> Tensor:
        return squared_norm_bound(self.kernel) * (self.weight / 2 / _positions(codes))


def _positions(codes: Tensor) -> int:
    return int(math.prod(codes.shape[1:-1]))


def pool(codes: Tensor) -> Tensor:
    return codes if len(codes.shape) == 2 else ops.mean(codes, (1, 2))


def _reconstruction_term(x: Tensor, atoms: Tensor) -> tuple[Callable[[Tensor], Tensor], Tensor]:
    """The gradient of ‖x − Dz‖², and a bound on its curvature."""
    if len(atoms.shape) == 4:
        bound = convolution_norm_bound(atoms, *x.shape[1:3])
    else:
        bound = squared_norm_bound(atoms)
        if atoms.shape[0] < 2 * atoms.shape[1]:
            gram, pull = 2 * analyze(atoms, atoms), 2 * analyze(x, atoms)
            return lambda codes: ops.matmul(codes, gram) - pull, 2 * bound
    return lambda codes: analyze(2 * (synthesize(codes, atoms) - x), atoms), 2 * bound


def minimize_energy(
    x: Tensor,
    atoms: Tensor,
    start: Tensor,
    l1: Tensor,
    iterations: int,
    term: LabelTerm | None = None,
    on_magnitudes: bool = False,
) -> Tensor:
    """With `on_magnitudes` the classifier sees |z|; E is then not convex, but never rises."""
    gradient, curvature = _reconstruction_term(x, atoms)
    step = 1 / (curvature if term is None else curvature + term.curvature(start))

    def momentum(index: Tensor) -> Tensor:
        index = ops.cast(index, start.dtype)
        return index / (index + 3)

    def iterate(index: Tensor, state: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        codes, ahead = state
        slope = gradient(ahead) if term is None else gradient(ahead) + term.gradient(ahead)
        new = soft_threshold(ahead - step * slope, step * l1)
        return new, new + momentum(index) * (new - codes)

    if term is None or not on_magnitudes:
        return ops.fori_loop(0, iterations, iterate, (start, start))[0]

    def energy(codes: Tensor) -> Tensor:
        value = per_sample(ops.square(x - synthesize(codes, atoms)), keepdims=True)
        value += l1 * per_sample(magnitude(codes), keepdims=True)
        return value + ops.reshape(term.value(magnitude(codes)), ops.shape(value))

    def descend(index: Tensor, state: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        codes, ahead, lowest = state
        # Linearised in |z|, the label term only shifts each code's threshold.
        threshold = step * (l1 + term.gradient(magnitude(ahead)))
        target = ahead - step * gradient(ahead)
        size = ops.maximum(ops.abs(target) - threshold, 0)
        new = ops.where(target < 0, -size, size)
        value = energy(new)
        better = value <= lowest
        ahead = ops.where(better, new + momentum(index) * (new - codes), codes)
        return ops.where(better, new, codes), ahead, ops.where(better, value, lowest)

    return ops.fori_loop(0, iterations, descend, (start, start, energy(start)))[0]
