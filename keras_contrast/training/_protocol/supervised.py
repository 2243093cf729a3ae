"""The supervised phases of a protocol: fine-tuning, and the classifier."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_contrast._batches.checksum import checksum
from keras_contrast._internals import parts
from keras_contrast._labels import label_crossentropy
from keras_contrast._monitoring import FiniteLoss, with_directions
from keras_contrast._types import Config, Shape, Tensor
from keras_contrast.models import Recognizer
from keras_contrast.training._checkpoints import Checkpoints
from keras_contrast.training._feeds import ArrayFeed, LabelledData
from keras_contrast.training._phases import announce, cosine_adam, remaining_epochs, run_phase
from keras_contrast.training._ridge.classifier import solve_classifier
from keras_contrast.training._structure import Place, inference, output_shape, sequential


class Supervision(NamedTuple):
    epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    classifier_l1: float
    classifier_l2: float
    label_smoothing: float


class _Penalty(keras.layers.Layer):
    """Penalises the classifier's kernel for one phase; a regularizer would stay in the model."""

    def __init__(self, classifier: keras.layers.Dense, settings: Supervision) -> None:
        super().__init__(autocast=False, dtype="float32")
        regularizer = keras.regularizers.L1L2(settings.classifier_l1, settings.classifier_l2)
        self._value = lambda: regularizer(classifier.kernel)

    def call(self, logits: Tensor) -> Tensor:
        self.add_loss(self._value())
        return logits

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


class _Freezer:
    """Freezes layers for one phase, and gives each part its own flag back."""

    def __init__(self, layers: Sequence[keras.layers.Layer]) -> None:
        self._layers = layers
        inside = (part for layer in layers for part in (*parts(layer), *layer.weights))
        self._flags = [(part, part.trainable) for part in inside]

    def __enter__(self) -> "_Freezer":
        for layer in self._layers:
            layer.trainable = False
        return self

    def __exit__(self, *_: Any) -> None:
        for part, trainable in self._flags:
            part.trainable = trainable

    @contextlib.contextmanager
    def unmarked(self) -> Iterator[None]:
        """The layers' own flags, which a saved model keeps, while their weights stay frozen."""
        self.__exit__()
        for layer in self._layers:
            for weight in layer.weights:
                weight.trainable = False
        yield
        self.__enter__()


def _forwarded(event: str) -> Any:
    def forward(self: "_Forwarder", *args: Any, **kwargs: Any) -> None:
        # On JAX, reading `model` brings the weights of the running step into the layers.
        fitted = self.model
        with self.freezer.unmarked():
            for callback in self.callbacks.callbacks:
                getattr(callback, event)(*args, **kwargs)
        fitted.stop_training = self.whole.stop_training

    return forward


class _Forwarder(keras.callbacks.Callback):
    """Shows users' callbacks the whole recogniser, although only a part of it is being fitted."""

    def __init__(
        self, callbacks: Sequence[keras.callbacks.Callback], model: keras.Model, freezer: _Freezer
    ) -> None:
        super().__init__()
        self.freezer = freezer
        self.whole, model.stop_training = model, False
        self.callbacks = keras.callbacks.CallbackList(with_directions(callbacks), model=model)

    def set_params(self, params: Config) -> None:
        self.callbacks.set_params(params)

    on_train_begin, on_train_end = map(_forwarded, ("on_train_begin", "on_train_end"))
    on_epoch_begin, on_epoch_end = map(_forwarded, ("on_epoch_begin", "on_epoch_end"))
    on_test_begin, on_test_end = map(_forwarded, ("on_test_begin", "on_test_end"))
    on_train_batch_begin = _forwarded("on_train_batch_begin")
    on_train_batch_end = _forwarded("on_train_batch_end")
    on_test_batch_begin = _forwarded("on_test_batch_begin")
    on_test_batch_end = _forwarded("on_test_batch_end")


def _accuracy(model: keras.Model, data: LabelledData) -> float:
    hits, weights = [], []
    for x, y, weight in data:
        hits.append(model.predict_on_batch(x).argmax(1) == y)
        weights.append(np.ones(len(y)) if weight is None else np.ravel(weight))
    return float(np.average(np.concatenate(hits), weights=np.concatenate(weights)))


