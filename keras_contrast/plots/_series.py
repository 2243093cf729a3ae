"""Reading the numbers that a plot is given."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from keras_contrast._types import Array


def as_vector(name: str, values: ArrayLike, length: int | None = None) -> Array:
    vector = np.asarray(values, "float64")
    if vector.shape[1:] not in ((), (1,)) or not vector.size or length not in (None, vector.size):
        raise ValueError(
            f"`{name}` must be a vector of {length or 'one or more'} numbers. "
            f"Received: {name}.shape={vector.shape}"
        )
    return vector.ravel()


def named_vectors(
    name: str, series: Mapping[str, ArrayLike], length: int | None = None
) -> dict[str, Array]:
    if not series:
        raise ValueError(f"`{name}` must have at least one entry. Received: {name}={{}}")
    return {key: as_vector(f"{name}[{key!r}]", values, length) for key, values in series.items()}
