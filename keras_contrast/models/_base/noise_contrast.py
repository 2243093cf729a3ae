"""What the models that tell data from a reference share: the loss and the figures."""

from typing import Any

import keras
from keras import ops

from keras_contrast import _backend
from keras_contrast._types import Config, Tensor
from keras_contrast.models._base.logits import metrics_on_logits
from keras_contrast.models._base.self_supervised import SelfSupervisedModel


class NoiseContrastModel(SelfSupervisedModel):
    """Learns the logit of being data, and not reference, by logistic regression."""

    def __init__(self, seed: int | None, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.seed = seed
        self._noise_seeds = _backend.ReplicaSeedGenerator(seed)
        self._error_rate = keras.metrics.Mean(name="error_rate")

    def _compile_arguments(self, arguments: Config) -> Config:
        return metrics_on_logits(super()._compile_arguments(arguments), "sigmoid", binary=True)

    def _contrast(self, is_data: Tensor, logits: Tensor, weights: Tensor) -> Tensor:
        """The cross-entropy of each logit. The errors are counted, with `weights`."""
        self._error_rate.update_state(ops.not_equal(logits > 0, is_data > 0.5), weights)
        return ops.softplus(-logits) + (1 - is_data) * logits
