"""A checked problem and its solution, as the methods exchange them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from keras_contrast._sparse import Convolution
from keras_contrast._types import Array, Shape

# `tolerance` is relative to the minimum, or to this share of ‖x‖² if the minimum is smaller.
NEGLIGIBLE = 1e-8


class Lasso(NamedTuple):
    """‖mask · (x − Dz)‖² + Σ l1 · |z| + l2 · ‖z‖², for rows or for images.

    `x` is float32 or float64 and zero where masked. `l1` has a value for each atom, and `groups`
    counts from zero without gaps.
    """

    x: Array
    dictionary: Array
    l1: Array
    l2: float
    positive: bool
    groups: Array | None
    padding: str
    mask: Array | None
    start: Array | None
    tolerance: float
    max_iterations: int

    @property
    def code_shape(self) -> Shape:
        return code_shape(self.x, self.dictionary, self.padding)

    def value(self, codes: Array) -> Array:
        """The objective in float64, for rows without groups."""
        codes = codes.astype("float64")
        error = (self.x - codes @ self.dictionary) * (1 if self.mask is None else self.mask)
        objective: Array = (error**2).sum(1) + (self.l1 * abs(codes) + self.l2 * codes**2).sum(1)
        return objective

    def of(self, rows: Array | slice) -> "Lasso":
        """The same problem for some of the samples."""
        mask, start = (None if part is None else part[rows] for part in (self.mask, self.start))
        return self._replace(x=self.x[rows], mask=mask, start=start)


class Solution(NamedTuple):
    """Each field has an entry for each sample."""

    codes: Array
    objective: Array
    gap: Array
    iterations: Array
    solved: Array

    @classmethod
    def empty(cls, code_shape: Shape, dtype: Any) -> "Solution":
        figures = (np.zeros(code_shape[0], kind) for kind in (float, float, int, bool))
        return cls(np.zeros(code_shape, dtype), *figures)

    def retry(self, solve: Callable[[Array], "Solution"]) -> None:
        """Take `solve(rows)` for the samples that are not solved, where it does better."""
        if len(rows := np.flatnonzero(~self.solved)):
            other = solve(rows)
            better = other.solved | ~(other.gap >= self.gap[rows])
            for old, new in zip(self, other, strict=True):
                old[rows[better]] = new[better]


def code_shape(x: Array, dictionary: Array, padding: str) -> Shape:
    sides = Convolution(dictionary, padding).code_size(x.shape[1:-1])
    return (len(x), *sides, len(dictionary))


def atom_lengths(dictionary: Array) -> Array:
    """What to divide each atom by for unit length; 1 for a zero atom."""
    lengths = np.linalg.norm(dictionary.reshape(len(dictionary), -1), axis=1)
    return np.where(lengths > 0, lengths, 1)
