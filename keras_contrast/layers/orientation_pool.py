from keras import ops

from keras_contrast import _checks
from keras_contrast._saving import serializable
from keras_contrast._types import Shape, Tensor
from keras_contrast.layers._bases import ImageLayer
from keras_contrast.layers.oriented_encoder import ORIENTATIONS


@serializable
class OrientationPool(ImageLayer):
    """The mean and the maximum of each eight neighbouring channels.

    After an `OrientedEncoder` and a rectifier, the maps then turn and flip with the image, and
    their values stay. All the means come first, so the output has a quarter of the channels.

    Args:
        data_format: `"channels_last"` or `"channels_first"`.

    Examples:
        >>> ops.convert_to_numpy(OrientationPool()(np.arange(8.0).reshape(1, 1, 1, 8))).ravel()
        array([3.5, 7. ], dtype=float32)
    """

    def call(self, inputs: Tensor) -> Tensor:
        self.compute_output_shape(tuple(inputs.shape))
        x = self._to_last(inputs)
        _, height, width, channels = ops.shape(x)
        groups = ops.reshape(x, (-1, height * width, channels // ORIENTATIONS, ORIENTATIONS))
        pooled = ops.concatenate([ops.mean(groups, 3), ops.max(groups, 3)], 2)
        return self._from_last(ops.reshape(pooled, (-1, height, width, pooled.shape[2])))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        *rest, channels = self._shape_to_last(input_shape)
        if channels is None or channels % ORIENTATIONS:
            raise _checks.invalid("input_shape", input_shape, "of a multiple of eight channels")
        return self._shape_from_last((*rest, 2 * channels // ORIENTATIONS))
