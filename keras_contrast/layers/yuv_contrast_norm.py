from typing import Any

import keras
import numpy as np
from keras import ops

from keras_contrast import _batches, _checks
from keras_contrast._batches.moments import mean_and_covariance
from keras_contrast._colour import LUMA
from keras_contrast._ops.normalization import contrast_normalize
from keras_contrast._ops.precision import constant_like, widen
from keras_contrast._ops.products import project
from keras_contrast._saving import serializable
from keras_contrast._types import Config, Shape, Tensor
from keras_contrast._weights import add_constant_weight
from keras_contrast.layers._bases import ImageLayer
from keras_contrast.layers.adapting import AdaptingLayer
from keras_contrast.layers.local_contrast_norm import checked_floor

# ITU-R BT.601: U and V are scaled differences of blue and red from the luminance.
_RGB_TO_YUV = np.stack([LUMA, 0.492 * (np.eye(3)[2] - LUMA), 0.877 * (np.eye(3)[0] - LUMA)], 1)


@serializable
class YUVContrastNorm(ImageLayer, AdaptingLayer):
    """The CIFAR-10 preprocessing of Jarrett et al., on RGB images. Call `adapt` first.

    It converts to YUV and standardises each channel by its statistics over the data set, then
    gives Y a 9×9 `LocalContrastNorm`. It converts integer pixels to the scale that `adapt` saw,
    and refuses floats on another. The output has the shape of the input.

    Args:
        floor: That of the normalisation: a positive number, or `"mean"`.
        chroma_offset: Added to the standardised U and V; the paper has none. An encoder without
            a bias, followed by `abs`, can hardly tell a colour from its opposite unless it has one.
        data_format: `"channels_last"` or `"channels_first"`.

    Examples:
        >>> images = np.random.default_rng(0).integers(0, 256, (8, 32, 32, 3), "uint8")
        >>> preprocessing = YUVContrastNorm()
        >>> preprocessing.adapt(images)
        >>> tuple(preprocessing(images).shape)
        (8, 32, 32, 3)
    """

    def __init__(
        self,
        *,
        floor: float | str = 1.0,
        chroma_offset: float = 0.0,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_format=data_format, **kwargs)
        self.floor = checked_floor(floor)
        self.chroma_offset = _checks.number("chroma_offset", chroma_offset)
        self.mean = add_constant_weight(self, "mean", 0, (3,), trainable=False)
        self.deviation = add_constant_weight(self, "deviation", 1, (3,), trainable=False)

    def build(self, input_shape: Shape) -> None:
        self.compute_output_shape(input_shape)

    def _evidence(self) -> keras.Variable:
        return self.mean

    def adapt(self, data: Any, *, steps: int | None = None) -> None:
        """Measure the channels on an array of images, or on `steps` batches of a stream."""

        def pixels(images: Any) -> Any:
            self.compute_output_shape(images.shape)
            return np.moveaxis(images, 1 if self._channels_first else 3, 3).reshape(-1, 3)

        batches = self.learning_scale(x for x, _, _ in _batches.iterate(data, 256, steps))
        mean, covariance = mean_and_covariance(pixels(x) @ _RGB_TO_YUV for x in batches)
        deviation = np.sqrt(np.diag(covariance).clip(0))
        self.mean.assign(mean)
        # Grey pictures have no colour to scale up.
        self.deviation.assign(np.maximum(deviation, 1e-3 * deviation[0] or 1))
        self._awaits_data = False

    def call(self, inputs: Tensor) -> Tensor:
        x = self._once_adapted(widen(self._to_last(inputs)))
        yuv = (project(x, constant_like(_RGB_TO_YUV, x)) - widen(self.mean)) / widen(self.deviation)
        luminance = contrast_normalize(yuv[..., :1], 9, 1.6, self.floor, across_channels=True)
        return self._from_last(ops.concatenate([luminance, yuv[..., 1:] + self.chroma_offset], -1))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        if self._shape_to_last(input_shape)[3] != 3:
            raise _checks.invalid("input_shape", tuple(input_shape), "that of RGB images")
        return input_shape

    def get_config(self) -> Config:
        return {**super().get_config(), "floor": self.floor, "chroma_offset": self.chroma_offset}
