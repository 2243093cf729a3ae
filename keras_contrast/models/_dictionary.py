"""The learned dictionary of `DPSD`, and the replacement of its dead atoms."""

from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.lib.stride_tricks import sliding_window_view

from keras_contrast._ops.precision import widen
from keras_contrast._types import Array, Shape, Tensor
from keras_contrast.layers._weights import scaled

# An atom this close to an earlier one adds nothing.
_DUPLICATE_COSINE = 0.99


class _UnitAtoms(keras.constraints.Constraint):
    def __init__(self, support: Array) -> None:
        self.support = support

    def __call__(self, atoms: Tensor) -> Tensor:
        atoms = scaled(atoms, self.support)
        energy = ops.sum(atoms * atoms, tuple(range(1, len(atoms.shape))), keepdims=True)
        return atoms * ops.rsqrt(ops.maximum(energy, 1e-20))


class Dictionary(keras.layers.Layer):
    """Atoms of unit length, `(units, features)` or `(units, h, w, c)`, zero where unconnected."""

    def __init__(self, seed: int | None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.seed = seed

    def create(self, shape: Shape, connection_table: Array) -> None:
        self.support = connection_table.T.reshape(shape[0], *[1] * (len(shape) - 2), -1)
        self._normalize = _UnitAtoms(self.support)
        noise = keras.initializers.RandomNormal(seed=self.seed)
        self.stored = self.add_weight(
            name="atoms",
            shape=shape,
            initializer=lambda shape, dtype: self._normalize(noise(shape, dtype)),
            constraint=self._normalize,
            autocast=False,
        )
        self.built = True

    @property
    def atoms(self) -> Tensor:
        # Constraints do not run in `set_weights`, nor after weight averaging.
        return widen(self._normalize(self.stored))


def dead_atoms(atoms: Array, codes: Array) -> Array:
    """The indices of atoms that no code uses, or that repeat an earlier atom."""
    flat = atoms.reshape(len(atoms), -1)
    repeated = (np.abs(np.tril(flat @ flat.T, -1)) > _DUPLICATE_COSINE).any(1)
    return np.flatnonzero(repeated | ~codes.reshape(-1, len(atoms)).any(0))


def replacements(residuals: Array, support: Array, atom_shape: Shape) -> Array:
    """Unit atoms, one for each row of `support` while they last, from the largest residuals."""
    if residuals.ndim == 4:
        # Windows that do not overlap keep one edge from filling every vacancy.
        height, width = atom_shape[:2]
        windows = sliding_window_view(residuals, atom_shape, (1, 2, 3))[:, ::height, ::width]
        residuals = windows.reshape(-1, *atom_shape)
    energy = np.square(residuals).reshape(len(residuals), -1).sum(1)
    worst = residuals[np.argsort(-energy)[: len(support)]]
    atoms = worst * support[: len(worst)]
    lengths = np.linalg.norm(atoms.reshape(len(atoms), -1), axis=1)
    return (atoms.T / np.maximum(lengths, 1e-20)).T


def coverage(sides: Shape, window: Shape) -> Array:
    """`(h, w, 1)`: how many atoms cover each pixel, relative to the best covered one."""
    down, across = (
        np.convolve(np.ones(side - size + 1), np.ones(size))
        for side, size in zip(sides, window, strict=True)
    )
    return np.outer(down / down.max(), across / across.max())[..., None]
