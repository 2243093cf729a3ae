"""Running one phase of training through Keras's `fit`, so that it can be resumed."""

from collections.abc import Sequence
from typing import Any

import keras

from keras_contrast import _backend
from keras_contrast._types import Config
from keras_contrast.training._checkpoints import Checkpoints
from keras_contrast.training._feeds import ArrayFeed

# What Keras's monitoring callbacks remember from one epoch to the next.
_MEMORY = ("best", "best_epoch", "wait")


class _Keeper(keras.callbacks.Callback):
    """Orders each epoch's batches, and saves all that the next epoch depends on."""

    def __init__(
        self,
        phase: str,
        feed: Any,
        checkpoints: Checkpoints,
        watchers: Sequence[keras.callbacks.Callback],
    ) -> None:
        super().__init__()
        self._phase, self._feed, self._checkpoints = phase, feed, checkpoints
        self._monitors = {
            f"{type(each).__name__}/{each.monitor}": each
            for each in watchers
            if isinstance(each, keras.callbacks.EarlyStopping | keras.callbacks.ModelCheckpoint)
        }

    def _seeds(self) -> list[keras.Variable]:
        weights = set(map(id, self.model.weights))
        return [variable for variable in self.model.variables if id(variable) not in weights]

    def _state(self) -> Config:
        state = {f"seeds/{index}": seed.numpy() for index, seed in enumerate(self._seeds())}
        for key, monitor in self._monitors.items():
            memory = {name: getattr(monitor, name, None) for name in _MEMORY}
            memory |= enumerate(getattr(monitor, "best_weights", None) or ())  # type: ignore[arg-type]
            state |= {f"{key}/{name}": part for name, part in memory.items() if part is not None}
        return state

    def on_train_begin(self, logs: Config | None = None) -> None:
        state = self._checkpoints.state(self._phase)
        for index, seed in enumerate(self._seeds() if state else ()):
            seed.assign(state[f"seeds/{index}"])
        for key, monitor in self._monitors.items():
            for name in _MEMORY:
                if f"{key}/{name}" in state:
                    setattr(monitor, name, state[f"{key}/{name}"].item())
            if f"{key}/0" in state:
                monitor.best_weights = [
                    state[f"{key}/{i}"] for i in range(len(monitor.model.weights))
                ]

    def on_epoch_begin(self, epoch: int, logs: Config | None = None) -> None:
        if isinstance(self._feed, ArrayFeed):
            self._feed.shuffle(epoch)

    def on_epoch_end(self, epoch: int, logs: Config) -> None:
        self._logs = logs
        if not self.model.stop_training and epoch + 1 < self.params["epochs"]:
            self._checkpoints.save(self._phase, self.model, logs, self._state())

    def on_train_end(self, logs: Config | None = None) -> None:
        # The last epoch is saved only now, as a callback may just have restored better weights.
        self._checkpoints.save(self._phase, self.model, self._logs)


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
    watchers: Sequence[keras.callbacks.Callback] = (),
    verbose: int,
) -> None:
    """`watchers` are the user's callbacks, whose memory is saved with each epoch."""
    model.fit(
        _ready(feed),
        initial_epoch=epochs.start,
        epochs=epochs.stop,
        shuffle=False,
        callbacks=[*callbacks, _Keeper(phase, feed, checkpoints, watchers)],
        validation_data=_ready(validation),
        verbose=verbose,
    )
