import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from keras import ops

from keras_contrast import _batches, _checks
from keras_contrast._batches.moments import mean_and_covariance
from keras_contrast._ops.precision import widen
from keras_contrast._saving import serializable
from keras_contrast._types import Array, Config, Shape, Tensor
from keras_contrast._weights import add_constant_weight
from keras_contrast.layers.adapting import AdaptingLayer

_LARGEST_DIMENSION = 8192
# Variances below this share of the largest one are rounding errors of float32 data.
_RANK_TOLERANCE = 1e-10
_HALF_EPSILONS = {"float16": 2.0**-10, "bfloat16": 2.0**-7}


def _dimension(sample_shape: Shape) -> int:
    if None in sample_shape or not sample_shape:
        raise ValueError(
            "Whitening needs a batch of samples of known size. "
            f"Received: sample shape={sample_shape}"
        )
    size: int = math.prod(sample_shape)
    if size > _LARGEST_DIMENSION:
        raise ValueError(
            f"Whitening takes at most {_LARGEST_DIMENSION:,} values a sample, but the shape "
            f"{sample_shape} has {size:,}. Whiten patches instead: see `data.extract_patches`."
        )
    return size


def _rounding_error(x: Array) -> float:
    """A bound on the deviation that rounding to its type has added to `x`, in any direction."""
    if not len(x):
        return 0.0
    if x.dtype.name in _HALF_EPSILONS:
        # A bound from the largest value would hide real components of such coarse data.
        return _HALF_EPSILONS[x.dtype.name] * math.sqrt(
            np.square(x.astype("float64")).mean(0).max()
        )
    return float(np.abs(x).max() * np.finfo("float32").eps)


