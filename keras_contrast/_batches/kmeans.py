"""Clustering the directions of rows."""

import math

import numpy as np

from keras_contrast._types import Array

_ROWS_AT_ONCE = 5000


def unit_rows(rows: Array) -> Array:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-20)


def spherical_kmeans(
    rows: Array, count: int, rounds: int, either_sign: bool, support: Array | bool = True
) -> Array:
    """`count` unit directions within their `support`, started from the first shuffled `rows`."""
    from scipy import sparse

    directions = unit_rows(np.resize(rows[:count], (count, rows.shape[1])) * support)
    for _ in range(rounds):
        # Starting from the old direction keeps a cluster that wins nothing.
        centres = directions.copy()
        for part in np.array_split(rows, math.ceil(len(rows) / _ROWS_AT_ONCE)):
            likeness, index = part @ directions.T, np.arange(len(part))
            winners = (np.abs(likeness) if either_sign else likeness).argmax(1)
            members = (likeness[index, winners], (winners, index))
            centres += sparse.csr_array(members, (count, len(part))) @ part
        directions = unit_rows(centres * support)
    return directions
