"""Finding the rows that repeat each other. Scored by its own copy, any label would look right."""

from typing import Any

import numpy as np

from keras_contrast._types import Array
from keras_contrast.training._ridge.regression import pieces

_SKETCH_WIDTH, _MOST_COPIES = 16, 256
# Relative to the usual distance between two rows of a class, and to the spread of all rows.
_NEAR, _SAME = 0.1, 1e-4


def copy_groups(
    features: Any, labels: Array, rows: Array, usable: Array, specimens: Array | None = None
) -> list[Array]:
    """Disjoint groups: each is one of `rows`, with its copies among the `usable` ones.

    Rows with the same number in `specimens` count as copies.
    """
    from scipy.spatial import KDTree

    # A few random directions keep distances well enough to tell a copy from a neighbour.
    directions = np.random.default_rng(0).normal(size=(features.shape[1], _SKETCH_WIDTH))
    sketch = np.concatenate([features[part] @ directions for part in pieces(len(labels))])
    if not np.isfinite(sketch).all():
        raise ValueError("The features of `x` must be finite. Received: NaN or infinite values")
    same = _SAME * np.sqrt(sketch.var(0).sum()) + np.finfo("float32").tiny
    radii = {
        label: max(same, _NEAR * _usual_distance(sketch[labels == label]))
        for label in np.unique(labels[rows])
    }
    tree, free, groups = KDTree(sketch), usable.copy(), []
    for row in rows:
        if not free[row]:
            continue
        near = np.array(tree.query_ball_point(sketch[row], radii[labels[row]], return_sorted=True))
        is_same = np.linalg.norm(sketch[near] - sketch[row], axis=1) <= same
        copies = near[free[near] & ((labels[near] == labels[row]) | is_same)]
        group = np.union1d(copies[:_MOST_COPIES], row)
        if specimens is not None:
            group = np.union1d(group, np.flatnonzero(free & (specimens == specimens[row])))
        groups.append(group)
        # Copies past the limit stay unscored, as their twins would vouch for them.
        free[group] = free[copies] = False
    return sorted(groups, key=len)


def _usual_distance(points: Array) -> float:
    return float(2**0.5 * np.median(np.linalg.norm(points - np.median(points, 0), axis=1)))
