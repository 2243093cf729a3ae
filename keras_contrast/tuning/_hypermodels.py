import inspect
from collections.abc import Callable, Sequence
from typing import Any

import keras
import keras_tuner
import numpy as np

from keras_contrast import _batches, _checks
from keras_contrast._checks import named_arguments
from keras_contrast._labels import label_crossentropy, probability_crossentropy
from keras_contrast._types import Array, Config
from keras_contrast.models import Recognizer
from keras_contrast.tuning import _softmax
from keras_contrast.tuning._internals import SaveBestEpoch

Range = Sequence[float]
Score = Callable[[Any], float]
_HALF_DECADES = 10 ** np.arange(-3, 0.25, 0.5)


def _values(name: str, given: Range) -> tuple[float, float] | list[float]:
    """A tuple for an interval, or a list of choices."""
    if np.ndim(given) != 1 or not len(given):
        raise _checks.invalid(name, given, "a (low, high) tuple or a list of values")
    values = [_checks.number(name, value) for value in given]
    if not (isinstance(given, tuple) and len(given) == 2):
        return sorted(set(values))
    low, high = values
    if low >= high:
        raise _checks.invalid(name, given, "a (low, high) tuple with low below high")
    # A logarithmic scale has no zero, so such an interval becomes a grid.
    return (low, high) if low else [0.0, *(float(f"{high * s:.2g}") for s in _HALF_DECADES)]


def _draw(hp: keras_tuner.HyperParameters, name: str, values: Range) -> float:
    if isinstance(values, list):
        return hp.Choice(name, values, ordered=True)
    return hp.Float(name, *values, sampling="log")


class FunctionHyperModel(keras_tuner.HyperModel):
    """keras-tuner's plain function of `hp`."""

    # `val_loss` would contain the penalty that is being searched.
    objective = "val_accuracy"

    def __init__(self, build_model: Callable[[keras_tuner.HyperParameters], keras.Model]) -> None:
        super().__init__()
        self.build_model = build_model

    def build(self, hp: keras_tuner.HyperParameters) -> keras.Model:
        return self.build_model(hp)


class RangeHyperModel(keras_tuner.HyperModel):
    """Hands one value from each range to `build_model`."""

    _learning_rate = 1e-3
    _default_objective = ("val_accuracy", "max")

    def __init__(
        self, build_model: Callable[..., keras.Model], score: Score | None, **ranges: Range
    ) -> None:
        super().__init__()
        if not callable(build_model) or isinstance(build_model, keras.layers.Layer):
            raise _checks.invalid("build_model", build_model, "a function that returns a new model")
        if not (score is None or callable(score)):
            raise _checks.invalid("score", score, "a function of the trained model")
        self.build_model, self._score = build_model, score
        self.ranges = {name: _values(name, given) for name, given in ranges.items()}
        self.objective = keras_tuner.Objective(
            *(self._default_objective if score is None else ("score", "max"))
        )

    def fit_settings(self) -> Config:
        """What the scores depend on, beside the models and the arguments of `fit`."""
        return {"score": self._score}

    def build(self, hp: keras_tuner.HyperParameters) -> keras.Model:
        own = keras_tuner.HyperParameters()
        for name, values in self.ranges.items():
            _draw(own, name, values)
        # A bare tuner silently reloads whatever search its directory holds; this is the first
        # place where one can notice.
        if any(a.name == b.name and repr(a) != repr(b) for a in hp.space for b in own.space):
            raise keras_tuner.errors.FatalValueError(
                f"The tuner's directory holds another search than {self.ranges}. Choose another "
                "`project_name`, or pass `overwrite=True`."
            )
        model = self.build_model(*(_draw(hp, *each) for each in self.ranges.items()))
        if not model.compiled:
            self._compile(model)
        return model

    def _compile(self, model: keras.Model) -> None:
        model.compile(keras.optimizers.Adam(self._learning_rate))

    def fit(
        self, hp: keras_tuner.HyperParameters, model: keras.Model, *args: Any, **kwargs: Any
    ) -> Any:
        if self._score is None:
            if kwargs.get("validation_data") is None and not kwargs.get("validation_split"):
                raise keras_tuner.errors.FatalValueError(
                    f"{self.objective.name} needs `validation_data` or `validation_split`."
                )
            return model.fit(*args, **kwargs)
        history = model.fit(*args, **kwargs).history
        score = self._score(model)
        if np.shape(score) != () or isinstance(score, dict | str | None):
            raise keras_tuner.errors.FatalValueError(
                f"`score` must return one number. Received: {score!r}"
            )
        logs = {name: values[-1] for name, values in history.items() if np.isscalar(values[-1])}
        logs["score"] = float(_batches.to_numpy(score))
        # The weights to keep are those that were scored, which may not be the last epoch's.
        for callback in keras.tree.flatten(kwargs.get("callbacks")):
            if isinstance(callback, SaveBestEpoch):
                callback.on_epoch_end(None, logs)
        return logs


