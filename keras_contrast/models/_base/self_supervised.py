"""The base of the models that need neither a loss nor labels."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_contrast import _backend, _batches
from keras_contrast._types import Config, Tensor
from keras_contrast.models._base.compiled import CompiledModel


class _WeightedMean(keras.losses.Loss):
    """Averages per-sample values as Keras does: with sample weights, and across replicas."""

    def call(self, _: Tensor, values: Tensor) -> Tensor:
        return values


def has_labels(y: Any) -> bool:
    """Keras drops sample weights that come without `y`, so they travel with an empty one."""
    return y is not None and tuple(getattr(y, "shape", ()))[1:] != (0,)


class SelfSupervisedModel(CompiledModel):
    """A model that makes its own targets, before each step and outside the gradient."""

    def _prepare(self, x: Tensor, y: Tensor, sample_weight: Tensor, training: bool) -> Any:
        """Return the `(x, y, sample_weight)` that the step should see."""
        raise NotImplementedError

    def _compile_arguments(self, arguments: Config) -> Config:
        if (loss := arguments.get("loss")) is not None:
            raise ValueError(f"{type(self).__name__} has its own loss. Received: loss={loss!r}")
        return arguments

    def _checked_data(self, x: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, Any]:
        x, labels = _batches.first_labels(x, y)
        if labels is not None and has_labels(labels):
            self._check_labels(labels)
        if y is None and sample_weight is not None and _batches.is_array(x):
            y = np.zeros((len(x), 0), "float32")
        return _batches.in_tuples(x), y, sample_weight

    def _fit_arguments(self, arguments: Config) -> Config:
        if (class_weight := arguments.get("class_weight")) is not None:
            arguments["x"], labels = _batches.first_labels(arguments.get("x"), arguments.get("y"))
            if not has_labels(labels):
                raise ValueError(
                    "`class_weight` needs labels: pass `y`, or weigh the samples with "
                    f"`sample_weight`. Received: class_weight={class_weight} and no labels"
                )
        return super()._fit_arguments(arguments)

    def _ensure_built(self, x: Tensor) -> None:
        if not self.built:
            with _backend.variable_scope(self):
                self.build((None, *x.shape[1:]))

    def _prepared(self, arguments: tuple[Any, ...], training: bool) -> Any:
        def prepare(batch: Any) -> Any:
            x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(batch)
            self._ensure_built(x)
            if sample_weight is not None:
                sample_weight = ops.reshape(ops.cast(sample_weight, self.variable_dtype), (-1,))
            x = ops.cast(x, self.variable_dtype)
            return self._prepare(x, y if has_labels(y) else None, sample_weight, training)

        return _backend.prepare_step(self, prepare, arguments)

    def train_step(self, *arguments: Any) -> Any:
        return super().train_step(*self._prepared(arguments, training=True))

    def test_step(self, *arguments: Any) -> Any:
        return super().test_step(*self._prepared(arguments, training=False))

    def _total_loss(self, per_sample: Tensor, sample_weight: Tensor) -> Tensor:
        mean = _WeightedMean(name="mean", dtype=self.variable_dtype)
        loss = mean(per_sample, per_sample, sample_weight)
        for penalty in self.losses:
            penalty = ops.reshape(ops.sum(ops.cast(penalty, self.variable_dtype)), (1,))
            loss = loss + mean(penalty, penalty)
        return loss
