"""Connection tables: which input channels feed which units."""

from typing import Any

import numpy as np

from keras_contrast import _checks
from keras_contrast._types import Array


def parse(connections: Any) -> int | Array | None:
    if connections is None:
        return None
    if np.ndim(connections) == 0:
        return _checks.integer("connections", connections)
    table = np.array(connections)
    if table.ndim != 2 or not np.isin(table, (0, 1)).all() or not table.any(0).all():
        raise ValueError(
            "`connections` must be a fan-in, or a boolean (in_channels, units) table that gives "
            f"every unit an input. Received: connections={np.array2string(table, threshold=12)}"
        )
    return table.astype(bool)


def resolve(connections: int | Array | None, channels: int, units: int, seed: int | None) -> Array:
    if connections is None:
        return np.ones((channels, units), bool)
    if isinstance(connections, np.ndarray):
        if connections.shape != (channels, units):
            raise ValueError(
                f"`connections` must have the shape (in_channels, units) = {(channels, units)}. "
                f"Received: connections.shape={connections.shape}"
            )
        return connections
    if connections > channels:
        raise _checks.invalid("connections", connections, f"at most the {channels} input channels")
    # Saved models redraw the table from its seed, and only `RandomState` has a frozen stream.
    random = np.random.RandomState(seed or 0)
    table = np.zeros((channels, units), bool)
    for unit in range(units):
        least_used = np.argsort(table.sum(1) + random.random_sample(channels))
        table[least_used[:connections], unit] = True
    return table
