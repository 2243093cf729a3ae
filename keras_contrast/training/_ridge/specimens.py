"""Which images show one specimen: as the user says, or as their features suggest."""

from typing import Any

import numpy as np

from keras_contrast import _batches, _checks
from keras_contrast._types import Array
from keras_contrast.training._ridge.regression import pieces

_SKETCH_WIDTH = 256
# More rows than this that resemble each other are a kind within their class.
_MOST_VIEWS = 12
# Views are this much closer, in squared distance, than strangers come by chance.
_MARGIN, _ROWS_FOR_CHANCE = 0.8, 1000
# Among independent pictures, up to this share of a class seems to have another view.
_CHANCE_SHARE = 0.2


def named_specimens(groups: Any, count: int) -> Array | None:
    """A number for each image, from the argument `groups`."""
    if groups is None:
        return None
    if (names := _batches.to_numpy(groups)).shape != (count,):
        raise _checks.invalid("groups.shape", names.shape, f"({count},), a name for each image")
    return np.unique(names, return_inverse=True)[1]


def suspected_specimens(features: Any, labels: Array, rows: Array) -> Array | None:
    """A number for each image, if many of `rows` come in small groups that look alike.

    Those may be views of one specimen, or a kind within their class. Features cannot tell which.
    """
    from scipy.sparse import csgraph, csr_array

    directions = np.random.default_rng(0).normal(size=(features.shape[1], _SKETCH_WIDTH))
    points = np.concatenate([features[rows[part]] @ directions for part in pieces(len(rows))])
    classes = [np.flatnonzero(labels[rows] == label) for label in np.unique(labels[rows])]
    for members in classes:
        points[members] -= points[members].mean(0)
        points[members] /= np.sqrt(np.square(points[members]).sum(1).mean()) or 1

    # Rows of different classes show how alike the departures from a class's mean are by chance.
    some = np.random.default_rng(0).permutation(len(rows))[:_ROWS_FOR_CHANCE]
    strangers = _likeness(points[some]) * (labels[rows[some], None] != labels[rows[some]])
    least = 1 - _MARGIN * (1 - np.quantile(strangers.max(1), 0.95))

    specimens, shares = np.arange(len(labels)), []
    for members in classes:
        found = csgraph.connected_components(csr_array(_likeness(points[members]) > least))[1]
        sizes, firsts = np.bincount(found)[found], np.unique(found, return_index=True)[1]
        grouped = (sizes > 1) & (sizes <= min(_MOST_VIEWS, len(members) - 1))
        specimens[rows[members[grouped]]] = rows[members[firsts[found[grouped]]]]
        shares.append(grouped.mean())
    return specimens if np.mean(shares) > _CHANCE_SHARE else None


def _likeness(points: Array) -> Array:
    """Between all pairs: 1 for equal points, and 0 for those at a right angle."""
    points = points.astype("float32")
    lengths = np.square(points).sum(1) + 1e-6
    return 2 * points @ points.T / (lengths[:, None] + lengths)