def _is_steady(layers: Sequence[keras.layers.Layer], data: LabelledData) -> bool:
    """Whether nothing is drawn at random. A layer's seeds are variables, but not weights."""
    if any(len(layer.variables) > len(layer.weights) for layer in layers):
        return False
    return isinstance(data.feed, ArrayFeed) or checksum(data.feed) is not None


@dataclasses.dataclass
class Supervisor:
    model: Recognizer
    data: LabelledData
    validation: LabelledData | None
    checkpoints: Checkpoints
    verbose: int

    def solve(self, phase: str, ridges: list[float], scale: float = 1.0) -> float:
        """Solve for the classifier, and return the best of `ridges`."""
        steps = self.model.steps()
        whole = sequential(steps, self.data.shape)
        if not self.checkpoints.restore(phase, whole):
            announce("Solving for the classifier", self.verbose)
            with self.checkpoints.scratch() as scratch:
                place = Place(steps[-1], steps[:-1])
                ridge, scores = solve_classifier(
                    place, self.data, ridges, scratch, self.verbose, scale
                )
            logs = {"ridge": ridge, "accuracy": scores[ridge]}
            if self.validation:
                logs["val_accuracy"] = _accuracy(whole, self.validation)
            self.checkpoints.save(phase, whole, logs)
        return self.checkpoints.histories()[phase]["ridge"][0]

    def descend(
        self,
        idle: Sequence[keras.layers.Layer],
        pretrained: Sequence[keras.layers.Layer],
        settings: Supervision,
        callbacks: Sequence[keras.callbacks.Callback],
    ) -> None:
        """Train all of the model but the `idle` layers; the `pretrained` ones do not decay."""
        model, data, validation = self.model, self.data, self.validation
        steps, stages = model.steps(), model.stages
        fixed = next((i for i, stage in enumerate(stages) if stage not in idle), len(stages))
        bottom = steps[: steps.index(stages[0]) + fixed] if fixed else []
        idle = [*idle, *bottom]
        # Features that are computed once would be the same in every epoch.
        if bottom and not self.checkpoints.settle("stores_features", _is_steady(bottom, data)):
            bottom = []
        with _Freezer(idle) as freezer, self.checkpoints.scratch() as scratch:
            shape = output_shape(bottom, data.shape)[1:]
            penalty = [] if model.classifier in idle else [_Penalty(model.classifier, settings)]
            top = sequential([*steps[len(bottom) :], *penalty], shape)
            batches = -(-len(data) // settings.batch_size) if bottom else data.steps
            _compile(top, settings, batches, [w for stage in pretrained for w in stage.weights])
            epochs = remaining_epochs("supervised", top, settings.epochs, self.checkpoints)
            if not epochs:
                return
            if bottom:
                announce("Computing the frozen stages", self.verbose)
                below = inference(bottom, data.shape)
                data = data.cached(below, scratch / "train", self.verbose)
                if validation:
                    validation = validation.cached(below, scratch / "validation", self.verbose)
            announce("Supervised training", self.verbose)
            run_phase(
                "supervised",
                top,
                data.feed,
                epochs,
                self.checkpoints,
                [FiniteLoss(), *([_Forwarder(callbacks, model, freezer)] if callbacks else [])],
                validation=validation and validation.feed,
                watchers=callbacks,
                verbose=self.verbose,
            )


def _compile(model: keras.Model, settings: Supervision, batches: int, exempt: list[Any]) -> None:
    optimizer = cosine_adam(
        settings.learning_rate,
        settings.epochs * batches,
        weight_decay=settings.weight_decay or None,
    )
    optimizer.exclude_from_weight_decay([*exempt, *(w for w in model.weights if len(w.shape) < 2)])
    loss = functools.partial(label_crossentropy, smoothing=settings.label_smoothing)
    # Keras would go by the policy of the model itself, and not by that of its layers.
    if any(part.compute_dtype == "float16" for layer in model.layers for part in parts(layer)):
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
    model.compile(
        optimizer, loss, metrics=["accuracy"], jit_compile=model.jit_compile, auto_scale_loss=False
    )
