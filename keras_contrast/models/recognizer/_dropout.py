"""Dropout that draws two random numbers for each feature, however large the batch."""

import keras
from keras import ops

from keras_contrast._types import Tensor


class PairwiseDropout(keras.layers.Dropout):
    """For `(batch, features)`. On a CPU a draw for every value costs a fifth of a training step.

    With uniform `a` and `b`, the fractions of `a + i·b` are uniform and pairwise independent over
    the samples `i`, so a batch's gradient has the mean and variance that full draws would give.
    """

    def call(self, inputs: Tensor, training: bool | None = False) -> Tensor:
        if not (training and self.rate):
            return inputs
        samples, features = ops.shape(inputs)
        draws = keras.random.uniform((2, features), dtype="float32", seed=self.seed_generator)
        turns = draws[0] + ops.cast(ops.arange(samples), "float32")[:, None] * draws[1]
        kept = turns - ops.floor(turns) >= self.rate
        return inputs * ops.cast(kept, inputs.dtype) * (1 / (1 - self.rate))