class RecognizerHyperModel(RangeHyperModel):
    """Searches `lambda_l1` for the best `val_accuracy`. Pass its `objective` to the tuner.

    A range is a `(low, high)` tuple, searched on a logarithmic scale, or a list of values. A
    tuple that starts at 0 becomes zero and seven values over the three decades below `high`.

    Args:
        build_model: Takes `lambda_l1` and returns a new model. One that is not compiled gets
            Adam, cross-entropy and accuracy; it must output logits or end in a softmax layer.
        lambda_l1: The range.
        score: Takes the trained model and returns a number, to be maximised in place of the
            usual objective. It runs once a trial, and `fit` then needs no validation data.
    """

    def __init__(
        self,
        build_model: Callable[[float], keras.Model],
        lambda_l1: Range = (0.0, 10.0),
        *,
        score: Score | None = None,
    ) -> None:
        super().__init__(build_model, score, lambda_l1=lambda_l1)

    def _compile(self, model: keras.Model) -> None:
        loss = probability_crossentropy if _softmax.ends_in_softmax(model) else label_crossentropy
        model.compile("adam", loss, metrics=["accuracy"])

    def fit(
        self, hp: keras_tuner.HyperParameters, model: keras.Model, *args: Any, **kwargs: Any
    ) -> Any:
        named = named_arguments(keras.Model.fit.__get__(model), args, kwargs)
        if model.loss is label_crossentropy and not isinstance(model, Recognizer):
            named["x"], inputs = _softmax.first_inputs(named["x"])
            if _softmax.are_probabilities(_batches.to_numpy(model(inputs))):
                raise keras_tuner.errors.FatalValueError(
                    f"{model.name} outputs probabilities, but not from a last layer that is a "
                    "softmax. Compile it in `build_model`, with a loss for probabilities."
                )
        return super().fit(hp, model, **named)


class ContrastiveNoiseHyperModel(RangeHyperModel):
    """Searches `u0` for the lowest `val_error_rate`. Pass its `objective` to the tuner.

    Args:
        build_model: Takes `u0` and returns a new `ContrastiveNoise`. One that is not compiled
            gets `Adam(0.02)`.
        u0: The range, as for `RecognizerHyperModel`.
        score: As for `RecognizerHyperModel`.
    """

    _learning_rate = 0.02
    _default_objective = ("val_error_rate", "min")

    def __init__(
        self,
        build_model: Callable[[float], keras.Model],
        u0: Range = (1.0, 16.0),
        *,
        score: Score | None = None,
    ) -> None:
        super().__init__(build_model, score, u0=u0)


class _DenoisingError(keras.callbacks.Callback):
    def __init__(self, clean: Array, noise: float) -> None:
        super().__init__()
        self._clean = clean.astype("float32")
        self._noisy = clean + noise * clean.std() * np.random.default_rng(0).normal(
            size=clean.shape
        )

    def on_epoch_end(self, epoch: int, logs: Config) -> None:
        error = self.model.decode(self.model.infer(self._noisy)) - self._clean
        logs["val_denoising_error"] = float(np.square(error).sum() / np.square(self._clean).sum())


class DPSDHyperModel(RangeHyperModel):
    """Searches `l1`, and `discriminative_weight` with labels. Pass its `objective` to the tuner.

    That is `val_accuracy` for a model with `num_classes`. Otherwise it is
    `val_denoising_error`, the relative squared error with which the model's optimal codes for
    noisy validation data rebuild the clean data.

    Args:
        build_model: Takes `l1` and, optionally, `discriminative_weight`, and returns a new
            `DPSD`. One that is not compiled gets `Adam(0.01)`.
        l1: The range, as for `RecognizerHyperModel`.
        discriminative_weight: Likewise. Without labels it stays at its lowest value.
        noise: The standard deviation of the noise, relative to the data's.
        score: As for `RecognizerHyperModel`.
    """

    _learning_rate = 0.01

    def __init__(
        self,
        build_model: Callable[..., keras.Model],
        l1: Range = (0.05, 5.0),
        discriminative_weight: Range = (0.1, 100.0),
        *,
        noise: float = 0.5,
        score: Score | None = None,
    ) -> None:
        super().__init__(build_model, score, l1=l1, discriminative_weight=discriminative_weight)
        self.noise = _checks.positive("noise", noise)
        try:
            inspect.signature(build_model).bind(0.0, 0.0)
        except TypeError:
            del self.ranges["discriminative_weight"]
        labelled = bool(build_model(*(each[0] for each in self.ranges.values())).num_classes)
        if not labelled and "discriminative_weight" in self.ranges:
            self.ranges["discriminative_weight"] = [self.ranges["discriminative_weight"][0]]
        self._denoises = not labelled and score is None
        if self._denoises:
            self.objective = keras_tuner.Objective("val_denoising_error", "min")

    def fit_settings(self) -> Config:
        return {**super().fit_settings(), "noise": self.noise}

    def fit(
        self, hp: keras_tuner.HyperParameters, model: keras.Model, *args: Any, **kwargs: Any
    ) -> Any:
        if not self._denoises:
            return super().fit(hp, model, *args, **kwargs)
        named = named_arguments(keras.Model.fit.__get__(model), args, kwargs)
        held_out = named.get("validation_data")
        if held_out is None and (share := named.get("validation_split")):
            held_out = named["x"][int(len(named["x"]) * (1 - share)) :]
        if held_out is not None:
            x = held_out[0] if isinstance(held_out, tuple | list) else held_out
            measure = _DenoisingError(_batches.sample(x, None, 2048, 2**18)[1], self.noise)
            # The tuner's own callbacks read the figure, so it must come first.
            named["callbacks"] = [measure, *(named.get("callbacks") or [])]
        return super().fit(hp, model, **named)
