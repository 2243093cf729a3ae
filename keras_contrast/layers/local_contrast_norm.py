from typing import Any

import keras

from keras_contrast import _backend, _checks
from keras_contrast._fusion.fusing import fused
from keras_contrast._ops.normalization import contrast_normalize
from keras_contrast._ops.paths import BLUR_PATHS
from keras_contrast._saving import serializable
from keras_contrast._types import Config, Shape, Tensor
from keras_contrast.layers._bases import ImageLayer, window_counts

# With more, three axes are likelier a batch of grey images that lacks its channel axis.
_MOST_LONE_CHANNELS = 16


def checked_floor(floor: float | str) -> float | str:
    if isinstance(floor, str) and floor not in ("auto", "mean"):
        raise _checks.invalid("floor", floor, "'auto', 'mean' or a positive number")
    return floor if isinstance(floor, str) else _checks.positive("floor", floor)


@serializable
class LocalContrastNorm(ImageLayer):
    """Subtracts the local mean and divides by the local standard deviation.

    `v = x − blur(x)`, `σ = sqrt(blur(v²))`, `y = v / max(σ, floor)`

    `blur` averages over a Gaussian window and over the channels. At a border its weights are
    renormalised over the part of the window inside the image. The input's brightness and contrast
    do not matter, unless `floor` is a number. Outside a model, as in `dataset.map` before
    batching, the layer also takes a single image of up to 16 channels.

    Args:
        window_size: The side of the window; odd.
        sigma: The standard deviation of the Gaussian, in pixels.
        floor: A positive number, or `"mean"` for each sample's mean σ (at least 1e-4). `"auto"`
            is `"mean"` for a picture of up to four channels. Across more, it is √channels times
            that, so that a position's vector has a length of about one: at a variance of one in
            each channel, the next layer saturates or overshoots. For a picture of many bands, pass
            `"mean"`, which evens out more of the lighting.
        padding: `"same"` keeps the size; `"valid"` crops `window_size // 2` from each side.
        across_channels: If false, each channel is normalised by itself.
        implementation: `"auto"`, or `"direct"` or `"banded"` to force a way to blur.
        data_format: `"channels_last"` or `"channels_first"`.

    Examples:
        >>> tuple(LocalContrastNorm(padding="valid")(np.ones((1, 151, 151, 1))).shape)
        (1, 143, 143, 1)
    """

    # Weights that were saved before there was an "auto" go on with the "mean" that they had.
    _notes = (*ImageLayer._notes, "_floor_is_auto")

    def __init__(
        self,
        window_size: int = 9,
        sigma: float = 1.6,
        *,
        floor: float | str = "auto",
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
        self._floor_is_auto = float(floor == "auto")
        self.padding = _checks.choice("padding", padding, ("same", "valid"))
        self.across_channels = bool(across_channels)
        self.implementation = _checks.choice("implementation", implementation, BLUR_PATHS)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        x: Any = args[0] if args else None
        if _backend.is_foreign_graph_tensor(x):
            crop = self.window_size - 1 if self.padding == "valid" else 0
            shape, sides = list(x.shape), slice(-2, None) if self._channels_first else slice(-3, -1)
            shape[sides] = [side and side - crop for side in shape[sides]]
            return _backend.in_foreign_graph(self, x, shape)
        if self._is_lone_image(x):
            return super().__call__(x[None], *args[1:], **kwargs)[0]
        return super().__call__(*args, **kwargs)

    def _is_lone_image(self, x: Any) -> bool:
        if isinstance(x, keras.KerasTensor) or len(getattr(x, "shape", ())) != 3:
            return False
        return bool((x.shape[0 if self._channels_first else 2] or 1) <= _MOST_LONE_CHANNELS)

    def build(self, input_shape: Shape) -> None:
        if self._shape_to_last(input_shape)[3] is None:
            raise _checks.invalid("input_shape", input_shape, "known along the channel axis")

    def call(self, inputs: Tensor) -> Tensor:
        self.compute_output_shape(tuple(inputs.shape))
        return fused(self, self._normalize, inputs)

    @property
    def _floor_in_effect(self) -> float | str:
        return "mean" if self.floor == "auto" and not self._floor_is_auto else self.floor

    def _normalize(self, inputs: Tensor) -> Tensor:
        x = self._to_last(inputs)
        floor = self._floor_in_effect
        y = contrast_normalize(
            x, self.window_size, self.sigma, floor, self.across_channels, self.implementation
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
            "floor": self._floor_in_effect,
            "padding": self.padding,
            "across_channels": self.across_channels,
            "implementation": self.implementation,
        }
