"""The supervised phase of a protocol: fine-tuning, and the classifier by gradient descent."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import keras

from keras_contrast.models import Recognizer
from keras_contrast.models._labels import label_crossentropy
from keras_contrast.models._monitoring import FiniteLoss
from keras_contrast.training._checkpoints import Checkpoints
from keras_contrast.training._feeds import LabelledData
from keras_contrast.training._phases import (
    Chain,
    Forwarder,
    announce,
    cosine_adam,
    remaining_epochs,
    run_phase,
)


class Supervision(NamedTuple):
    epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    classifier_l1: float
    classifier_l2: float
    label_smoothing: float


@contextlib.contextmanager
def _frozen(layers: Sequence[keras.layers.Layer]) -> Iterator[None]:
    before = [(part, part.trainable) for layer in layers for part in layer._flatten_layers()]
    for layer in layers:
        layer.trainable = False
    try:
        yield
    finally:
        for part, trainable in before:
            part.trainable = trainable


def supervise(
    model: Recognizer,
    idle: Sequence[keras.layers.Layer],
    data: LabelledData,
    validation: LabelledData | None,
    settings: Supervision,
    callbacks: Sequence[keras.callbacks.Callback],
    checkpoints: Checkpoints,
    verbose: int,
) -> None:
    """Train all of `model` but the `idle` layers."""
    steps, stages = model.steps(), model.stages
    fixed = next((index for index, stage in enumerate(stages) if stage not in idle), len(stages))
    bottom = Chain(steps[: steps.index(stages[0]) + fixed] if fixed else [], data.shape)
    with _frozen(idle), checkpoints.scratch() as scratch:
        shape = bottom(keras.KerasTensor((None, *data.shape))).shape[1:] if fixed else data.shape
        penalty = keras.regularizers.L1L2(settings.classifier_l1, settings.classifier_l2)
        top = Chain(
            steps[len(bottom.steps) :], shape, None if model.classifier in idle else penalty
        )
        batches = -(-int(data.class_counts.sum()) // settings.batch_size) if fixed else data.steps
        optimizer = cosine_adam(
            settings.learning_rate,
            settings.epochs * batches,
            weight_decay=settings.weight_decay or None,
        )
        optimizer.exclude_from_weight_decay([w for w in top.weights if len(w.shape) < 2])
        loss = functools.partial(label_crossentropy, smoothing=settings.label_smoothing)
        top.compile(optimizer, loss, metrics=["accuracy"])
        if not (remaining := remaining_epochs("supervised", top, settings.epochs, checkpoints)):
            return
        if fixed:
            announce("Computing the frozen stages", verbose)
            data = data.cached(bottom.predict_on_batch, scratch / "train", verbose)
            validation = validation and validation.cached(
                bottom.predict_on_batch, scratch / "validation", verbose
            )
        announce("Supervised training", verbose)
        run_phase(
            "supervised",
            top,
            data.feed,
            remaining,
            checkpoints,
            [FiniteLoss(), Forwarder(callbacks, model)],
            validation=validation and validation.feed,
            verbose=verbose,
        )
