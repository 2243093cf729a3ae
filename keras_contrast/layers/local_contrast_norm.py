from typing import Any

from keras_contrast import _checks
from keras_contrast._fusion.fusing import fused
from keras_contrast._ops.normalization import contrast_normalize
from keras_contrast._ops.paths import BLUR_PATHS
from keras_contrast._saving import serializable
from keras_contrast._types import Config, Shape, Tensor
from keras_contrast.layers._bases import ImageLayer, window_counts


def checked_floor(floor: float | str) -> float | str:
    if isinstance(floor, str) and floor != "mean":
        raise _checks.invalid("floor", floor, "'mean' or a positive number")
    return floor if floor == "mean" else _checks.positive("floor", floor)


@serializable
class LocalContrastNorm(ImageLayer):
    """Subtracts the local mean and divides by the local standard deviation.

    `v = x − blur(x)`, `σ = sqrt(blur(v²))`, `y = v / max(σ, floor)`

    `blur` averages over a Gaussian window and over the channels. At a border its weights are
    renormalised over the part of the window inside the image.

    Args:
        window_size: The side of the window; odd.
        sigma: The standard deviation of the Gaussian, in pixels.
        floor: A positive number, or `"mean"` for each sample's mean σ (at least 1e-4).
        padding: `"same"` keeps the size; `"valid"` crops `window_size // 2` from each side.
        across_channels: If false, each channel is normalised by itself.
        implementation: `"auto"`, or `"direct"` or `"banded"` to force a way to blur.
        data_format: `"channels_last"` or `"channels_first"`.

    Examples:
        >>> tuple(LocalContrastNorm(padding="valid")(np.ones((1, 151, 151, 1))).shape)
        (1, 143, 143, 1)
    """

    def __init__(
        self,
        window_size: int = 9,
        sigma: float = 1.6,
        *,
        floor: float | str = "mean",
        padding: str = "same",
        across_channels: bool = True,
        implementation: str = "auto",
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_format=data_format, **kwargs)
        self.window_size = _checks.integer("window_size", window_size)
        if window_size % 2 == 0:
            raise _checks.invalid("window_size", window_size, "odd, so that it has a centre")
        self.sigma = _checks.positive("sigma", sigma)
        self.floor = checked_floor(floor)
        self.padding = _checks.choice("padding", padding, ("same", "valid"))
        self.across_channels = bool(across_channels)
        self.implementation = _checks.choice("implementation", implementation, BLUR_PATHS)

    def build(self, input_shape: Shape) -> None:
        if self._shape_to_last(input_shape)[3] is None:
            raise _checks.invalid("input_shape", input_shape, "known along the channel axis")

    def call(self, inputs: Tensor) -> Tensor:
        self.compute_output_shape(tuple(inputs.shape))
        return fused(self, self._normalize, inputs)

    def _normalize(self, inputs: Tensor) -> Tensor:
        x = self._to_last(inputs)
        y = contrast_normalize(
            x, self.window_size, self.sigma, self.floor, self.across_channels, self.implementation
        )
        if self.padding == "valid" and (margin := self.window_size // 2):
            y = y[:, margin:-margin, margin:-margin]
        return self._from_last(y)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        shape = self._shape_to_last(input_shape)
        size = self.window_size if self.padding == "valid" else 1
        sides = window_counts("window_size", shape[1:3], (size, size))
        return self._shape_from_last((shape[0], *sides, shape[3]))

    def get_config(self) -> Config:
        return {
            **super().get_config(),
            "window_size": self.window_size,
            "sigma": self.sigma,
            "floor": self.floor,
            "padding": self.padding,
            "across_channels": self.across_channels,
            "implementation": self.implementation,
        }
