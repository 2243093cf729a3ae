"""FISTA on DPSD's energy, w · C(y, Uz + r) + ‖x − Dz‖² + l1 · ‖z‖₁, inside a training step."""

import math
from typing import NamedTuple

from keras import ops

from keras_contrast import _sparse
from keras_contrast._ops.shrinkage import magnitude
from keras_contrast._ops.synthesis import squared_norm_bound
from keras_contrast._sparse.steps import Smooth
from keras_contrast._types import Tensor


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
        return pooled[(slice(None), *[None] * (len(codes.shape) - 2))]

    def curvature(self, codes: Tensor) -> Tensor:
        return squared_norm_bound(self.kernel) * (self.weight / 2 / _positions(codes))


def _positions(codes: Tensor) -> int:
    return int(math.prod(codes.shape[1:-1]))


def pool(codes: Tensor) -> Tensor:
    space = tuple(range(1, len(codes.shape) - 1))
    return ops.mean(codes, space) if space else codes


class _Quadratic(NamedTuple):
    """Least squares through the Gram matrix: one product instead of two."""

    gram: Tensor
    pull: Tensor

    def descent(self, codes: Tensor, step: Tensor) -> Tensor:
        return step * (self.pull - ops.matmul(codes, self.gram))


class _Labelled(NamedTuple):
    smooth: Smooth
    term: LabelTerm

    def descent(self, codes: Tensor, step: Tensor) -> Tensor:
        return self.smooth.descent(codes, step) - step * self.term.gradient(codes)


class _SignedL1(_sparse.L1):
    """L1 whose weights may be negative, and then push codes away from zero."""

    def prox(self, values: Tensor, step: Tensor = 1.0) -> Tensor:
        size = ops.maximum(ops.abs(values) - step * self.weight, 0)
        return ops.where(values < 0, -size, size)


def minimize_energy(
    x: Tensor,
    atoms: Tensor,
    start: Tensor,
    l1: Tensor,
    iterations: int,
    term: LabelTerm | None = None,
    on_magnitudes: bool = False,
    padding: str = "valid",
) -> Tensor:
    """With `on_magnitudes` the classifier sees |z|; E is then not convex, but never rises."""
    operator = _sparse.operator_for(atoms, padding)
    fit, penalty = _sparse.LeastSquares(operator, x), _sparse.L1(l1 / 2)
    smooth: Smooth = fit
    if len(atoms.shape) == 2 and atoms.shape[0] < 2 * atoms.shape[1]:
        smooth = _Quadratic(operator.analyze(atoms), operator.analyze(x))
    curvature = operator.squared_norm_bound(tuple(x.shape)[1:-1])
    if term is not None:
        # The core minimises half the energy.
        term = term._replace(weight=term.weight / 2)
        curvature = curvature + term.curvature(start)
        if not on_magnitudes:
            smooth = _Labelled(smooth, term)
    step, state = 1 / curvature, _sparse.FistaState.at(start)

    if term is None or not on_magnitudes:
        return _sparse.fista(
            lambda _, codes: _sparse.proximal_step(codes, smooth, penalty, step), state, iterations
        ).codes

    def descend(_: Tensor, codes: Tensor) -> Tensor:
        # Linearised in |z|, the label term only shifts each code's threshold.
        shifted = _SignedL1(penalty.weight + term.gradient(magnitude(codes)))
        return _sparse.proximal_step(codes, smooth, shifted, step)

    def energy(codes: Tensor) -> Tensor:
        return fit.value(codes) + penalty.value(codes) + term.value(magnitude(codes))

    return _sparse.fista(descend, state, iterations, objective=energy).codes
