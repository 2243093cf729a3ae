from typing import Any

from keras import ops

from keras_contrast._fusion.reuse import reusable
from keras_contrast._saving import serializable
from keras_contrast._types import Config, Shape, Tensor
from keras_contrast._weights import WeightOptions
from keras_contrast.layers.encoder import Encoder


@serializable
class TanhEncoder(Encoder):
    """`gain · tanh(x·W + bias)`, Eq. 5 of Jarrett et al.

    Without `kernel_size` the layer acts on the last axis like `Dense`; with one, on images
    like `Conv2D`. `kernel`, `bias` and `gain` read as the values in effect.

    Args:
        units: The number of output channels.
        kernel_size: The window of the convolution, or `None` for the dense form.
        filters: `Conv2D`'s name for `units`. Give one of the two.
        connections: A fan-in or a boolean `(in_channels, units)` table.
        strides: As in `Conv2D`.
        padding: `"valid"` or `"same"`.
        dilation_rate: As in `Conv2D`, and only with `strides=1`.
        data_format: `"channels_last"` or `"channels_first"`.
        implementation: `"auto"`, or `"direct"`, `"patches"` or `"fourier"` to force one.
        seed: Seeds the default filters and the table.
        kernel_multiplier: A fixed factor between the stored kernel and the one in effect. It
            scales Adam's steps, so a value below 1 suits filters that should end up short.
        kernel_initializer: Sets `kernel`; by default to Gaussian filters of about unit length.
        kernel_regularizer: Regularizer of `kernel`.
        kernel_constraint: Constraint on `kernel`.
        bias_initializer: Sets `bias`.
        bias_regularizer: Regularizer of `bias`.
        bias_constraint: Constraint on `bias`.
        gain_initializer: Sets `gain`.
        gain_regularizer: Regularizer of `gain`.
        gain_constraint: Constraint on `gain`.

    Examples:
        >>> tuple(TanhEncoder(8)(np.zeros((2, 81))).shape)
        (2, 8)
    """

    def __init__(
        self,
        units: int | None = None,
        kernel_size: int | tuple[int, int] | None = None,
        *,
        filters: int | None = None,
        connections: Any = None,
        strides: int | tuple[int, int] = 1,
        padding: str = "valid",
        dilation_rate: int | tuple[int, int] = 1,
        data_format: str | None = None,
        implementation: str = "auto",
        seed: int | None = None,
        kernel_multiplier: float = 1.0,
        kernel_initializer: Any = None,
        kernel_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_initializer: Any = "zeros",
        bias_regularizer: Any = None,
        bias_constraint: Any = None,
        gain_initializer: Any = "ones",
        gain_regularizer: Any = None,
        gain_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            units,
            kernel_size,
            filters=filters,
            connections=connections,
            strides=strides,
            padding=padding,
            dilation_rate=dilation_rate,
            data_format=data_format,
            implementation=implementation,
            seed=seed,
            kernel_multiplier=kernel_multiplier,
            kernel_initializer=kernel_initializer,
            kernel_regularizer=kernel_regularizer,
            kernel_constraint=kernel_constraint,
            **kwargs,
        )
        self._bias_options = WeightOptions(
            "bias", bias_initializer, bias_regularizer, bias_constraint
        )
        self._gain_options = WeightOptions(
            "gain", gain_initializer, gain_regularizer, gain_constraint
        )

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self.bias = self._bias_options.add_to(self, (self.units,))
        self.gain = self._gain_options.add_to(self, (self.units,))

    def _drive(self, x: Tensor) -> Tensor:
        return reusable(self._filter(x, self.kernel)) + ops.cast(self.bias, self.compute_dtype)

    def _activate(self, drive: Tensor) -> Tensor:
        return ops.cast(self.gain, self.compute_dtype) * ops.tanh(drive)

    def get_config(self) -> Config:
        return {
            **super().get_config(),
            **self._bias_options.get_config(),
            **self._gain_options.get_config(),
        }
