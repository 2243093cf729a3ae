"""The learned dictionary of `DPSD`."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_contrast import _batches, _checks
from keras_contrast._ops.precision import widen
from keras_contrast._types import Array, Shape, Tensor
from keras_contrast._weights import scaled
from keras_contrast.models.dpsd._layout import Layout


class _UnitAtoms(keras.constraints.Constraint):
    def __init__(self, support: Array) -> None:
        self.support = support

    def __call__(self, atoms: Tensor) -> Tensor:
        atoms = scaled(atoms, self.support)
        energy = ops.sum(atoms * atoms, tuple(range(1, len(atoms.shape))), keepdims=True)
        return atoms * ops.rsqrt(ops.maximum(energy, 1e-20))


def _checked(dictionary: Any) -> Array:
    atoms = _batches.to_numpy(dictionary)
    if atoms.ndim < 2 or atoms.dtype.kind not in "fiu" or not np.isfinite(atoms).all():
        raise ValueError(
            "`dictionary` must hold finite real numbers, with the atoms along its first axis. "
            f"Received: an array of shape {atoms.shape} and dtype {atoms.dtype}"
        )
    return atoms.astype("float32")


class Dictionary(keras.layers.Layer):
    """Unit atoms, `(units, features)` or `(units, *window, c)`, zero where unconnected."""

    def __init__(self, start: Any, learns: bool, seed: int | None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.start = None if start is None else _checked(start)
        self.learns, self.seed = learns, seed

    def create(self, layout: Layout, connection_table: Array) -> None:
        channels, units = connection_table.shape
        shape = (units, *layout.window, channels)
        start = None if self.start is None else layout.to_core(self.start)
        if start is not None and start.shape != shape:
            expected = layout.from_core(np.empty(shape)).shape
            raise _checks.invalid("dictionary.shape", layout.from_core(start).shape, str(expected))
        self.support = connection_table.T.reshape(units, *[1] * len(layout.window), channels)
        self._normalize = _UnitAtoms(self.support)
        noise = keras.initializers.RandomNormal(seed=self.seed)

        def initializer(shape: Shape, dtype: str) -> Tensor:
            atoms = noise(shape, dtype) if start is None else ops.convert_to_tensor(start, dtype)
            return self._normalize(atoms)

        self.stored = self.add_weight(
            name="atoms",
            shape=shape,
            initializer=initializer,
            constraint=self._normalize,
            trainable=self.learns,
            autocast=False,
        )
        self.built = True

    @property
    def atoms(self) -> Tensor:
        # Constraints do not run in `set_weights`, nor after weight averaging.
        return widen(self._normalize(self.stored))
