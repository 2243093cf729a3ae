"""Weighted ridge regression with a free bias, and each row's prediction by all the other rows."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_contrast._types import Array

_LINES_AT_ONCE = 4096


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

    def solve(self, ridges: Sequence[float]) -> list[Solution]:
        count, width = self._features.shape
        return self._by_rows(ridges) if count <= width else self._by_columns(ridges)

    def _penalties(self, ridges: Sequence[float], products: Array) -> Array:
        size = float(products.trace() / np.count_nonzero(self._roots)) or 1.0
        # A smaller penalty would not outweigh the rounding errors of float32 products.
        return np.maximum(np.multiply(ridges, size), 1e-7 * np.linalg.norm(products))

    def _by_rows(self, ridges: Sequence[float]) -> list[Solution]:
        from scipy.linalg import cholesky, lapack

        count, width = self._features.shape
        gram = np.zeros((count, count))
        for columns in _pieces(width):
            block = self._block(slice(None), columns)
            gram += block @ block.T
        duals, left_out = [], []
        for penalty in self._penalties(ridges, gram):
            root = lapack.dtrtri(cholesky(gram + penalty * np.eye(count)))[0]
            duals.append(root @ (root.T @ (self._roots * self._targets)))
            # The second term accounts for the bias, which is not penalised.
            slack = (np.square(root).sum(1) - self._shares / penalty)[:, None] * self._roots
            left_out.append(self._targets - duals[-1] / np.where(slack == 0, 1, slack))
        blocks = (self._block(slice(None), columns).T for columns in _pieces(width))
        kernels = np.concatenate([block @ np.array(duals) for block in blocks], 1)
        return list(map(Solution, kernels, left_out))

    def _by_columns(self, ridges: Sequence[float]) -> list[Solution]:
        from scipy.linalg import eigh

        count, width = self._features.shape
        products, pull = np.zeros((width, width)), np.zeros((width, self._targets.shape[1]))
        for rows in _pieces(count):
            block = self._block(rows)
            products += block.T @ block
            pull += block.T @ (self._roots[rows] * self._targets[rows])
        penalties = self._penalties(ridges, products)
        # In place and in column order, this holds two such matrices, where NumPy's holds five.
        variances, basis = eigh(products.T, overwrite_a=True)
        del products
        gains = 1 / (variances + penalties[:, None])
        kernels = gains[..., None] * (basis.T @ pull)
        left_out = np.empty((len(ridges), *self._targets.shape))
        for rows in _pieces(count):
            rotated = (self._features[rows] - self.mean).astype("float32") @ basis.astype("float32")
            leverage = gains @ np.square(rotated * self._roots[rows]).T + self._shares[rows]
            residuals = self._targets[rows] - rotated @ kernels
            left_out[:, rows] = self._targets[rows] - residuals / (1 - leverage[..., None])
        return list(map(Solution, basis @ kernels, left_out))
