"""Arrays, cut into batches for Keras in an order that the caller chooses."""

import math
from typing import Any

import keras
import numpy as np

from keras_contrast import _batches, _checks
from keras_contrast._types import Array


def are_arrays(data: tuple[Any, ...]) -> bool:
    """Whether `(x, y, sample_weight)` holds dense arrays, and no stream."""
    parts = [part for part in keras.tree.flatten(data) if part is not None]
    return data[0] is not None and all(hasattr(part, "__array__") for part in parts)


class ArrayBatches(keras.utils.PyDataset):
    """Batches of the `rows` of `(x, y, sample_weight)`, by default of all. Nothing else is copied.

    The defaults of `batch_size` and `steps`, and the cast of floats, are those of `fit`.
    """

    def __init__(
        self,
        data: tuple[Any, ...],
        batch_size: int | None = None,
        steps: int | None = None,
        rows: slice = slice(None),
    ) -> None:
        super().__init__()
        data = data[:1] if data[1] is None else data[:2] if data[2] is None else data
        self._data = keras.tree.map_structure(_batches.to_numpy, keras.tree.lists_to_tuples(data))
        lengths = [len(part) for part in keras.tree.flatten(self._data)]
        if len(set(lengths)) > 1 or not lengths[0]:
            expected = "the same for `x`, `y` and `sample_weight`, and at least one"
            raise _checks.invalid("lengths", lengths, expected)
        self._rows = self._order = np.arange(lengths[0])[rows]
        self._size = batch_size or (math.ceil(len(self._rows) / steps) if steps else 32)

    @property
    def common_size(self) -> int | None:
        """The size of every batch, unless the last is shorter."""
        return None if len(self._rows) % self._size else self._size

    def shuffle(self, *seeds: int) -> None:
        self._order = np.random.default_rng(seeds).permutation(self._rows)

    def __len__(self) -> int:
        return math.ceil(len(self._rows) / self._size)

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        rows = self._order[index * self._size : (index + 1) * self._size]

        def take(part: Array) -> Array:
            dtype = keras.config.floatx() if part.dtype.kind in "fO" else part.dtype
            return np.asarray(part[rows], dtype)

        return keras.tree.map_structure(take, self._data)
