"""Running one phase of a protocol through Keras's `fit`."""

from collections.abc import Sequence
from typing import Any

import keras

from keras_contrast import _backend
from keras_contrast._types import Config, Shape, Tensor
from keras_contrast.models._bases import CompiledModel
from keras_contrast.models.stage import build_in_turn
from keras_contrast.training._checkpoints import Checkpoints
from keras_contrast.training._feeds import ArrayFeed


class Chain(CompiledModel):
    """Some of a recogniser's layers in turn, optionally with a penalty on the last one's kernel."""

    def __init__(
        self, steps: Sequence[keras.layers.Layer], shape: Shape, penalty: Any = None
    ) -> None:
        super().__init__(name="recognizer", autocast=False)
        self.steps, self.penalty = list(steps), penalty
        self.build((None, *shape))

    def build(self, input_shape: Shape) -> None:
        build_in_turn(self.steps, input_shape, self.compute_dtype)

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        for step in self.steps:
            inputs = step(inputs, training=training)
        if self.penalty is not None:
            self.add_loss(self.penalty(self.steps[-1].kernel))
        return inputs


class Forwarder(keras.callbacks.Callback):
    """Shows users' callbacks the whole recogniser, although only a part of it is being fitted."""

    def __init__(self, callbacks: Sequence[keras.callbacks.Callback], model: keras.Model) -> None:
        super().__init__()
        self._whole, self._callbacks = (
            model,
            keras.callbacks.CallbackList(list(callbacks), model=model),
        )

    def on_train_begin(self, logs: Config | None = None) -> None:
        self._whole.stop_training = False
        self._callbacks.set_params(self.params)
        self._callbacks.on_train_begin(logs)

    def on_epoch_begin(self, epoch: int, logs: Config | None = None) -> None:
        self._callbacks.on_epoch_begin(epoch, logs)

    def on_epoch_end(self, epoch: int, logs: Config | None = None) -> None:
        self._callbacks.on_epoch_end(epoch, logs)
        self.model.stop_training = self._whole.stop_training

    def on_train_end(self, logs: Config | None = None) -> None:
        self._callbacks.on_train_end(logs)


def announce(message: str, verbose: int) -> None:
    if verbose:
        print(message, flush=True)


def cosine_adam(learning_rate: float, steps: int, **kwargs: Any) -> keras.optimizers.Optimizer:
    warmup = steps // 20
    schedule = keras.optimizers.schedules.CosineDecay(
        learning_rate / 10 if warmup else learning_rate,
        steps - warmup,
        warmup_target=learning_rate if warmup else None,
        warmup_steps=warmup,
    )
    return keras.optimizers.Adam(schedule, **kwargs)


def remaining_epochs(
    phase: str, model: keras.Model, epochs: int, checkpoints: Checkpoints
) -> range:
    """Restore the phase into a compiled `model`."""
    model.optimizer.build(model.trainable_variables)
    done = checkpoints.restore(phase, model)
    return range(done, done if checkpoints.stopped_early(phase) else epochs)


def _ready(feed: Any) -> Any:
    return _backend.without_autotuning(feed) if isinstance(feed, ArrayFeed) else feed


def run_phase(
    phase: str,
    model: keras.Model,
    feed: Any,
    epochs: range,
    checkpoints: Checkpoints,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    *,
    validation: Any = None,
    verbose: int,
) -> None:
    def shuffle(epoch: int, logs: Config) -> None:
        if isinstance(feed, ArrayFeed):
            feed.shuffle(epoch)

    keeper = keras.callbacks.LambdaCallback(
        on_epoch_begin=shuffle, on_epoch_end=lambda _, logs: checkpoints.save(phase, model, logs)
    )
    model.fit(
        _ready(feed),
        initial_epoch=epochs.start,
        epochs=epochs.stop,
        shuffle=False,
        callbacks=[*callbacks, keeper],
        validation_data=_ready(validation),
        verbose=verbose,
    )
