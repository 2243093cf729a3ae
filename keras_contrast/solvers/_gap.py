"""A duality gap: a proof of how far an objective can be above its minimum."""

from keras import ops

from keras_contrast import _sparse
from keras_contrast._ops.sums import per_sample
from keras_contrast._types import Tensor

# What rounding can hide of the gap, as a share of the penalty.
_ROUNDING = 2.4e-7


def objective_and_gap(
    residual: Tensor, dual: Tensor, pull: Tensor, codes: Tensor, norm: _sparse.Penalty,
    ridge: Tensor, noise: Tensor,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """For ½‖residual‖² + norm(codes) + Σ ridge · codes², where `ridge` may be `None`.

    `dual` is any guess at the optimal residual and `pull` its analysis, in which a value below
    `noise` cannot be told from zero. The sums are arranged so that no large terms cancel.
    """
    axes = tuple(range(1, len(codes.shape)))
    felt = ops.abs(pull) > noise
    # What the proximal map of a norm lets through is the pull's excess over its limit.
    excess = norm.prox(pull)
    loss = ops.max(ops.where(felt, excess / ops.where(felt, pull, 1.0), 0.0), axes, keepdims=True)
    penalty, alignment = norm.value(codes), per_sample(codes * pull)
    if ridge is not None:
        penalty = penalty + per_sample(ridge * codes * codes)
    gap = per_sample(ops.square(residual - (1 - loss) * dual)) / 2 + per_sample(loss) * alignment
    if ridge is not None:
        # With a ridge the dual point need not shrink, but pays for each excess.
        price = per_sample(excess * excess / (4 * ridge))
        gap = ops.minimum(gap, per_sample(ops.square(residual - dual)) / 2 + price)
    unsure = _ROUNDING * penalty + 2 * per_sample(ops.where(felt, 0.0, noise * ops.abs(codes)))
    objective = per_sample(residual * residual) / 2 + penalty
    return objective, ops.minimum(ops.relu(gap + (penalty - alignment)) + unsure, objective)
