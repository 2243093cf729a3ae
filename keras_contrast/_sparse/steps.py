"""The proximal gradient step, and FISTA."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from keras import ops

from keras_contrast._ops.sums import per_sample
from keras_contrast._sparse.operators import LinearMap
from keras_contrast._sparse.penalties import Penalty
from keras_contrast._types import Tensor


class Smooth(Protocol):
    def descent(self, codes: Tensor, step: Tensor) -> Tensor:
        """The gradient at `codes`, times `−step`."""


class LeastSquares(NamedTuple):
    """½‖mask · (x − operator(z))‖², for a mask of zeros and ones. Codes of `None` are zero.

    A learned step has `analysis` in place of the operator's own adjoint.
    """

    operator: LinearMap
    x: Tensor
    mask: Tensor = None
    analysis: LinearMap | None = None

    def residual(self, codes: Tensor) -> Tensor:
        error = self.x
        if codes is not None:
            error = error - self.operator.synthesize(codes, tuple(ops.shape(error))[1:-1])
        return error if self.mask is None else error * self.mask

    def value(self, codes: Tensor) -> Tensor:
        return per_sample(ops.square(self.residual(codes))) / 2

    def descent(self, codes: Tensor, step: Tensor = 1.0) -> Tensor:
        # The signal is smaller than its codes, so it is the one to scale.
        return (self.analysis or self.operator).analyze(self.residual(codes) * step)


def proximal_step(codes: Tensor, smooth: Smooth, penalty: Penalty, step: Tensor = 1.0) -> Tensor:
    """One differentiable step of ISTA. It descends if `step` is at most 1 / ‖operator‖²."""
    descent = smooth.descent(codes, step)
    return penalty.prox(descent if codes is None else codes + descent, step)


class FistaState(NamedTuple):
    """`ahead` is where the next step starts, and `age` counts the steps since a restart."""

    codes: Tensor
    ahead: Tensor
    age: Tensor

    @classmethod
    def at(cls, codes: Tensor) -> "FistaState":
        return cls(codes, codes, ops.zeros_like(per_sample(codes, keepdims=True)))


def fista(
    descend: Callable[[Tensor, Tensor], Tensor],
    state: FistaState,
    iterations: Tensor,
    *,
    restart: bool = False,
    objective: Callable[[Tensor], Tensor] | None = None,
) -> FistaState:
    """Repeat the proximal step `descend(index, codes)` with momentum. The loop has no gradient.

    Args:
        restart: Drop a sample's momentum when it points uphill. That costs a pass over the
            codes, and makes convergence linear near the optimum.
        objective: Refuse steps that raise this, for problems that are not convex.
    """

    def measure(codes: Tensor) -> tuple[Tensor, ...]:
        return () if objective is None else (ops.reshape(objective(codes), ops.shape(state.age)),)

    def iterate(index: Tensor, carried: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        codes, ahead, age, *lowest = carried
        new = descend(index, ahead)
        if lowest:
            (value,) = measure(new)
            better = value <= lowest[0]
            new, lowest = ops.where(better, new, codes), [ops.where(better, value, lowest[0])]
        if restart:
            uphill = per_sample((ahead - new) * (new - codes), keepdims=True) > 0
            age = ops.where(uphill, ops.zeros_like(age), age)
        return new, new + age / (age + 3) * (new - codes), age + 1, *lowest

    return FistaState(*ops.fori_loop(0, iterations, iterate, (*state, *measure(state.codes)))[:3])
