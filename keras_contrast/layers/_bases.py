"""What elementwise layers share, and what image layers share."""

from typing import Any

import keras
from keras import ops

from keras_contrast import _checks
from keras_contrast._ops.precision import widen
from keras_contrast._types import Config, Shape, Tensor
from keras_contrast.layers.pixels import PixelReader


class ElementwiseLayer(keras.layers.Layer):
    """Computes `_formula` in at least float32, whatever the dtype policy."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_masking = True

    def _formula(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def call(self, inputs: Tensor) -> Tensor:
        return ops.cast(
            self._formula(widen(ops.cast(inputs, self.compute_dtype))), self.compute_dtype
        )

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> Config:
        # Defining this turns off Keras's automatic config, which rejects a dtype policy.
        return super().get_config()


class ImageLayer(PixelReader):
    """Holds `data_format`, so that the mathematics is written for channels last alone."""

    def __init__(self, *, data_format: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.data_format = _checks.choice(
            "data_format",
            keras.config.image_data_format() if data_format is None else data_format,
            ("channels_last", "channels_first"),
        )
        self.input_spec = keras.InputSpec(ndim=4)

    @property
    def _channels_first(self) -> bool:
        return self.data_format == "channels_first"

    def _to_last(self, x: Tensor) -> Tensor:
        x = ops.cast(x, self.compute_dtype)
        return ops.transpose(x, (0, 2, 3, 1)) if self._channels_first else x

    def _from_last(self, x: Tensor) -> Tensor:
        x = ops.cast(x, self.compute_dtype)
        return ops.transpose(x, (0, 3, 1, 2)) if self._channels_first else x

    def _shape_to_last(self, shape: Shape) -> Shape:
        if len(shape) != 4:
            raise ValueError(
                f"{self.name} expects a batch of images, with 4 axes even if they are grey. "
                f"Received: input_shape={tuple(shape)}"
            )
        return (shape[0], *shape[2:], shape[1]) if self._channels_first else tuple(shape)

    def _shape_from_last(self, shape: Shape) -> Shape:
        return (shape[0], shape[3], *shape[1:3]) if self._channels_first else shape

    def get_config(self) -> Config:
        return {**super().get_config(), "data_format": self.data_format}


def window_counts(
    name: str, sides: Shape, window: tuple[int, int], strides: tuple[int, int] = (1, 1)
) -> Shape:
    """How many windows fit down and across. `name` is the argument to blame if none does."""
    if any(side is not None and side < size for side, size in zip(sides, window, strict=True)):
        raise _checks.invalid(name, window, f"no larger than the input, {sides[0]}×{sides[1]}")
    return tuple(
        None if side is None else (side - size) // stride + 1
        for side, size, stride in zip(sides, window, strides, strict=True)
    )
