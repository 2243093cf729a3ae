"""A sparsity penalty that finds its own weight."""

import math
from typing import Any

import keras
from keras import ops

from keras_contrast._types import Tensor
from keras_contrast._weights import add_constant_weight

# The share of active codes falls about as the square of the weight, so this cannot overshoot.
_LARGEST_LOG_STEP = 0.1
# Blank input would otherwise drive the weight to zero, from which it could not return.
_LOG_LIMIT = 20.0


class SteeredPenalty(keras.layers.Layer):
    """Holds `l1`, and moves it until the share of zeros among the codes is `sparsity`."""

    def __init__(self, l1: float, sparsity: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.sparsity = sparsity
        self.log_l1 = add_constant_weight(
            self, "log_l1", math.log(l1), trainable=False, aggregation="mean"
        )
        self.built = True

    @property
    def l1(self) -> Tensor:
        return ops.exp(self.log_l1)

    def steer(self, zeros: Tensor) -> None:
        """Take one step, given each sample's share of zeros."""
        excess = (self.sparsity - ops.mean(zeros)) / (1 - self.sparsity)
        step = ops.cast(_LARGEST_LOG_STEP * ops.minimum(excess, 1.0), self.log_l1.dtype)
        self.log_l1.assign(ops.clip(self.log_l1 + step, -_LOG_LIMIT, _LOG_LIMIT))
