"""How the models plug into `compile` and `fit`."""

import inspect
import math
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_contrast import _backend, _batches
from keras_contrast._types import Array, Config, Tensor


def named_arguments(method: Any, args: tuple[Any, ...], kwargs: Config) -> Config:
    """The arguments of a call to one of Keras's methods, all by name."""
    signature = inspect.signature(method)
    named = dict(signature.bind(*args, **kwargs).arguments)
    return {**named.pop("kwargs", {}), **named}


class CompiledModel(keras.Model):
    """A model for which `jit_compile="auto"` means XLA on a CPU too, where the fast paths are."""

    def _resolve_auto_jit_compile(self) -> bool:
        return _backend.should_add_xla(self) or super()._resolve_auto_jit_compile()

    def _compile_arguments(self, arguments: Config) -> Config:
        return arguments

    def compile(self, *args: Any, **kwargs: Any) -> None:
        arguments = named_arguments(super().compile, args, kwargs)
        self._requested_jit = arguments.get("jit_compile", "auto")
        super().compile(**self._compile_arguments(arguments))

    def get_compile_config(self) -> Config:
        # Keras would save what "auto" came to here, which is wrong for another backend.
        config = super().get_compile_config()
        return {**config, "jit_compile": self._requested_jit} if config else config

    def compile_from_config(self, config: Config) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.optimizer is not None and self.built:
            self.optimizer.build(self.trainable_variables)


class _WeightedMean(keras.losses.Loss):
    """Averages per-sample values as Keras does: with sample weights, and across replicas."""

    def call(self, _: Tensor, values: Tensor) -> Tensor:
        return values


class FiniteLoss(keras.callbacks.Callback):
    def on_epoch_end(self, epoch: int, logs: Config) -> None:
        if not math.isfinite(logs["loss"]):
            raise FloatingPointError(
                f"The loss of {self.model.name} became {logs['loss']} in epoch {epoch + 1}. Look "
                "for NaN in the input or a label outside the classes; otherwise scale the input "
                "to about unit variance, or lower the learning rate."
            )


def _keeping_weights(x: Any, y: Any, sample_weight: Any) -> Any:
    """Keras drops sample weights that come without `y`, so they get a `y` with no columns."""
    if y is None and sample_weight is not None and _batches.is_array(x):
        return np.zeros((len(x), 0), "float32")
    return y


class SelfSupervisedModel(CompiledModel):
    """A model that makes its own targets, before each step and outside the gradient."""

    def _prepare(self, x: Tensor, y: Tensor, sample_weight: Tensor, training: bool) -> Any:
        """Return the `(x, y, sample_weight)` that the step should see."""
        raise NotImplementedError

    def _check_labels(self, y: Array) -> None:
        raise NotImplementedError

    def _before_fit(self, x: Any, y: Any) -> tuple[Any, list[keras.callbacks.Callback]]:
        """Return the `x` to train on, and callbacks to run before the user's."""
        raise NotImplementedError

    def _compile_arguments(self, arguments: Config) -> Config:
        if (loss := arguments.get("loss")) is not None:
            raise ValueError(f"{type(self).__name__} has its own loss. Received: loss={loss!r}")
        return arguments

    def _ensure_built(self, x: Tensor) -> None:
        if not self.built:
            with _backend.variable_scope(self):
                self.build((None, *x.shape[1:]))

    def _prepared(self, arguments: tuple[Any, ...], training: bool) -> Any:
        def prepare(batch: Any) -> Any:
            x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(batch)
            self._ensure_built(x)
            if y is not None and tuple(y.shape)[1:] == (0,):
                y = None
            if sample_weight is not None:
                sample_weight = ops.reshape(ops.cast(sample_weight, self.variable_dtype), (-1,))
            return self._prepare(ops.cast(x, self.variable_dtype), y, sample_weight, training)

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

    def _checked_labels(self, x: Any, y: Any, sample_weight: Any) -> Any:
        if y is not None and np.shape(y)[1:] != (0,):
            y = _batches.to_numpy(y)
            self._check_labels(y)
        return _keeping_weights(x, y, sample_weight)

    def fit(self, *args: Any, **kwargs: Any) -> keras.callbacks.History:
        named = named_arguments(super().fit, args, kwargs)
        x, y = named.get("x"), named.get("y")
        named["y"] = self._checked_labels(x, y, named.get("sample_weight"))
        if isinstance(x, Iterator):
            # Keras wants tuples from a generator, even of one array.
            x = (batch if isinstance(batch, tuple) else (batch,) for batch in x)
        named["x"], callbacks = self._before_fit(x, y)
        if isinstance(validation := named.get("validation_data"), tuple | list):
            x, y, weight = keras.utils.unpack_x_y_sample_weight(validation)
            y = self._checked_labels(x, y, weight)
            named["validation_data"] = keras.utils.pack_x_y_sample_weight(x, y, weight)
        named["callbacks"] = [
            FiniteLoss(),
            *callbacks,
            *keras.tree.flatten(named.get("callbacks") or []),
        ]
        return super().fit(**named)

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        named = named_arguments(super().evaluate, args, kwargs)
        named["y"] = self._checked_labels(
            named.get("x"), named.get("y"), named.get("sample_weight")
        )
        return super().evaluate(**named)
