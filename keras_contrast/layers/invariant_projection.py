import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_contrast import _batches, _checks
from keras_contrast._ops.precision import widen
from keras_contrast._ops.products import times_transposed
from keras_contrast._saving import serializable
from keras_contrast._types import Array, Config, Shape, Tensor
from keras_contrast._weights import add_constant_weight

_MOST_PAIRS = 4000
_FAINTEST = 1e-4


@serializable
class InvariantProjection(keras.layers.Layer):
    """Damps the directions in which a vector changes between two views of one image.

    `y = x − Σ (x·vᵢ) vᵢ · cᵢ / (cᵢ + ridge · t)`

    The `vᵢ` are the principal directions of the differences between two views of one image, with
    variances `cᵢ`, and `t` is the total variance. A few labels cannot teach a classifier to ignore
    such changes, but unlabelled images can. `training.pretrain` adapts the layer to crops, mirror
    images and changes of saturation and white balance; until then it passes its input on. A sample
    of several axes counts as one vector, and keeps its shape. Nothing is removed altogether, so
    `training.fit_ridge_classifier` can undo the damping for classes that differ by such a change.

    Args:
        directions: The most directions to damp.
        ridge: The share of the total variance at which a direction is halved.

    Examples:
        >>> layer = InvariantProjection(1)
        >>> layer.adapt([[1.0, 5.0], [2.0, -5.0]], [[1.0, -5.0], [2.0, 5.0]])
        >>> ops.convert_to_numpy(layer(np.array([[3.0, 4.0]]))).round(1)
        array([[3., 0.]], dtype=float32)
    """

    def __init__(self, directions: int = 512, *, ridge: float = 1e-3, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.directions = _checks.integer("directions", directions)
        self.ridge = _checks.positive("ridge", ridge)
        self.input_spec = keras.InputSpec(min_ndim=2)

    def build(self, input_shape: Shape) -> None:
        if None in input_shape[1:]:
            raise _checks.invalid("input_shape", input_shape, "a batch of samples of known size")
        self.input_spec = keras.InputSpec(shape=(None, *input_shape[1:]))
        self.size = math.prod(input_shape[1:])
        shape = (self.size, self.directions)
        self._basis = add_constant_weight(self, "basis", 0, shape, trainable=False)

    def adapt(self, first: Any, second: Any, *, ridge: float | None = None) -> None:
        """Fit to two arrays of inputs, whose samples are views of the same images.

        At most 4,000 pairs are used, evenly spaced. `ridge` replaces the layer's for this fit.
        """
        ridge = self.ridge if ridge is None else _checks.positive("ridge", ridge)
        first, second = _batches.to_numpy(first), _batches.to_numpy(second)
        if first.ndim < 2 or first.shape != second.shape or len(first) < 2:
            raise ValueError(
                "`first` and `second` must share a shape (n, ...), with n at least 2. "
                f"Received: first.shape={first.shape}, second.shape={second.shape}"
            )
        rows = np.linspace(0, len(first) - 1, min(len(first), _MOST_PAIRS)).round().astype(int)
        first, second = (x[rows].astype("float32") for x in (first, second))
        if not np.isfinite(changes := (first - second) / np.float32(2 * len(first)) ** 0.5).all():
            raise ValueError("`first` and `second` must be finite. Received: NaN or infinity")
        if not self.built:
            self.build(first.shape)
        changes = changes.reshape(len(changes), -1)
        variances, mixtures = np.linalg.eigh((changes @ changes.T).astype("float64"))
        variances, mixtures = variances[-self.directions :], mixtures[:, -self.directions :]
        floor = ridge * (first.var(0).sum() + second.var(0).sum()) / 2 or 1.0
        basis = changes.T @ (mixtures / np.sqrt(variances.clip(0) + floor)).astype("float32")
        self._basis.assign(np.pad(basis, [(0, 0), (0, self.directions - len(variances))]))

    def restore(self, rows: Array) -> Array:
        """Undo the damping in a NumPy matrix whose first `size` columns are the layer's output."""
        basis, rows = self._basis.numpy().astype("float32", copy=False), np.array(rows, "float32")
        kept = (1 - np.einsum("ij,ij->j", basis, basis)).clip(_FAINTEST)
        rows[:, : self.size] += (rows[:, : self.size] @ basis / kept) @ basis.T
        return rows

    def call(self, inputs: Tensor) -> Tensor:
        x, basis = widen(ops.cast(inputs, self.compute_dtype)), widen(self._basis)
        amounts = ops.matmul(ops.reshape(x, (-1, basis.shape[0])), basis)
        nuisance = ops.reshape(times_transposed(amounts, basis), (-1, *x.shape[1:]))
        return ops.cast(x - nuisance, self.compute_dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> Config:
        return {**super().get_config(), "directions": self.directions, "ridge": self.ridge}
