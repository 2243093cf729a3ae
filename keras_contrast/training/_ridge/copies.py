"""Finding the rows that repeat each other. Scored by its own copy, any label would look right."""

from typing import Any

import numpy as np

from keras_contrast._types import Array
from keras_contrast.training._ridge.regression import pieces

_SKETCH_WIDTH, _TREE_WIDTH, _MOST_COPIES = 256, 16, 256
# Relative to the usual distance between two rows of a class, and to the spread of all rows.
_NEAR, _SAME = 0.1, 1e-4
# More rows than this that resemble each other are a kind within their class, not one specimen.
_MOST_VIEWS = 12
# Views are this much closer, in squared distance, than strangers come by chance.
_MARGIN, _ROWS_FOR_CHANCE = 0.8, 1000
# Among independent pictures, up to this share of the rows seem to have another view.
_CHANCE_SHARE = 0.2


def copy_groups(features: Any, labels: Array, rows: Array, usable: Array) -> list[Array]:
    """Disjoint groups that cover `rows`: each is a row, and its copies among the `usable` ones.

    Other views of its specimen, such as other exposures, count as copies.
    """
    from scipy.spatial import KDTree

    # A few random directions keep distances well enough to tell a copy from a neighbour.
    directions = np.random.default_rng(0).normal(size=(features.shape[1], _SKETCH_WIDTH))
    wide = np.concatenate([features[part] @ directions for part in pieces(len(labels))])
    if not np.isfinite(wide).all():
        raise ValueError("The features of `x` must be finite. Received: NaN or infinite values")
    sketch, specimens = wide[:, :_TREE_WIDTH], _specimens(wide, labels, rows)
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
        groups.append(
            np.union1d(near[is_copy], np.flatnonzero(free & (specimens == specimens[row])))
        )
        free[groups[-1]] = False
    return sorted(groups, key=len)


def _specimens(points: Array, labels: Array, rows: Array) -> Array:
    """A number for each row, shared by the few that depart from their class's mean in one way.

    Rows of different classes show how alike such departures are by chance.
    """
    from scipy.sparse import coo_array, csgraph

    departures = np.empty(points.shape, "float32")
    for label in np.unique(labels):
        centred = points[labels == label] - points[labels == label].mean(0)
        departures[labels == label] = centred / (np.sqrt(np.square(centred).sum(1).mean()) or 1)
    lengths = np.square(departures).sum(1) + 1e-6

    def likeness(some: Array, others: Array) -> Array:
        return 2 * departures[some] @ departures[others].T / (lengths[some, None] + lengths[others])

    sample = np.random.default_rng(0).permutation(rows)[:_ROWS_FOR_CHANCE]
    strangers = likeness(sample, sample) * (labels[sample, None] != labels[sample])
    least = 1 - _MARGIN * (1 - np.quantile(strangers.max(1), 0.95))
    links = [(row, row) for row in rows]
    for label in np.unique(labels[rows]):
        own, members = rows[labels[rows] == label], np.flatnonzero(labels == label)
        for some in np.array_split(own, 1 + len(own) // 128):
            for row, alike in zip(some, likeness(some, members) > least, strict=True):
                links += [(row, other) for other in members[alike][: _MOST_VIEWS + 1]]
    graph = coo_array((np.ones(len(links)), np.transpose(links)), (len(labels),) * 2)
    found = csgraph.connected_components(graph)[1]
    sizes = np.bincount(found)[found]
    few = (sizes <= _MOST_VIEWS) & (sizes < np.bincount(labels)[labels])
    few &= np.mean((few & (sizes > 1))[rows]) > _CHANCE_SHARE
    return np.where(few, found, -1 - np.arange(len(labels)))


def _usual_distance(points: Array) -> float:
    return float(2**0.5 * np.median(np.linalg.norm(points - np.median(points, 0), axis=1)))
