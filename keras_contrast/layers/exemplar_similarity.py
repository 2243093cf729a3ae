from typing import Any

import keras
import numpy as np
from keras import ops

from keras_contrast import _batches, _checks
from keras_contrast._ops.precision import widen
from keras_contrast._saving import serializable
from keras_contrast._types import Config, Shape, Tensor
from keras_contrast._weights import add_constant_weight
from keras_contrast.layers.adapting import AdaptingLayer

_TINY = 1e-12
_NEAREST_SHARE, _SMALLEST_CAP = 0.8, 0.01


def _unit_length(x: Tensor) -> Tensor:
    return x * ops.rsqrt(ops.sum(x * x, -1, keepdims=True) + _TINY)


@serializable
class ExemplarSimilarity(AdaptingLayer):
    """Describes a vector by the stored samples that it resembles. Call `adapt` first.

    `y ∝ relu(k − min(threshold · rms(c), 0.8 · max(k)))` with unit length, for `k = min(c, cap)`

    `c` holds the cosines between the centred input and each exemplar, within their leading
    principal components. Two inputs get similar outputs if they share neighbours, so unlabelled
    images carry a label to images that do not resemble the labelled one directly. `cap` is the
    median cosine of an exemplar's nearest neighbour: it keeps an input that is itself an exemplar
    from standing out. The layer acts on the last axis.

    Args:
        exemplars: The size of the output. With fewer samples to adapt to, the rest stays zero.
        components: The most principal components in which to compare.
        threshold: At least 0. Higher values leave fewer neighbours, but always the nearest.

    Examples:
        >>> layer = ExemplarSimilarity(4, threshold=0.5)
        >>> layer.adapt([[2.0, 1.0], [2.0, -1.0], [-2.0, 1.0], [-2.0, -1.0]])
        >>> ops.convert_to_numpy(layer(np.array([[5.0, 0.0]]))).round(2)
        array([[0.71, 0.71, 0.  , 0.  ]], dtype=float32)
    """

    # Files without this note keep the outputs that their classifiers were fitted to.
    _notes = (*AdaptingLayer._notes, "_keeps_nearest")
    _keeps_nearest = True

    def __init__(
        self, exemplars: int = 4000, *, components: int = 512, threshold: float = 1.5, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.exemplars = _checks.integer("exemplars", exemplars, 2)
        self.components = _checks.integer("components", components)
        self.threshold = _checks.number("threshold", threshold)
        self.input_spec = keras.InputSpec(min_ndim=2)

    def build(self, input_shape: Shape) -> None:
        if (size := input_shape[-1]) is None:
            raise _checks.invalid("input_shape", input_shape, "known along the last axis")
        self.input_spec.axes = {-1: size}
        rank = min(self.components, self.exemplars, size)
        self._mean = add_constant_weight(self, "mean", 0, (size,), trainable=False)
        self._basis = add_constant_weight(self, "basis", 0, (size, rank), trainable=False)
        self._stored = add_constant_weight(
            self, "stored", 0, (rank, self.exemplars), trainable=False
        )
        self._cap = add_constant_weight(self, "cap", 0, trainable=False)
        self._count = add_constant_weight(self, "count", 0, trainable=False)

    def _evidence(self) -> keras.Variable:
        return self._count

    def adapt(self, data: Any) -> None:
        """Store the vectors of an array, or as many as fit, evenly spaced."""
        data = _batches.to_numpy(data)
        if data.ndim < 2 or data.size < 2 * max(data.shape[-1], 1):
            raise _checks.invalid("data.shape", data.shape, "that of two or more vectors")
        if not self.built:
            self.build(data.shape)
        size, rank = self._basis.shape
        if data.shape[-1] != size:
            raise _checks.invalid("data.shape", data.shape, f"that of vectors of {size} values")
        rows = data.reshape(-1, size)
        count = min(len(rows), self.exemplars)
        rows = rows[np.linspace(0, len(rows) - 1, count).round().astype(int)].astype("float32")
        if not np.isfinite(rows).all():
            raise ValueError("`data` must be finite. Received: NaN or infinity")
        mean = rows.mean(0, dtype="float64").astype("float32")
        rows -= mean
        if not rows.any():
            raise ValueError(f"{self.name} must adapt to vectors that vary. Received: all alike")
        rows /= np.linalg.norm(rows, axis=1, keepdims=True).clip(_TINY)
        variances, mixtures = (v[..., ::-1][..., :rank] for v in np.linalg.eigh(rows @ rows.T))
        kept = variances > 1e-5 * variances[0]
        basis = rows.T @ (mixtures[:, kept] / np.sqrt(variances[kept]))
        basis = np.pad(basis, [(0, 0), (0, rank - kept.sum())])
        stored = rows @ basis
        stored /= np.linalg.norm(stored, axis=1, keepdims=True).clip(_TINY)
        cosines = stored @ stored.T
        # Among very few exemplars, even the nearest may lie below the threshold.
        least = max(1.2 * self.threshold * np.sqrt(np.mean(cosines**2)), _SMALLEST_CAP)
        # A copy of an image is no neighbour of it.
        nearest = np.where(cosines > 0.9999, -1, cosines).max(1)
        self._mean.assign(mean)
        self._basis.assign(basis)
        self._stored.assign(np.pad(stored.T, [(0, 0), (0, self.exemplars - count)]))
        self._cap.assign(max(np.median(nearest), least))
        self._count.assign(float(count))
        self._awaits_data, self._keeps_nearest = False, True

    def call(self, inputs: Tensor) -> Tensor:
        x = self._once_adapted(widen(ops.cast(inputs, self.compute_dtype))) - widen(self._mean)
        cosines = ops.matmul(_unit_length(ops.matmul(x, widen(self._basis))), widen(self._stored))
        energy = ops.sum(cosines * cosines, -1, keepdims=True) / ops.maximum(widen(self._count), 1)
        capped = ops.minimum(cosines, widen(self._cap))
        level = self.threshold * ops.sqrt(energy + _TINY)
        if self._keeps_nearest:
            # In clusters, or in few dimensions, no cosine stands far above the others.
            level = ops.minimum(level, _NEAREST_SHARE * ops.max(capped, -1, keepdims=True))
        return ops.cast(_unit_length(ops.relu(capped - level)), self.compute_dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.exemplars)

    def get_config(self) -> Config:
        return {
            **super().get_config(),
            "exemplars": self.exemplars,
            "components": self.components,
            "threshold": self.threshold,
        }
