import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from keras import ops

from keras_contrast import _batches, _checks
from keras_contrast._batches.moments import mean_and_covariance
from keras_contrast._batches.reservoir import sample_windows
from keras_contrast._ops.precision import widen
from keras_contrast._ops.products import project
from keras_contrast._saving import serializable
from keras_contrast._types import Array, Config, Shape, Tensor
from keras_contrast._weights import add_constant_weight
from keras_contrast.layers._bases import ImageLayer, window_counts
from keras_contrast.layers.adapting import AdaptingLayer

_LARGEST_PATCH = 8192
_MOST_PATCHES, _MOST_VALUES, _PATCHES_AT_ONCE = 50_000, 2**26, 4096
_SMALLEST_VARIANCE = 1e-20


@serializable
class PatchWhitening(ImageLayer, AdaptingLayer):
    """Normalises and whitens the patch at every position, as one convolution. Call `adapt` first.

    `p̂ = (p − mean(p)) / sqrt(var(p) + floor · v)`, `y = (p̂ − μ) · W`

    `v` is the mean variance of the adapted patches, so the output does not depend on the data's
    units. The output has the size of a valid convolution, a channel for each value of a patch or
    for each component, and a mean variance of one.

    Args:
        kernel_size: The patch. With 1 the layer decorrelates channels. A patch may hold at most
            8,192 values.
        components: How many principal components to keep. By default all are kept and rotated
            back onto the patch's own axes (ZCA).
        normalize: Whether each patch first loses its own mean and contrast.
        standardize: Whether each value of the patch is then scaled to unit variance before the
            whitening, which suits feature maps whose channels differ in strength.
        ridge: What is added to each variance before whitening, relative to their mean. It keeps
            noise from being amplified.
        floor: Keeps flat patches, and with `standardize` idle channels, from being amplified.
        data_format: `"channels_last"` or `"channels_first"`.

    Examples:
        >>> images = np.random.default_rng(0).random((8, 20, 20, 3))
        >>> whitening = PatchWhitening(4)
        >>> whitening.adapt(images)
        >>> tuple(whitening(images).shape)
        (8, 17, 17, 48)
    """

    def __init__(
        self,
        kernel_size: int | tuple[int, int] = 6,
        components: int | None = None,
        *,
        normalize: bool = True,
        standardize: bool = False,
        ridge: float = 0.1,
        floor: float = 0.006,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_format=data_format, **kwargs)
        self.kernel_size = _checks.pair("kernel_size", kernel_size)
        self.components = None if components is None else _checks.integer("components", components)
        self.normalize, self.standardize = bool(normalize), bool(standardize)
        self.ridge, self.floor = _checks.positive("ridge", ridge), _checks.positive("floor", floor)

    def build(self, input_shape: Shape) -> None:
        channels = self._shape_to_last(input_shape)[3]
        if channels is None:
            raise _checks.invalid("input_shape", input_shape, "known along the channel axis")
        size = math.prod(self.kernel_size) * channels
        if size > _LARGEST_PATCH:
            expectation = f"small enough for {_LARGEST_PATCH:,} values, with {channels} channels"
            raise _checks.invalid("kernel_size", self.kernel_size, expectation)
        outputs = self.components or size
        if outputs > size:
            raise _checks.invalid("components", outputs, f"at most a patch's {size} values")
        self.input_spec.axes = {1 if self._channels_first else 3: channels}
        shape = (*self.kernel_size, channels, outputs)
        self.kernel = add_constant_weight(self, "kernel", 0, shape, trainable=False)
        self.bias = add_constant_weight(self, "bias", 0, (outputs,), trainable=False)
        self._variance = add_constant_weight(self, "variance", 1, trainable=False)
        self._adapted = add_constant_weight(self, "adapted", 0, trainable=False)

    def _patches(self, data: Any, steps: int | None) -> Array:
        """A random sample of flattened patches."""
        batches = self.learning_scale(x for x, _, _ in _batches.iterate(data, 64, steps))
        if (first := next(batches, None)) is None:
            raise ValueError("`data` must hold at least one image. Received: none")
        if not self.built:
            self.build(first.shape)

        def labelled() -> Iterator[tuple[Array, Array]]:
            for x in itertools.chain([first], batches):
                if self._shape_to_last(x.shape)[3] != self.kernel.shape[2]:
                    raise _checks.invalid(
                        "data.shape", x.shape, f"of {self.kernel.shape[2]} channels"
                    )
                yield np.moveaxis(x, 1 if self._channels_first else 3, 3), np.zeros(len(x))

        size = math.prod(self.kernel.shape[:3])
        count, random = min(_MOST_PATCHES, _MOST_VALUES // size), np.random.default_rng(0)
        return sample_windows(labelled(), self.kernel_size, count, random)[0].reshape(-1, size)

    def adapt(self, data: Any, *, steps: int | None = None) -> None:
        """Fit the transform to a random sample of up to 50,000 patches, in one pass.

        Args:
            data: An array of images, or a `tf.data.Dataset` or other iterable of batches.
            steps: How many batches to read. An endless stream needs it.
        """
        patches, variance = self._patches(data, steps), 1.0
        if self.normalize:
            patches -= patches.mean(1, keepdims=True, dtype="float64")
            variances = np.square(patches).mean(1, keepdims=True)
            variance = float(variances.mean())
            patches /= np.sqrt(variances + self.floor * variance + _SMALLEST_VARIANCE)
        mean, covariance = mean_and_covariance(
            np.array_split(patches, -(-len(patches) // _PATCHES_AT_ONCE))
        )
        if not covariance.trace() > 0:
            raise ValueError(f"{self.name} must adapt to patches that vary. Received: all alike")
        scales = np.ones((len(mean), 1))
        if self.standardize:
            scales /= np.sqrt(covariance.diagonal() + self.floor * covariance.diagonal().mean())[
                :, None
            ]
        variances, basis = (v[..., ::-1] for v in np.linalg.eigh(covariance * scales * scales.T))
        # Directions that too few patches leave empty must not lower the ridge.
        typical = variances.sum() / min(len(variances), len(patches))
        gains = (variances + self.ridge * typical) ** -0.5
        kept = slice(self.components)
        matrix = (basis * gains)[:, kept] / np.sqrt(np.mean((variances * gains**2)[kept]))
        if self.components is None:
            matrix = matrix @ basis.T
        matrix *= scales
        if self.normalize:
            # Filters without a mean see a patch as if it had none.
            matrix -= matrix.mean(0)
        self.kernel.assign(matrix.reshape(self.kernel.shape))
        self.bias.assign(-mean @ matrix)
        self._variance.assign(variance)
        self._adapted.assign(1.0)
        self._awaits_data = False

    def _filtered(self, x: Tensor) -> Tensor:
        if self.kernel_size == (1, 1):
            return project(x, widen(self.kernel)[0, 0])
        return ops.conv(x, widen(self.kernel), data_format="channels_last")

    def call(self, inputs: Tensor) -> Tensor:
        self.compute_output_shape(tuple(inputs.shape))
        x = self._once_adapted(widen(self._to_last(inputs)))
        if not self.normalize:
            return self._from_last(self._filtered(x) + widen(self.bias))
        # Without a large offset, the moments below do not cancel.
        x = x - ops.stop_gradient(ops.mean(x, (1, 2, 3), keepdims=True))
        moments = ops.stack([ops.mean(x, 3), ops.mean(x * x, 3)], 3)
        moments = ops.average_pool(moments, self.kernel_size, 1, data_format="channels_last")
        variance = ops.maximum(moments[..., 1:] - ops.square(moments[..., :1]), 0.0)
        scale = ops.rsqrt(variance + (self.floor * widen(self._variance) + _SMALLEST_VARIANCE))
        return self._from_last(self._filtered(x) * scale + widen(self.bias))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, *sides, channels = self._shape_to_last(input_shape)
        counts = window_counts("kernel_size", tuple(sides), self.kernel_size)
        outputs = self.components or math.prod(self.kernel_size) * channels
        return self._shape_from_last((batch, *counts, outputs))

    def get_config(self) -> Config:
        return {
            **super().get_config(),
            "kernel_size": self.kernel_size,
            "components": self.components,
            "normalize": self.normalize,
            "standardize": self.standardize,
            "ridge": self.ridge,
            "floor": self.floor,
        }
