"""What the layers share that are of no use until they have seen data."""

import warnings

import keras
from keras import ops

from keras_contrast import _backend, _internals
from keras_contrast._types import Tensor
from keras_contrast.layers.pixels import PixelReader


class AdaptingLayer(PixelReader):
    """Refuses to run before `adapt`, or before its weights have come from a layer that had it."""

    _notes = (*PixelReader._notes, "_awaits_data")
    _awaits_data = True

    def _evidence(self) -> keras.Variable:
        """A weight that is zero until the layer is adapted."""
        return self._adapted

    @property
    def adapted(self) -> bool:
        """Whether the layer has seen data."""
        return bool(self.built and self._evidence().numpy().any())

    def adapt_first(self) -> str:
        return (
            f"{self.name} was never adapted. Call `adapt(x)` on it, or `training.pretrain` on its "
            "model. To build a model without data, call it on a `keras.Input`."
        )

    def _once_adapted(self, x: Tensor) -> Tensor:
        if not self._awaits_data or _internals.infers_shapes():
            return x
        if (adapted := _backend.is_set(self._evidence())) is None:
            # JAX hides the weights while it traces, and `set_weights` may have filled them.
            advice = "Its output is NaN, unless `set_weights` gave it an adapted layer's weights."
            warnings.warn(f"{self.adapt_first()} {advice}", stacklevel=2)
            return _backend.refused_if(ops.all(self._evidence() == 0), x, self.adapt_first())
        if not adapted:
            raise ValueError(self.adapt_first())
        return x
