"""How every model plugs into `compile`, `fit`, `evaluate`, `predict` and `export`."""

from collections.abc import Iterator
from typing import Any

import keras

from keras_contrast import _backend, _batches, _internals
from keras_contrast._checks import named_arguments
from keras_contrast._monitoring import FiniteLoss, with_directions
from keras_contrast._types import Array, Config, Shape
from keras_contrast.layers.pixels import refuse_nan
from keras_contrast.models._base import feeding
from keras_contrast.models._base.saving import SavesWhole


class CompiledModel(SavesWhole, _internals.ChoosesXla):
    """A model that checks its data, and for which `jit_compile="auto"` means XLA on a CPU too."""

    def _compile_arguments(self, arguments: Config) -> Config:
        """Return the arguments that Keras's `compile` should get."""
        return arguments

    def _check_labels(self, y: Array) -> None:
        """Raise if the model cannot learn these labels."""

    def _checked_data(self, x: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, Any]:
        """Return training, validation or test data in the form that Keras should get."""
        if y is not None:
            self._check_labels(_batches.to_numpy(y))
        return _batches.in_tuples(x), y, sample_weight

    def _before_fit(self, x: Any, y: Any) -> tuple[Any, list[keras.callbacks.Callback]]:
        """Return the `x` to train on, and callbacks to run before the user's."""
        return x, []

    def _any_size_shape(self) -> Shape | None:
        """The input's shape with its sides left open, if the model takes images of any size."""
        return None

    def _wants_xla(self) -> bool:
        return _backend.should_add_xla(self)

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

    def _with_checked_data(self, arguments: Config) -> Config:
        data = self._checked_data(*map(arguments.get, feeding.DATA))
        return {**arguments, **dict(zip(feeding.DATA, data, strict=True))}

    def _fit_arguments(self, arguments: Config) -> Config:
        """Return the arguments that Keras's `fit` should get."""
        y, arguments = arguments.get("y"), self._with_checked_data(arguments)
        arguments["x"], own_callbacks = self._before_fit(arguments["x"], y)
        if isinstance(arguments["x"], Iterator):
            # Keras warns that its own default has no effect on a generator.
            arguments.setdefault("shuffle", False)
        if (validation := arguments.get("validation_data")) is not None:
            validation = self._checked_data(*keras.utils.unpack_x_y_sample_weight(validation))
            arguments["validation_data"] = keras.utils.pack_x_y_sample_weight(*validation)
        callbacks = with_directions(keras.tree.flatten(arguments.get("callbacks") or []))
        return {**arguments, "callbacks": [FiniteLoss(), *own_callbacks, *callbacks]}

    def fit(self, *args: Any, **kwargs: Any) -> keras.callbacks.History:
        arguments = self._fit_arguments(named_arguments(super().fit, args, kwargs))
        return super().fit(**feeding.for_fit(arguments, getattr(self, "seed", None)))

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        arguments = named_arguments(super().evaluate, args, kwargs)
        # `fit` has checked its validation data already.
        if not _internals.is_validation_in_fit(arguments):
            arguments = feeding.for_evaluation(self._with_checked_data(arguments))
        return refuse_nan(self, super().evaluate(**arguments))

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        _batches.refuse_empty(x)
        arguments = named_arguments(super().predict, (_batches.in_tuples(x), *args), kwargs)
        return refuse_nan(self, super().predict(**feeding.for_evaluation(arguments)))

    def export(self, *args: Any, **kwargs: Any) -> None:
        # Keras would fix the sides at those of the first images that the model saw.
        arguments = named_arguments(super().export, args, kwargs)
        if (
            self.built
            and arguments.get("input_signature") is None
            and _backend.exports_open_sizes(arguments.get("format", "tf_saved_model"))
            and (shape := self._any_size_shape())
        ):
            arguments["input_signature"] = [keras.InputSpec(self.input_dtype, shape)]
        super().export(**arguments)
