from typing import Any

from keras_contrast import _checks
from keras_contrast._ops.resampling import bounded_side, resize_within
from keras_contrast._saving import serializable
from keras_contrast._types import Config, Shape, Tensor
from keras_contrast.layers._bases import ImageLayer


@serializable
class BoundedResizing(ImageLayer):
    """Shrinks each side above `largest` and stretches each below `smallest`; the rest stay.

    It bounds the work of the layers above without blowing up small images. The resizing is
    bilinear and antialiased, and does not keep the aspect ratio.

    Args:
        largest: The longest side of the output.
        smallest: Its shortest side.
        data_format: `"channels_last"` or `"channels_first"`.

    Examples:
        >>> tuple(BoundedResizing(64)(np.ones((1, 40, 300, 3))).shape)
        (1, 40, 64, 3)
    """

    def __init__(
        self, largest: int = 64, smallest: int = 1, *, data_format: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(data_format=data_format, **kwargs)
        self.smallest = _checks.integer("smallest", smallest)
        self.largest = _checks.integer("largest", largest, self.smallest)

    def call(self, inputs: Tensor) -> Tensor:
        # Keras gives a lone grey image a further axis, and so takes each of its rows for an image.
        if tuple(inputs.shape[2:]) == (1, 1):
            raise ValueError(
                f"{self.name} takes a batch of images: pass a single one as `image[None]`. "
                f"Received: grey images that are one pixel wide, of shape {tuple(inputs.shape)}"
            )
        return self._from_last(resize_within(self._to_last(inputs), self.smallest, self.largest))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, *sides, channels = self._shape_to_last(input_shape)
        fixed = self.largest if self.smallest == self.largest else None
        sides = [bounded_side(n, self.smallest, self.largest) if n else fixed for n in sides]
        return self._shape_from_last((batch, *sides, channels))

    def get_config(self) -> Config:
        return {**super().get_config(), "largest": self.largest, "smallest": self.smallest}
