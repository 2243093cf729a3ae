"""Filters that come straight from the statistics of patches."""

from typing import Any

import numpy as np

from keras_contrast import _batches, _checks
from keras_contrast._batches.kmeans import spherical_kmeans
from keras_contrast._types import Array

_PATCHES_AT_ONCE = 5000
_ROUNDING = 2e-6


def whitening_matrix(patches: Array, ridge: float, mixed: Array | bool = True) -> Array:
    """ZCA, with `ridge` times the mean variance added to each direction to keep noise down.

    `mixed` marks the pairs of values that may be combined, in blocks.
    """
    variances, basis = np.linalg.eigh(np.atleast_2d(np.cov(patches.T)) * mixed)
    scales = np.sqrt(variances.clip(0) + (ridge * variances.mean() or 1))
    return (basis / scales @ basis.T).astype("float32")


def without_means(rows: Array, name: str) -> Array:
    """Each row less its mean. What is left must be more than rounding errors."""
    centred = rows - rows.mean(1, keepdims=True) if rows.shape[1] > 1 else rows
    if np.ptp(centred, axis=0).max() <= _ROUNDING * np.abs(rows).max():
        raise ValueError(f"{name} must vary. Received: patches that differ in brightness at most")
    return centred


def with_contrast(rows: Array) -> Array:
    """The rows that are not nearly flat."""
    energy = np.square(rows).sum(1)
    if not energy.any():
        raise ValueError("The patches must vary. Received: flat ones only")
    return rows[energy > 0.1 * np.median(energy)]


def kmeans_filters(patches: Any, units: int, *, ridge: float = 1.0, rounds: int = 5) -> Array:
    """A convolution's kernel from spherical k-means on whitened patches.

    The whitening and the removal of each patch's mean are folded into the kernel, whose responses
    have unit variance.

    Args:
        patches: `(n, h, w, c)`, shuffled, as from `data.extract_patches`; at least `units`.
        units: The number of filters.
        ridge: What is added to each variance before whitening, relative to their mean.
        rounds: Rounds of k-means.

    Returns:
        `(h, w, c, units)`, for `Conv2D` or an encoder's `set_kernel`.

    Examples:
        >>> kmeans_filters(np.random.default_rng(0).random((500, 5, 5, 3)), 16).shape
        (5, 5, 3, 16)
    """
    patches = _batches.to_numpy(patches).astype("float32", copy=False)
    if patches.ndim != 4 or len(patches) < max(2, _checks.integer("units", units)):
        raise _checks.invalid("patches.shape", patches.shape, f"(n, h, w, c) with n ≥ {units}")
    if not np.isfinite(patches).all():
        raise ValueError("`patches` must be finite. Received: NaN or infinite values")
    rows = patches.reshape(len(patches), -1)
    rows = with_contrast(without_means(rows, "`patches`"))
    matrix = whitening_matrix(rows, _checks.positive("ridge", ridge))
    atoms = spherical_kmeans(rows @ matrix, units, _checks.integer("rounds", rounds), False)
    filters = matrix @ atoms.T
    filters -= filters.mean(0)
    return (filters / (rows[:_PATCHES_AT_ONCE] @ filters).std()).reshape(*patches.shape[1:], units)