@serializable
class Whitening(AdaptingLayer):
    """Flattens each sample and gives it zero mean and identity covariance. Call `adapt` first.

    The output is `(batch, components)` for PCA and `(batch, sample size)` for ZCA. A sample may
    hold at most 8,192 values.

    Args:
        components: How many principal components to keep; by default the rank of the data.
        method: `"pca"` outputs the components; `"zca"` rotates them back onto the input's axes.
        remove_dc: Whether to subtract each sample's own mean first.

    Examples:
        >>> patches = np.random.default_rng(0).random((500, 4, 4, 1))
        >>> whitening = Whitening(remove_dc=True)
        >>> whitening.adapt(patches)
        >>> tuple(whitening(patches).shape)
        (500, 15)
    """

    def __init__(
        self,
        components: int | None = None,
        *,
        method: str = "pca",
        remove_dc: bool = False,
        **kwargs: Any,
    ) -> None:
        # Rounding the input to half precision would drown the weak components.
        super().__init__(**{**kwargs, "autocast": False})
        self._requested = None if components is None else _checks.integer("components", components)
        self.components = self._requested
        self.method = _checks.choice("method", method, ("pca", "zca"))
        self.remove_dc = bool(remove_dc)

    def build(self, input_shape: Shape) -> None:
        self.sample_shape = tuple(input_shape[1:])
        size = _dimension(self.sample_shape)
        self.components = self.components or size - self.remove_dc
        if self.components > size:
            raise _checks.invalid("components", self.components, f"at most the sample size, {size}")
        shape = (size, self.components)
        self._mean = add_constant_weight(self, "mean", 0, (size,), trainable=False)
        self._basis = add_constant_weight(self, "basis", np.eye(*shape), shape, trainable=False)
        self._deviations = add_constant_weight(self, "deviations", 1, shape[1:], trainable=False)
        self._adapted = add_constant_weight(self, "adapted", 0, trainable=False)

    def adapt(self, data: Any, *, steps: int | None = None) -> None:
        """Fit the transform in one pass.

        Args:
            data: An array of samples, or a `tf.data.Dataset` or other iterable of batches.
            steps: How many batches to read. An endless stream needs it.
        """
        shapes = [self.sample_shape] if self.built else []
        precision = []

        def rows() -> Iterator[Array]:
            for x in self.learning_scale(x for x, _, _ in _batches.iterate(data, steps=steps)):
                size = _dimension(x.shape[1:])
                if not shapes:
                    shapes.append(x.shape[1:])
                if x.shape[1:] != shapes[0]:
                    raise _checks.invalid("data.shape[1:]", x.shape[1:], str(shapes[0]))
                precision.append(_rounding_error(x))
                flat = x.reshape(-1, size).astype("float64")
                yield flat - flat.mean(1, keepdims=True) if self.remove_dc else flat

        mean, covariance = mean_and_covariance(rows())
        variances, basis = np.linalg.eigh(covariance)
        variances, basis = variances[::-1], basis[:, ::-1]
        # Fixing each sign makes arrays and streams agree.
        basis = basis * np.sign(basis[np.abs(basis).argmax(0), np.arange(len(basis))])
        noise = max(variances[0] * _RANK_TOLERANCE, max(precision) ** 2)
        rank = int((variances > noise).sum())
        if rank == 0:
            raise ValueError("`data` must vary. Received: samples that are all alike")
        if (self._requested or 0) > rank:
            raise _checks.invalid("components", self._requested, f"at most the data's rank, {rank}")
        if not self.built:
            self.components = self._requested or rank
            self.build((None, *shapes[0]))
        # A layer built before `adapt` has its size already; what exceeds the rank outputs zero.
        real = np.arange(self._basis.shape[1]) < rank
        self._mean.assign(mean)
        self._basis.assign(basis[:, : len(real)] * real)
        self._deviations.assign(np.sqrt(np.where(real, variances[: len(real)], 1)))
        self._adapted.assign(1.0)
        self._awaits_data = False

    @property
    def basis(self) -> Tensor:
        """`(sample size, components)`: the principal axes, strongest first."""
        return widen(self._basis)

    def _rotate_out(self, components: Tensor) -> Tensor:
        """From principal components to the layer's output."""
        if self.method == "pca":
            return components
        return ops.matmul(components, ops.transpose(self.basis))

    @property
    def matrix(self) -> Tensor:
        """`(sample size, outputs)`: the linear part of the transform."""
        return self._rotate_out(self.basis / widen(self._deviations))

    @property
    def inverse_matrix(self) -> Tensor:
        """`(outputs, sample size)`: the linear part of `inverse`."""
        return ops.transpose(self._rotate_out(self.basis * widen(self._deviations)))

    def transform(self, inputs: Any) -> Tensor:
        """The layer's output in at least float32, whatever the dtype policy."""
        return self._whitened(self.on_learned_scale(inputs))

    def _whitened(self, inputs: Any) -> Tensor:
        if math.prod(inputs.shape[1:]) != self._mean.shape[0]:
            raise _checks.invalid(
                "inputs.shape[1:]", tuple(inputs.shape[1:]), str(self.sample_shape)
            )
        x = ops.reshape(widen(ops.cast(inputs, self.variable_dtype)), (-1, self._mean.shape[0]))
        x = self._once_adapted(x)
        if self.remove_dc:
            x = x - ops.mean(x, 1, keepdims=True)
        return ops.matmul(x - widen(self._mean), self.matrix)

    def call(self, inputs: Tensor) -> Tensor:
        return ops.cast(self._whitened(inputs), self.compute_dtype)

    def inverse(self, z: Any) -> Tensor:
        """Map outputs back to samples. Dropped components, and a removed DC, stay lost."""
        z = widen(ops.cast(z, self.variable_dtype))
        x = ops.matmul(z, self.inverse_matrix) + widen(self._mean)
        return ops.reshape(x, (-1, *self.sample_shape))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        size = _dimension(tuple(input_shape[1:]))
        kept = self.components or size - self.remove_dc
        return (input_shape[0], kept if self.method == "pca" else size)

    def get_config(self) -> Config:
        return {
            **super().get_config(),
            "components": self.components,
            "method": self.method,
            "remove_dc": self.remove_dc,
        }
