import functools
from collections.abc import Iterable
from typing import Any

import keras

from keras_contrast import _checks, layers
from keras_contrast._fusion.fusing import fused
from keras_contrast._fusion.reuse import reusable
from keras_contrast._saving import deserialized, serializable, serialized
from keras_contrast._types import Config, Shape, Tensor
from keras_contrast.layers import AbsRectifier, LISTAEncoder, MaxPool, PyramidAvgPool, SparseState
from keras_contrast.layers.encoder import Encoder
from keras_contrast.layers.pixels import PixelReader

# These draw no random numbers and keep no state, so they may run again in the backward pass.
_REPEATABLE = (
    AbsRectifier,
    layers.AvgPool,
    layers.LinearEncoder,
    LISTAEncoder,
    layers.LocalContrastNorm,
    MaxPool,
    PyramidAvgPool,
    layers.TanhEncoder,
)


def build_in_turn(steps: Iterable[keras.layers.Layer], input_shape: Shape, dtype: str) -> Shape:
    """Build each layer on the output of the one before, and return the last shape."""
    x = keras.KerasTensor((None, *input_shape[1:]), dtype)
    for step in steps:
        x = step(x)
    return (input_shape[0], *x.shape[1:])


@serializable
class Stage(PixelReader):
    """One stage of a recogniser: encoder, rectifier, normalisation, pooling and state penalty.

    Args:
        encoder: A `LISTAEncoder`, a `TanhEncoder` or any other layer.
        pooling: A pooling layer, or `None`.
        normalization: A layer such as `LocalContrastNorm`, or `None`.
        rectifier: `"abs"`, a Keras activation, a layer, or `None`.
        pool_first: Whether pooling comes before normalisation, as suits max pooling.
        lambda_l1: The weight of the `SparseState` penalty on the stage's output.

    Examples:
        >>> stage = Stage(kc.layers.LISTAEncoder(8, 5), kc.layers.AvgPool(4, 2))
        >>> tuple(stage(np.zeros((1, 20, 20, 1))).shape)
        (1, 7, 7, 8)
    """

    def __init__(
        self,
        encoder: keras.layers.Layer,
        pooling: keras.layers.Layer | None,
        *,
        normalization: keras.layers.Layer | None = None,
        rectifier: Any = "abs",
        pool_first: bool = False,
        lambda_l1: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        parts = {"encoder": encoder, "pooling": pooling, "normalization": normalization}
        for name, part in parts.items():
            if not isinstance(part, keras.layers.Layer) and (part is not None or name == "encoder"):
                raise _checks.invalid(name, part, "a Keras layer")
        if pool_first and normalization is not None and isinstance(pooling, PyramidAvgPool):
            raise _checks.invalid("pool_first", pool_first, "False, as a pyramid leaves no map")
        self.encoder = encoder
        self.rectifier = self._as_rectifier(rectifier)
        self.normalization, self.pooling, self.pool_first = normalization, pooling, bool(pool_first)
        self.state_penalty = SparseState(lambda_l1, dtype=self.dtype_policy)
        if not self.trainable:
            for step in self.steps():
                step.trainable = False

    def _as_rectifier(self, rectifier: Any) -> keras.layers.Layer | None:
        if isinstance(rectifier, keras.layers.Layer | None):
            return rectifier
        if rectifier == "abs":
            return AbsRectifier(dtype=self.dtype_policy)
        try:
            return keras.layers.Activation(rectifier, dtype=self.dtype_policy)
        except ValueError:
            raise _checks.invalid(
                "rectifier", rectifier, "'abs', an activation or a layer"
            ) from None

    @property
    def lambda_l1(self) -> float:
        """The weight of the state penalty. Compile the model again after changing it."""
        return self.state_penalty.lambda_l1

    @lambda_l1.setter
    def lambda_l1(self, value: float) -> None:
        self.state_penalty.lambda_l1 = _checks.number("lambda_l1", value)

    def steps(self) -> list[keras.layers.Layer]:
        """The stage's layers, in the order in which they run."""
        middle = [self.normalization, self.pooling][:: -1 if self.pool_first else 1]
        steps = (self.encoder, self.rectifier, *middle, self.state_penalty)
        return [step for step in steps if step is not None]

    def build(self, input_shape: Shape) -> None:
        self.compute_output_shape(input_shape)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return build_in_turn(self.steps(), input_shape, self.compute_dtype)

    def _pools_drive(self) -> bool:
        steps = self.steps()[:3]
        return (
            type(self.encoder).call is Encoder.call
            and type(steps[-1]) is MaxPool
            and not any(step.activity_regularizer for step in steps)
        )

    def _is_increasing(self) -> bool:
        """Whether the rectified activation never falls as the encoder's drive rises."""
        rectifier: Any = self.rectifier
        return (
            type(self.encoder) is LISTAEncoder
            and type(rectifier) is keras.layers.Activation
            and rectifier.activation is keras.activations.relu
        )

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        *steps, penalty = self.steps()
        features = functools.partial(self._features, training=training)
        repeatable = all(type(s) in _REPEATABLE and not s.activity_regularizer for s in steps)
        # A mask would not get through a compiled function.
        if not repeatable or self.encoder.supports_masking:
            return penalty(features(inputs), training=training)
        maps = self.encoder.compute_output_shape(tuple(inputs.shape))
        many_passes = any(isinstance(s, LISTAEncoder | layers.LocalContrastNorm) for s in steps)
        outputs = fused(self, features, inputs, maps, many_passes=many_passes)
        return penalty(outputs, training=training)

    def _features(self, x: Tensor, training: bool | None) -> Tensor:
        steps, absolute = self.steps()[:-1], type(self.rectifier) is AbsRectifier
        if self._pools_drive() and (absolute or self._is_increasing()):
            # The rectified activation is monotone, so it need only see the winners.
            encoder, rectifier, pooling, *steps = steps
            first, second = (rectifier, pooling) if absolute else (pooling, rectifier)
            x = rectifier(encoder.call_on_winners(x, lambda drive: second(first(reusable(drive)))))
        for step in steps:
            x = step(x, training=training)
        return x

    def get_config(self) -> Config:
        return {
            **super().get_config(),
            "encoder": serialized(self.encoder),
            "pooling": serialized(self.pooling),
            "normalization": serialized(self.normalization),
            "rectifier": serialized(self.rectifier),
            "pool_first": self.pool_first,
            "lambda_l1": self.lambda_l1,
        }

    @classmethod
    def from_config(cls, config: Config) -> "Stage":
        return cls(**deserialized(config, "encoder", "pooling", "normalization", "rectifier"))
