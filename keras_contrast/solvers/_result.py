"""What the solvers return, and how they say that they fell short."""

from typing import Any, NamedTuple

from keras_contrast._types import Array


class ConvergenceWarning(UserWarning):
    """A solver stopped before it reached its tolerance."""


class _Fields(NamedTuple):
    codes: Array
    objective: Array
    iterations: int
    converged: bool


class SparseCodeResult(_Fields):
    """What `sparse_code` or `omp` found. It unpacks into the first four attributes.

    Attributes:
        codes: `(n, atoms)`, `(n, positions, atoms)` or `(n, rows, columns, atoms)`.
        objective: `(n,)`, the objective of each sample at `codes`.
        iterations: The most iterations that any sample took.
        converged: Whether every sample reached the tolerance.
        gap: `(n,)`, an upper bound on each objective's excess over its minimum.
    """

    gap: Array

    def __new__(
        cls,
        codes: Array,
        objective: Array,
        iterations: int,
        converged: bool,
        gap: Array | None = None,
    ) -> "SparseCodeResult":
        result = super().__new__(cls, codes, objective, iterations, converged)
        # No objective is negative, so each bounds its own excess.
        result.gap = objective if gap is None else gap
        return result

    @classmethod
    def _make(cls, iterable: Any) -> "SparseCodeResult":  # type: ignore[override]
        return cls(*iterable)

    def _replace(self, /, **changes: Any) -> "SparseCodeResult":
        return type(self)(**{**self._asdict(), "gap": self.gap, **changes})

    __replace__ = _replace
