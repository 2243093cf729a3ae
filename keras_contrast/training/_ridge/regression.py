"""Weighted ridge regression with a free bias, and each group's prediction by the other rows."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_contrast._types import Array

_LINES_AT_ONCE = 2048
# A solve holds a few square matrices. Larger ones than this stay in float32.
LARGEST_DOUBLE_SIDE = 10_000


class Solution(NamedTuple):
    """Predictions are `(features − mean) @ kernel`, for targets less their mean.

    Attributes:
        left_out: For each row of the groups in turn, its prediction by a fit without its group.
        slack: The share of that prediction's error that remains in the fit to all rows.
    """

    kernel: Array
    left_out: Array
    slack: Array


def pieces(count: int) -> Iterator[slice]:
    return (slice(first, first + _LINES_AT_ONCE) for first in range(0, count, _LINES_AT_ONCE))


def _stacked(groups: Sequence[Array]) -> Iterator[Array]:
    """Neighbouring groups of one size, as the rows of small arrays."""
    for size, alike in itertools.groupby(groups, len):
        while stack := list(itertools.islice(alike, max(1, _LINES_AT_ONCE // size))):
            yield np.stack(stack)


def _products(stacks: Array) -> Array:
    return stacks @ stacks.swapaxes(1, 2)


class Regression:
    """Reads `features` in pieces. A ridge is relative to the centred rows' mean square length."""

    def __init__(self, features: Any, targets: Array, weights: Array) -> None:
        self._features, self._shares = features, weights / weights.sum()
        self._roots = np.sqrt(weights / weights[weights > 0].mean())[:, None]
        self.targets = targets - self._shares @ targets
        parts = [self._shares[rows] @ features[rows] for rows in pieces(len(targets))]
        self.mean: Array = np.sum(parts, 0)

    def _block(self, rows: slice, columns: slice = slice(None)) -> Array:
        block = self._features[rows, columns] - self.mean[columns].astype("float32")
        return block * self._roots[rows].astype("float32")

    def solve(self, ridges: Sequence[float], groups: Sequence[Array]) -> list[Solution]:
        """Each of `groups` lists rows of positive weight, to predict from all the others."""
        count, width = self._features.shape
        by_rows = count <= min(width, LARGEST_DOUBLE_SIDE)
        return self._by_rows(ridges, groups) if by_rows else self._by_columns(ridges, groups)

    def _penalties(self, ridges: Sequence[float], products: Array, rounding: float) -> Array:
        size = float(products.trace() / np.count_nonzero(self._roots)) or 1.0
        # A smaller penalty would not outweigh the rounding errors of float32 products.
        norm = np.sqrt(np.einsum("ij,ij", products, products, dtype="float64"))
        if not np.isfinite(norm):
            raise ValueError("The features of `x` are too large: their squares overflow float32.")
        return np.maximum(np.multiply(ridges, size), rounding * norm)

    def _left_out(self, rows: Array, slack: Array, residuals: Array) -> tuple[Array, Array]:
        """For stacked groups. `slack` is their block of 1 − the hat matrix, without the bias."""
        roots, shares = self._roots[rows], np.sqrt(self._shares[rows])
        # The last term keeps a group that holds every row solvable.
        slack = slack - shares[:, :, None] * shares[:, None] + 1e-12 * np.eye(rows.shape[1])
        predictions = self.targets[rows] - np.linalg.solve(slack, roots * residuals) / roots
        return predictions.reshape(rows.size, -1), (slack @ roots / roots).ravel()

    def _by_rows(self, ridges: Sequence[float], groups: Sequence[Array]) -> list[Solution]:
        from scipy.linalg import cholesky, lapack

        count, width = self._features.shape
        gram = np.zeros((count, count))
        for columns in pieces(width):
            block = self._block(slice(None), columns)
            gram += block @ block.T
        duals, left_out = [], []
        for penalty in self._penalties(ridges, gram, 1e-7):
            root = lapack.dtrtri(cholesky(gram + penalty * np.eye(count)))[0]
            duals.append(root @ (root.T @ (self._roots * self.targets)))
            residuals = penalty * duals[-1] / np.where(self._roots == 0, 1, self._roots)
            parts = [
                self._left_out(rows, penalty * _products(root[rows]), residuals[rows])
                for rows in _stacked(groups)
            ]
            left_out.append(map(np.concatenate, zip(*parts, strict=True)))
        blocks = (self._block(slice(None), columns).T for columns in pieces(width))
        kernels = np.concatenate([block @ np.array(duals) for block in blocks], 1)
        return [Solution(kernel, *parts) for kernel, parts in zip(kernels, left_out, strict=True)]

    def _by_columns(self, ridges: Sequence[float], groups: Sequence[Array]) -> list[Solution]:
        from scipy.linalg import blas

        count, width = self._features.shape
        # The lower triangle holds the products, and the upper one each factor in turn. In column
        # order, BLAS and LAPACK work in place.
        products = np.zeros((width, width), "float32", "F")
        pull = np.zeros((width, self.targets.shape[1]))
        for rows in pieces(count):
            block = self._block(rows)
            products = blas.ssyrk(1.0, block.T, 1.0, products, lower=True, overwrite_c=True)
            pull += block.T @ (self._roots[rows] * self.targets[rows])
        rounding = 1e-6
        if width <= LARGEST_DOUBLE_SIDE:
            products, rounding = products.astype("float64"), 1e-7
        diagonal, solutions = products.diagonal().copy(), []
        for penalty in self._penalties(ridges, products, rounding):
            for column in range(width):
                products[:column, column] = products[column, :column]
            np.fill_diagonal(products, diagonal + penalty)
            solutions.append(self._solution(products, pull, groups))
        return solutions

    def _solution(self, matrix: Array, pull: Array, groups: Sequence[Array]) -> Solution:
        from scipy.linalg import cho_factor, cho_solve, solve_triangular

        root, _ = cho_factor(matrix, overwrite_a=True, check_finite=False)
        kernel = cho_solve((root, False), pull.astype(root.dtype), check_finite=False)
        root, parts = root.astype("float32", copy=False), []
        for rows in _stacked(groups):
            centred = self._features[rows.ravel()] - self.mean.astype("float32")
            residuals = self.targets[rows] - (centred @ kernel).reshape(*rows.shape, -1)
            white = solve_triangular(root, centred.T, "T", overwrite_b=True, check_finite=False)
            hat = _products(white.T.reshape(*rows.shape, -1) * self._roots[rows])
            parts.append(self._left_out(rows, np.eye(rows.shape[1]) - hat, residuals))
        return Solution(kernel, *map(np.concatenate, zip(*parts, strict=True)))
