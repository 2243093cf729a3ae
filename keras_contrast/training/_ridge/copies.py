"""Finding the rows that repeat each other. Scored by its own copy, any label would look right."""

from typing import Any

import numpy as np

from keras_contrast._types import Array
from keras_contrast.training._ridge.regression import pieces

_SKETCH_WIDTH, _MOST_COPIES = 16, 256
# Relative to the usual distance between two rows of a class, and to the spread of all rows.
_NEAR, _SAME = 0.1, 1e-4


def copy_groups(features: Any, labels: Array, rows: Array, usable: Array) -> list[Array]:
    """Disjoint groups that cover `rows`: each is a row, and its copies among the `usable` ones."""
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
        distances, near = tree.query(
            sketch[row], _MOST_COPIES, distance_upper_bound=radii[labels[row]]
        )
        distances, near = distances[near < len(labels)], near[near < len(labels)]
        is_copy = free[near] & ((labels[near] == labels[row]) | (distances <= same))
        groups.append(np.union1d(near[is_copy], row))
        free[groups[-1]] = False
    return sorted(groups, key=len)


def _usual_distance(points: Array) -> float:
    return float(2**0.5 * np.median(np.linalg.norm(points - np.median(points, 0), axis=1)))
