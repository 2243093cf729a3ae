"""The default scorer of `NoveltyDetector`."""

import itertools
from typing import Any

import keras
from keras import ops

from keras_contrast._ops.precision import widen
from keras_contrast._ops.resizing import resize, smooth
from keras_contrast._types import Shape, Tensor

_WIDTHS = (24, 32, 96, 96)
# The scale of each residual convolution. The finest is the dearest, so it has only one.
_REFINED = (0, 1, 1, 2, 2, 3, 3)


def _with_neighbours(logits: Tensor) -> Tensor:
    """A lone speck then counts for less, and a wide, faint defect for as much as before."""
    blurred = logits
    for _ in range(2):
        padded = ops.concatenate([blurred[:, :1], blurred, blurred[:, -1:]], 1)
        blurred = ops.swapaxes((padded[:, :-2] + 2 * blurred + padded[:, 2:]) / 4, 1, 2)
    return (logits + blurred) / 2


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
        self.refiners = [normalized(_WIDTHS[level], 3, scale=0.5) for level in _REFINED]
        self.projections = [conv(width, 1, scale=0.5) for width in _WIDTHS[1:-1]]
        self.mixer, self.readout = normalized(_WIDTHS[1], 3), conv(1, 1, scale=0.1)

    def build(self, input_shape: Shape) -> None:
        for layers, widths in (
            (self.reducers, (input_shape[3], *_WIDTHS[:-1])),
            (self.refiners, [_WIDTHS[level] for level in _REFINED]),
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
        for level, reducer in enumerate(self.reducers):
            x = ops.relu(reducer(x, training=training))
            for refiner in itertools.compress(self.refiners, (at == level for at in _REFINED)):
                x = ops.relu(x + refiner(x, training=training))
            scales.append(x)
        for projection, finer in zip(self.projections[::-1], scales[-2:0:-1], strict=True):
            x = finer + ops.cast(resize(widen(projection(x)), finer.shape[1:3]), finer.dtype)
        logits = self.readout(ops.relu(self.mixer(x, training=training)))
        return logits if training else _with_neighbours(logits)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (input_shape[0], -(-input_shape[1] // 8), -(-input_shape[2] // 8), 1)
