"""Compiled rounds of each method, on samples and atoms of unit scale."""

import math
from typing import NamedTuple

from keras import ops

from keras_contrast import _sparse
from keras_contrast._backend import compiled
from keras_contrast._ops.sums import per_sample
from keras_contrast._types import Tensor
from keras_contrast.solvers._gap import objective_and_gap
from keras_contrast.solvers._operators import CircularConvolution, InvertibleMatrix

# Near 2, ADMM needs about half the iterations that it does at 1.
_RELAXATION = 1.8
_NOISE = 5e-7


class ScaledNorm(NamedTuple):
    """`norm` times each sample's `factor`, with codes held at zero where not `allowed`.

    The parts stay small, since a full array of thresholds would be read at every iteration.
    """

    norm: _sparse.Penalty
    factor: Tensor
    allowed: Tensor

    def value(self, codes: Tensor) -> Tensor:
        return per_sample(self.factor) * self.norm.value(codes)

    def prox(self, values: Tensor, step: Tensor = 1.0) -> Tensor:
        codes = self.norm.prox(values, step * self.factor)
        return codes if self.allowed is None else codes * self.allowed


class Piece(NamedTuple):
    """Some of the samples. `step` is 1/L, or ADMM's 1/ρ for each sample."""

    operator: InvertibleMatrix | CircularConvolution
    x: Tensor
    mask: Tensor
    norm: ScaledNorm
    ridge: Tensor
    step: Tensor

    @property
    def fit(self) -> _sparse.LeastSquares:
        return _sparse.LeastSquares(self.operator, self.x, self.mask)

    @property
    def penalty(self) -> _sparse.Penalty:
        return self.norm if self.ridge is None else _sparse.Ridge(self.norm, self.ridge)

    def step_at(self, iteration: Tensor) -> Tensor:
        """`step`. Seeming to vary stops XLA from storing all the thresholds before a loop."""
        return self.step + 0 * ops.cast(iteration, self.step.dtype)

    def descend(self, iteration: Tensor, codes: Tensor) -> Tensor:
        return _sparse.proximal_step(codes, self.fit, self.penalty, self.step_at(iteration))

    def measure(self, codes: Tensor, dual: Tensor = None) -> tuple[Tensor, Tensor]:
        """The objective and its gap. The residual serves as a `dual` point if there is no other."""
        residual = self.fit.residual(codes)
        dual = residual if dual is None else dual
        reach = math.prod(self.operator.atoms.shape[1:]) / math.prod(self.x.shape[1:])
        largest = ops.max(ops.abs(codes), tuple(range(1, len(codes.shape))), keepdims=True)
        # The dual point is rounded, and so are the steps that would correct the codes.
        noise = ops.sqrt(reach * per_sample(dual * dual, keepdims=True)) + largest / self.step
        pull = self.operator.analyze(dual)
        return objective_and_gap(residual, dual, pull, codes, self.norm, self.ridge, _NOISE * noise)


class AdmmState(NamedTuple):
    """`pull` is the codes' dual. `filling` is the dual at observed pixels, and a guess elsewhere.

    None of them depends on ρ, which may therefore change between rounds.
    """

    codes: Tensor
    pull: Tensor
    filling: Tensor


# Every state starts with the codes. A round returns its state, then the objective and its gap.
State = tuple[Tensor, ...]
Round = tuple[State, tuple[Tensor, ...]]


@compiled
def ista(piece: Piece, state: State, count: Tensor) -> Round:
    codes = ops.fori_loop(0, count, piece.descend, state[0])
    return (codes,), piece.measure(codes)


@compiled
def fista(piece: Piece, state: _sparse.FistaState, count: Tensor) -> Round:
    state = _sparse.fista(piece.descend, state, count, restart=True)
    return state, piece.measure(state.codes)


@compiled
def admm(piece: Piece, state: AdmmState, count: Tensor) -> Round:
    """ADMM on the sum of the codes and their scaled dual. It also returns the ρ that suits them.

    A free value at each pixel, allowed only where the mask hides one, keeps the linear system the
    same for every mask.
    """
    operator, mask, step = piece.operator, piece.mask, piece.step
    units = 1.0 if mask is None else 1 - mask + mask * step

    def iterate(index: Tensor, carried: State) -> State:
        total, filling, _ = carried
        # Computing the codes twice is quicker than storing them, which XLA does if they look alike.
        codes, same = (piece.penalty.prox(total, piece.step_at(i)) for i in (index, index + 1))
        error = piece.x - operator.synthesize(2 * same - total)
        if mask is not None:
            error = error - filling * (1 - 2 * mask)
        correction = operator.precondition(error)
        if mask is not None:
            filling = filling + _RELAXATION * (correction - filling * mask)
        total = total + _RELAXATION * (operator.analyze(correction) - (total - codes))
        return total, filling, correction

    carried = state.codes + step * state.pull, state.filling * units, ops.zeros_like(piece.x)
    total, filling, correction = ops.fori_loop(0, count, iterate, carried)
    codes = piece.penalty.prox(total, step)
    state = AdmmState(codes, (total - codes) / step, filling / units)
    # The linear step's residual is a far better dual point than that of the codes.
    dual = correction / step if mask is None else correction / step * mask
    balance = ops.sqrt(per_sample(ops.square(state.pull)) / (per_sample(codes * codes) + 1e-30))
    return state, (*piece.measure(codes, dual), balance)


@compiled
def admm_start(piece: Piece, codes: Tensor) -> tuple[AdmmState, Tensor]:
    """The state that ADMM would rest in if `codes` were optimal, and each largest pull of `x`."""
    error = piece.x - piece.operator.synthesize(codes)
    pull = piece.operator.analyze(error if piece.mask is None else error * piece.mask)
    strongest = ops.max(ops.abs(piece.operator.analyze(piece.x)), tuple(range(1, len(pull.shape))))
    # A subgradient of the penalty, near the pull.
    pull = codes + pull - piece.penalty.prox(codes + pull)
    return AdmmState(codes, pull, error), strongest
