"""Compiled rounds of each method, and the measurements that the stopping rule needs.

They minimise ‖mask · (x − Dz)‖² + 2 Σ penalty · |z|, with atoms of unit length.
"""

import math
from typing import NamedTuple

from keras import ops

from keras_contrast._backend import compiled
from keras_contrast._ops.shrinkage import soft_threshold
from keras_contrast._ops.sums import per_sample
from keras_contrast._types import Tensor
from keras_contrast.solvers._operators import Convolution, Matrix

# Near 2, ADMM needs about half the iterations that it does at 1.
_RELAXATION = 1.8


class Problem(NamedTuple):
    """A piece of the samples. `step` is 1/L, or ADMM's 1/ρ."""

    operator: Matrix | Convolution
    x: Tensor
    mask: Tensor
    sample_penalty: Tensor
    atom_penalty: Tensor
    # A huge penalty on the codes that must stay zero.
    barrier: Tensor
    step: Tensor

    @property
    def threshold(self) -> Tensor:
        # Kept as small factors, since a full array would be read at every iteration.
        return (self.step * self.sample_penalty + self.barrier) * self.atom_penalty

    def at(self, iteration: Tensor) -> "Problem":
        """The same problem. Seeming to vary stops XLA from storing `threshold` before a loop."""
        return self._replace(step=self.step + 0 * ops.cast(iteration, self.step.dtype))

    def clip(self, values: Tensor) -> Tensor:
        return ops.minimum(ops.maximum(values, -self.threshold), self.threshold)

    def residual(self, codes: Tensor) -> Tensor:
        error = self.x - self.operator.synthesize(codes)
        return error if self.mask is None else error * self.mask

    def objective(self, codes: Tensor) -> Tensor:
        size = per_sample(ops.abs(codes) * self.atom_penalty)
        penalty = 2 * per_sample(self.sample_penalty) * size
        return per_sample(ops.square(self.residual(codes))) + penalty


State = tuple[Tensor, ...]


def _proximal_step(problem: Problem, codes: Tensor) -> Tensor:
    descent = problem.operator.analyze(problem.residual(codes) * problem.step)
    return soft_threshold(codes + descent, problem.threshold)


@compiled
def ista(problem: Problem, state: State, count: Tensor) -> tuple[State, Tensor, Tensor]:
    codes = ops.fori_loop(0, count, lambda i, codes: _proximal_step(problem.at(i), codes), state[0])
    return (codes,), codes, problem.objective(codes)


@compiled
def fista(problem: Problem, state: State, count: Tensor) -> tuple[State, Tensor, Tensor]:
    def iterate(index: Tensor, state: State) -> State:
        codes, ahead, age = state
        new = _proximal_step(problem.at(index), ahead)
        # Dropping the momentum when it points uphill makes convergence linear near the optimum.
        uphill = per_sample((ahead - new) * (new - codes), keepdims=True) > 0
        age = ops.where(uphill, ops.zeros_like(age), age + 1)
        return new, new + age / (age + 3) * (new - codes), age

    state = tuple(ops.fori_loop(0, count, iterate, state))
    return state, state[0], problem.objective(state[0])


@compiled
def admm(problem: Problem, state: State, count: Tensor) -> tuple[State, Tensor, Tensor]:
    """ADMM on the sum of the codes and their scaled dual, which is all the state that it needs.

    `filling` does the same for a free value at each pixel, allowed only where the mask hides
    one. That keeps the linear system the same for every mask.
    """
    operator, mask = problem.operator, problem.mask

    def iterate(index: Tensor, state: State) -> State:
        total, filling = state
        # Computing the dual twice is quicker than storing it, which XLA does if both look alike.
        dual, same_dual = (problem.at(i).clip(total) for i in (index, index + 1))
        error = problem.x - operator.synthesize(total - 2 * same_dual)
        if mask is not None:
            error = error - filling * (1 - 2 * mask)
        correction = operator.precondition(error)
        if mask is not None:
            filling = filling + _RELAXATION * (correction - filling * mask)
        return total + _RELAXATION * (operator.analyze(correction) - dual), filling

    state = tuple(ops.fori_loop(0, count, iterate, state))
    codes = soft_threshold(state[0], problem.threshold)
    return state, codes, problem.objective(codes)


@compiled
def strongest_pull(problem: Problem) -> Tensor:
    """Each sample's largest correlation with an atom: the penalty that would zero its codes."""
    pull = ops.abs(problem.operator.analyze(problem.x))
    return ops.max(pull, tuple(range(1, len(pull.shape))), keepdims=True)


@compiled
def admm_state(problem: Problem, codes: Tensor) -> State:
    """The state that ADMM would rest in if `codes` were optimal."""
    force = problem.residual(codes) * problem.step
    dual = problem.clip(problem.operator.analyze(force))
    if problem.mask is not None:
        force += (problem.x - problem.operator.synthesize(codes)) * (1 - problem.mask)
    return codes + dual, force


@compiled
def imbalance(problem: Problem, codes: Tensor) -> tuple[Tensor, Tensor]:
    """The squared violation of the optimality conditions, and the squared penalties in play."""
    pull = problem.operator.analyze(problem.residual(codes))
    # An active code must feel its whole penalty, and an idle one no more than that.
    limits = problem._replace(step=1.0)
    violation = pull - limits.clip(ops.where(codes == 0, pull, codes * math.inf))
    active = per_sample(ops.square(ops.sign(codes) * problem.atom_penalty))
    return per_sample(ops.square(violation)), ops.square(
        per_sample(problem.sample_penalty) * ops.sqrt(active)
    )
