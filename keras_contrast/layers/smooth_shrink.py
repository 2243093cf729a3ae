import math
from typing import Any

import keras
from keras import ops

from keras_contrast import _checks
from keras_contrast._ops.shrinkage import GainedShrinkage, reflect
from keras_contrast._saving import serializable
from keras_contrast._types import Config, Shape, Tensor
from keras_contrast._weights import WeightOptions, add_constant_weight
from keras_contrast.layers._bases import ImageLayer

# Outside this range float32 cannot tell the function from its limit, and rounding takes over.
BETA_RANGE = (1e-2, 1e6)


@serializable
class SmoothShrink(ImageLayer):
    """Soft thresholding with a rounded corner, both learned per channel.

    `sh(x) = sign(x) · (log(exp(β|x|) + exp(βb) − 1) / β − b)`

    The function is odd and continuous, has slope `exp(−βb)` at zero, and tends to soft
    thresholding at `b` as β grows. The output has the shape of the input. It keeps the sign,
    which pooling would cancel, so after a `BatchNormalization` follow it with a ReLU, or with
    `AbsRectifier` on pictures from `LocalContrastNorm`.

    Args:
        threshold: The initial `b`, at least 0. It stays so, whatever the optimiser does.
        beta: The initial sharpness β, in [0.01, 1e6]. It is learned as its logarithm.
        threshold_regularizer: Regularizer of `b`.
        threshold_constraint: Constraint on `b`.
        data_format: Where a batch of images has its channels. Other inputs have them last.

    Examples:
        >>> y = SmoothShrink(threshold=1.0, beta=100.0)(np.array([[-3.0, 0.5, 2.0]]))
        >>> ops.convert_to_numpy(y).round(3)
        array([[-2.,  0.,  1.]], dtype=float32)
    """

    def __init__(
        self,
        threshold: float = 0.3,
        beta: float = 10.0,
        *,
        threshold_regularizer: Any = None,
        threshold_constraint: Any = None,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_format=data_format, **kwargs)
        self._initial_threshold = _checks.number("threshold", threshold)
        self._initial_beta = _checks.number("beta", beta, *BETA_RANGE)
        self._threshold_options = WeightOptions(
            "threshold",
            keras.initializers.Constant(self._initial_threshold),
            threshold_regularizer,
            threshold_constraint,
        )
        self.input_spec = keras.InputSpec(min_ndim=1)
        self.supports_masking = True

    def build(self, input_shape: Shape) -> None:
        axis = 1 if self._channels_first and len(input_shape) == 4 else -1
        shape = (input_shape[axis],)
        if shape[0] is None:
            raise _checks.invalid("input_shape", input_shape, "known along the channel axis")
        self.input_spec.axes = {axis: shape[0]}
        self._threshold = self._threshold_options.add_to(self, shape)
        self._log_beta = add_constant_weight(self, "log_beta", math.log(self._initial_beta), shape)

    @property
    def threshold(self) -> Tensor:
        """The thresholds in effect, one for each channel."""
        return reflect(ops.convert_to_tensor(self._threshold))

    @property
    def beta(self) -> Tensor:
        """The sharpness in effect, one for each channel."""
        return ops.exp(ops.clip(self._log_beta, *map(math.log, BETA_RANGE)))

    def call(self, inputs: Tensor) -> Tensor:
        shrink = GainedShrinkage(self.threshold, self.beta)
        if len(inputs.shape) == 4:
            return self._from_last(shrink(self._to_last(inputs)))
        return ops.cast(shrink(ops.cast(inputs, self.compute_dtype)), self.compute_dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> Config:
        options = self._threshold_options.get_config()
        del options["threshold_initializer"]
        return {
            **super().get_config(),
            "threshold": self._initial_threshold,
            "beta": self._initial_beta,
            **options,
        }
