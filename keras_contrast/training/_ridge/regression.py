"""Weighted ridge regression with a free bias, and each row's prediction by all the other rows."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_contrast._types import Array

_LINES_AT_ONCE = 2048
# A solve holds a few square matrices. Larger ones than this stay in float32.
LARGEST_DOUBLE_SIDE = 10_000


class Solution(NamedTuple):
    """Predictions are `(features − mean) @ kernel`, for targets less their mean."""

    kernel: Array
    left_out: Array


def _pieces(count: int) -> Iterator[slice]:
    return (slice(first, first + _LINES_AT_ONCE) for first in range(0, count, _LINES_AT_ONCE))


class Regression:
    """Reads `features` in pieces. A ridge is relative to the centred rows' mean square length."""

    def __init__(self, features: Any, targets: Array, weights: Array) -> None:
        self._features, self._shares = features, weights / weights.sum()
        self._roots = np.sqrt(weights / weights[weights > 0].mean())[:, None]
        self._targets = targets - self._shares @ targets
        parts = [self._shares[rows] @ features[rows] for rows in _pieces(len(targets))]
        self.mean: Array = np.sum(parts, 0)
        if not np.isfinite(self.mean).all():
            raise ValueError("The features of `x` must be finite. Received: NaN or infinite values")

    def _block(self, rows: slice, columns: slice = slice(None)) -> Array:
        block = self._features[rows, columns] - self.mean[columns].astype("float32")
        return block * self._roots[rows].astype("float32")

    def solve(self, ridges: Sequence[float], scored: Array) -> list[Solution]:
        """`scored` lists the rows to predict from the others."""
        count, width = self._features.shape
        by_rows = count <= min(width, LARGEST_DOUBLE_SIDE)
        return self._by_rows(ridges, scored) if by_rows else self._by_columns(ridges, scored)

    def _penalties(self, ridges: Sequence[float], products: Array, rounding: float) -> Array:
        size = float(products.trace() / np.count_nonzero(self._roots)) or 1.0
        # A smaller penalty would not outweigh the rounding errors of float32 products.
        norm = np.sqrt(np.einsum("ij,ij", products, products, dtype="float64"))
        if not np.isfinite(norm):
            raise ValueError("The features of `x` are too large: their squares overflow float32.")
        return np.maximum(np.multiply(ridges, size), rounding * norm)

    def _by_rows(self, ridges: Sequence[float], scored: Array) -> list[Solution]:
        from scipy.linalg import cholesky, lapack

        count, width = self._features.shape
        gram = np.zeros((count, count))
        for columns in _pieces(width):
            block = self._block(slice(None), columns)
            gram += block @ block.T
        duals, left_out = [], []
        for penalty in self._penalties(ridges, gram, 1e-7):
            root = lapack.dtrtri(cholesky(gram + penalty * np.eye(count)))[0]
            duals.append(root @ (root.T @ (self._roots * self._targets)))
            # The second term accounts for the bias, which is not penalised.
            slack = (np.square(root).sum(1) - self._shares / penalty)[:, None] * self._roots
            left_out.append((self._targets - duals[-1] / np.where(slack == 0, 1, slack))[scored])
        blocks = (self._block(slice(None), columns).T for columns in _pieces(width))
        kernels = np.concatenate([block @ np.array(duals) for block in blocks], 1)
        return list(map(Solution, kernels, left_out))

    def _by_columns(self, ridges: Sequence[float], scored: Array) -> list[Solution]:
        from scipy.linalg import blas

        count, width = self._features.shape
        # The lower triangle holds the products, and the upper one each factor in turn. In column
        # order, BLAS and LAPACK work in place.
        products = np.zeros((width, width), "float32", "F")
        pull = np.zeros((width, self._targets.shape[1]))
        for rows in _pieces(count):
            block = self._block(rows)
            products = blas.ssyrk(1.0, block.T, 1.0, products, lower=True, overwrite_c=True)
            pull += block.T @ (self._roots[rows] * self._targets[rows])
        rounding = 1e-6
        if width <= LARGEST_DOUBLE_SIDE:
            products, rounding = products.astype("float64"), 1e-7
        diagonal, solutions = products.diagonal().copy(), []
        for penalty in self._penalties(ridges, products, rounding):
            for column in range(width):
                products[:column, column] = products[column, :column]
            np.fill_diagonal(products, diagonal + penalty)
            solutions.append(self._solution(products, pull, scored))
        return solutions

    def _solution(self, matrix: Array, pull: Array, scored: Array) -> Solution:
        from scipy.linalg import cho_factor, cho_solve, solve_triangular

        root, _ = cho_factor(matrix, overwrite_a=True, check_finite=False)
        kernel = cho_solve((root, False), pull.astype(root.dtype), check_finite=False)
        root, left_out = root.astype("float32", copy=False), []
        for piece in _pieces(len(scored)):
            rows = scored[piece]
            centred = self._features[rows] - self.mean.astype("float32")
            residuals = self._targets[rows] - centred @ kernel
            white = solve_triangular(root, centred.T, "T", overwrite_b=True, check_finite=False)
            leverage = np.einsum("fn,fn->n", white, white, dtype="float64")[:, None]
            leverage = leverage * self._roots[rows] ** 2 + self._shares[rows, None]
            left_out.append(self._targets[rows] - residuals / (1 - leverage))
        return Solution(kernel, np.concatenate(left_out))
