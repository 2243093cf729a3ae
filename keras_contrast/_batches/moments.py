"""The mean and covariance of a stream of rows."""

from collections.abc import Iterable

import numpy as np

from keras_contrast._types import Array


def mean_and_covariance(batches: Iterable[Array]) -> tuple[Array, Array]:
    count, origin, total, products = 0, np.zeros(()), np.zeros(()), np.zeros(())
    for batch in batches:
        rows = np.asarray(batch, "float64")
        if not np.isfinite(rows).all():
            raise ValueError("`data` must be finite. Received: NaN or infinite values")
        if not count and len(rows):
            # Sums about a nearby point do not cancel, however large the mean.
            origin = rows.mean(0)
        rows = rows - origin
        count, total, products = count + len(rows), total + rows.sum(0), products + rows.T @ rows
    if count < 2:
        raise ValueError(f"`data` must hold at least 2 samples. Received: {count}")
    shift = total / count
    return origin + shift, products / count - np.outer(shift, shift)
