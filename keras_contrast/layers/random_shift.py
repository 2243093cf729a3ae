from typing import Any

import keras
from keras import ops

from keras_contrast import _backend, _checks
from keras_contrast._saving import serializable
from keras_contrast._types import Config, Shape, Tensor
from keras_contrast.layers._bases import ImageLayer


@serializable
class RandomShift(ImageLayer):
    """Shifts images by whole pixels in training, and fills the gap with zeros.

    Unlike Keras's own random crops and translations, it leaves a model compilable by XLA.

    Args:
        pixels: The largest shift in each direction.
        per_image: Whether each image gets a shift of its own, or the whole batch shares one.
        seed: Seeds the shifts.
        data_format: `"channels_last"` or `"channels_first"`.

    Examples:
        >>> tuple(RandomShift(2)(np.ones((4, 8, 8, 3)), training=True).shape)
        (4, 8, 8, 3)
    """

    def __init__(
        self,
        pixels: int = 2,
        *,
        per_image: bool = True,
        seed: int | None = None,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_format=data_format, **kwargs)
        self.pixels, self.per_image = _checks.integer("pixels", pixels, 0), bool(per_image)
        self.seed, self._seeds = seed, _backend.ReplicaSeedGenerator(seed)

    def call(self, inputs: Tensor, training: bool | None = False) -> Tensor:
        x = self._to_last(inputs)
        if not training:
            return self._from_last(x)
        batch, height, width, channels = ops.shape(x)
        margin, count = self.pixels, batch if self.per_image else 1
        shifts = keras.random.randint((2, count), 0, 2 * margin + 1, seed=self._seeds)
        rows = shifts[0][:, None] + ops.arange(height, dtype="int32")
        columns = shifts[1][:, None] + ops.arange(width, dtype="int32")
        rows = rows + ops.arange(batch, dtype="int32")[:, None] * (height + 2 * margin)
        x = ops.pad(x, [(0, 0), (margin, margin), (margin, margin), (0, 0)])
        sources = rows[:, :, None] * (width + 2 * margin) + columns[:, None]
        return self._from_last(ops.take(ops.reshape(x, (-1, channels)), sources, 0))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> Config:
        return {
            **super().get_config(),
            "pixels": self.pixels,
            "per_image": self.per_image,
            "seed": self.seed,
        }
