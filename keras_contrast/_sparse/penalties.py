"""Penalties on codes. They are tuples of tensors, so compiled functions take them."""

from typing import NamedTuple, Protocol

from keras import ops

from keras_contrast._ops.shrinkage import magnitude, soft_threshold
from keras_contrast._ops.sums import per_sample
from keras_contrast._types import Tensor


class Penalty(Protocol):
    def value(self, codes: Tensor) -> Tensor:
        """The penalty of each sample, `(n,)`."""

    def prox(self, values: Tensor, step: Tensor = 1.0) -> Tensor:
        """The z that minimises ½‖z − values‖² + step · penalty(z)."""


class L1(NamedTuple):
    """Σ weight · |z|, for any `weight` that broadcasts to the codes."""

    weight: Tensor

    def value(self, codes: Tensor) -> Tensor:
        return per_sample(self.weight * magnitude(codes))

    def prox(self, values: Tensor, step: Tensor = 1.0) -> Tensor:
        return soft_threshold(values, step * self.weight)


class GroupL2(NamedTuple):
    """Σ weight · ‖z_g‖₂ at each position. `members` is `(atoms, groups)`, with a 1 in each row."""

    weight: Tensor
    members: Tensor

    def lengths(self, codes: Tensor) -> Tensor:
        energy = ops.matmul(codes * codes, self.members)
        return ops.where(energy == 0, 0.0, ops.sqrt(ops.where(energy == 0, 1.0, energy)))

    def value(self, codes: Tensor) -> Tensor:
        return per_sample(self.weight * self.lengths(codes))

    def prox(self, values: Tensor, step: Tensor = 1.0) -> Tensor:
        lengths = self.lengths(values)
        kept = ops.relu(lengths - step * self.weight) / ops.where(lengths == 0, 1.0, lengths)
        return values * ops.matmul(kept, ops.transpose(self.members))


class NonNegative(NamedTuple):
    """`penalty`, with negative codes forbidden."""

    penalty: Penalty

    def value(self, codes: Tensor) -> Tensor:
        return self.penalty.value(codes)

    def prox(self, values: Tensor, step: Tensor = 1.0) -> Tensor:
        return self.penalty.prox(ops.relu(values), step)


class Ridge(NamedTuple):
    """`penalty` + Σ weight · z². Within a group, `weight` must not vary."""

    penalty: Penalty
    weight: Tensor

    def value(self, codes: Tensor) -> Tensor:
        return self.penalty.value(codes) + per_sample(self.weight * codes * codes)

    def prox(self, values: Tensor, step: Tensor = 1.0) -> Tensor:
        return self.penalty.prox(values, step) / (1 + 2 * step * self.weight)
