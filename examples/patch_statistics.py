"""Filters that come straight from the statistics of flattened patches."""

import numpy as np

ROUNDS, PATCHES_AT_ONCE = 5, 5000


def whitening(patches: np.ndarray, ridge: float) -> np.ndarray:
    """ZCA, with `ridge` times the mean variance added to each direction to keep noise down."""
    variances, basis = np.linalg.eigh(np.cov(patches.T))
    scales = np.sqrt(variances.clip(0) + ridge * variances.mean())
    return (basis / scales @ basis.T).astype("float32")


def cluster_filters(patches: np.ndarray, count: int) -> np.ndarray:
    """`(features, count)`: spherical k-means after whitening, with responses of unit variance."""
    patches = patches - patches.mean(1, keepdims=True)
    energy = np.square(patches).sum(1)
    patches = patches[energy > 0.1 * np.median(energy)]
    matrix = whitening(patches, ridge=1.0)
    white = patches @ matrix
    centres = white[:count].copy()
    for _ in range(ROUNDS):
        directions = centres / np.linalg.norm(centres, axis=1, keepdims=True)
        centres = directions.copy()
        for part in np.array_split(white, -(-len(white) // PATCHES_AT_ONCE)):
            likeness = part @ directions.T
            np.add.at(centres, likeness.argmax(1), likeness.max(1, keepdims=True) * part)
    filters = matrix @ (centres / np.linalg.norm(centres, axis=1, keepdims=True)).T
    filters -= filters.mean(0)
    return filters / (patches[:PATCHES_AT_ONCE] @ filters).std()
