"""Telling different images from copies, and from further shots of the same thing."""

import hashlib
from collections.abc import Iterable, Iterator

import numpy as np

from keras_contrast._types import Array

SKETCH_WIDTH = 64
_MOST_IMAGES, _PATIENCE, _SURVEYED = 10_000, 1000, 500


def without_repeats(images: Iterable[Array]) -> Iterator[Array]:
    """Up to 10,000 different images. A stream that only repeats itself counts as ended."""
    seen: set[bytes] = set()
    repeats = 0
    for image in images:
        digest = hashlib.sha256(image.tobytes()).digest()
        repeats = repeats + 1 if digest in seen else 0
        if not repeats:
            seen.add(digest)
            yield image
        if len(seen) == _MOST_IMAGES or repeats > _PATIENCE + len(seen):
            return


def sketches(images: Iterable[Array]) -> Array:
    """Short random projections, which keep the distances between images but not their exposure."""
    rows, signs = [np.zeros((0, SKETCH_WIDTH))], np.zeros(0)
    for image in images:
        values = np.ravel(image / (np.abs(image).mean() + 1e-12))
        if len(signs) != len(values):
            # This generator's numbers are fixed for good, and saved detectors hold sketches.
            signs = np.random.RandomState(0).choice(np.array([-1, 1], "float32"), len(values))
        signed = np.pad(values * signs, (0, -len(values) % SKETCH_WIDTH))
        rows.append(signed.reshape(-1, SKETCH_WIDTH).sum(0) / np.sqrt(len(values)))
    return np.vstack(rows).astype("float32")


def radius(points: Array) -> float:
    """Look-alikes are nearer than a third of the distance that a tenth of all pairs are within."""
    from scipy.spatial.distance import pdist

    rounding = 1e-4
    distances = pdist(points[:: -(-len(points) // _SURVEYED) or 1])
    distances = distances[distances > rounding]
    return max(float(np.quantile(distances, 0.1)) / 3 if len(distances) else 0.0, rounding)


def unlike(points: Array, others: Array, within: float) -> Array:
    """The rows of the `points` that are near none of the `others`."""
    from scipy.spatial import KDTree

    return np.flatnonzero(KDTree(others).query(points, distance_upper_bound=within)[0] > within)


def distinct(points: Array, within: float) -> Array:
    """The rows of the points that are near no earlier such point.

    Chains of near ones do not count: they would join all the places of a part that moves.
    """
    from scipy.spatial import KDTree

    tree, free = KDTree(points), np.ones(len(points), bool)
    for row, point in enumerate(points):
        if free[row]:
            free[[near for near in tree.query_ball_point(point, within) if near > row]] = False
    return np.flatnonzero(free)
