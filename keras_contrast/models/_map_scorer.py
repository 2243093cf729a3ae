"""The default scorer of `NoveltyDetector`."""

import itertools
from typing import Any

import keras
from keras import ops

from keras_contrast._ops.precision import widen
from keras_contrast._ops.resizing import resize, smooth
from keras_contrast._types import Shape, Tensor

_WIDTHS = (24, 32, 48, 48)


class MapScorer(keras.layers.Layer):
    """Convolutions at four scales, summed from coarse to fine into a logit for each 8×8 cell."""

    def __init__(self, seed: int | None, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        seeds = itertools.repeat(None) if seed is None else itertools.count(100 * seed)

        def conv(width: int, size: int, stride: int = 1, scale: float = 2.0) -> Any:
            return keras.layers.Conv2D(
                width,
                size,
                stride,
                "same",
                "channels_last",
                kernel_initializer=keras.initializers.VarianceScaling(scale, seed=next(seeds)),
                dtype=self.dtype_policy,
            )

        def normalized(*arguments: Any, **options: Any) -> Any:
            # A short memory, so that the statistics are right after a short training too.
            norm = keras.layers.BatchNormalization(momentum=0.95, dtype=self.dtype_policy)
            return keras.Sequential([conv(*arguments, **options), norm])

        self.reducers = [normalized(_WIDTHS[0], 8, 4), *(normalized(w, 3, 2) for w in _WIDTHS[1:])]
        self.refiners = [normalized(width, 3, scale=0.5) for width in _WIDTHS]
        self.projections = [conv(width, 1, scale=0.5) for width in _WIDTHS[1:-1]]
        self.mixer, self.readout = normalized(_WIDTHS[1], 3), conv(1, 1, scale=0.1)

    def build(self, input_shape: Shape) -> None:
        for layers, widths in (
            (self.reducers, (input_shape[3], *_WIDTHS[:-1])),
            (self.refiners, _WIDTHS),
            (self.projections, _WIDTHS[2:]),
            ((self.mixer, self.readout), (_WIDTHS[1],) * 2),
        ):
            for layer, width in zip(layers, widths, strict=True):
                layer.build((None, None, None, width))

    def _emphasize_detail(self, images: Tensor) -> Tensor:
        """Shading would otherwise outweigh the texture, and slow the learning."""
        x = ops.log(images + 0.1)
        shading = smooth(x, 8)
        detail = x - shading
        return 2 * shading + detail / (ops.mean(ops.abs(detail), (1, 2, 3), keepdims=True) + 0.02)

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        x, scales = self._emphasize_detail(widen(inputs)), []
        for reducer, refiner in zip(self.reducers, self.refiners, strict=True):
            x = ops.relu(reducer(x, training=training))
            x = ops.relu(x + refiner(x, training=training))
            scales.append(x)
        for projection, finer in zip(self.projections[::-1], scales[-2:0:-1], strict=True):
            x = finer + ops.cast(resize(widen(projection(x)), finer.shape[1:3]), finer.dtype)
        return self.readout(ops.relu(self.mixer(x, training=training)))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], -(-input_shape[1] // 8), -(-input_shape[2] // 8), 1)
