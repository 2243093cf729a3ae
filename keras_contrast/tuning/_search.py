"""Running keras-tuner's tuners without their two silent failures."""

import hashlib
import inspect
import json
import os
from pathlib import Path
from typing import Any

import keras_tuner
import numpy as np

from keras_contrast import _batches, _checks
from keras_contrast._types import Array
from keras_contrast.tuning._hypermodels import _HyperModel

_TUNERS = {
    "random": keras_tuner.RandomSearch,
    "bayesian": keras_tuner.BayesianOptimization,
    "hyperband": keras_tuner.Hyperband,
    "grid": keras_tuner.GridSearch,
}
_NOT_PART_OF_THE_SEARCH = ("verbose", "callbacks")


def _describe(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [_describe(part) for part in value]
    if _batches.is_array(value):
        array = np.ascontiguousarray(_batches.to_numpy(value))
        return f"{array.shape} {hashlib.sha256(array.data).hexdigest()}"
    if isinstance(value, str | int | float | None):
        return value
    return str(getattr(value, "element_spec", type(value).__name__))


def _architecture(hypermodel: _HyperModel) -> Any:
    """The numbers in the first candidate's config; its names differ from one run to the next."""

    def numbers(config: Any) -> list[Any]:
        if isinstance(config, dict):
            skipped = ("shared_object_id", "build_config", "seed")
            return [
                config.get("class_name"),
                *numbers([v for k, v in config.items() if k not in skipped]),
            ]
        if isinstance(config, tuple | list):
            return [leaf for part in config for leaf in numbers(part)]
        return [config] if isinstance(config, int | float) else []

    model = hypermodel.build(keras_tuner.HyperParameters())
    leaves = [leaf for leaf in numbers([model.get_config(), model.optimizer.get_config()]) if leaf]
    return hashlib.sha256(repr(leaves).encode()).hexdigest()


def _restore_grid_position(oracle: Any) -> None:
    """keras-tuner 1.4 does not save how far a grid has got, and fails or stops short without it."""
    for trial_id in oracle.start_order:
        oracle._ordered_ids.insert(trial_id)
    oracle._populate_next = list(oracle.end_order)


def search(
    hypermodel: _HyperModel,
    x: Any,
    y: Any = None,
    *,
    directory: str | os.PathLike[str],
    tuner: str = "grid",
    max_trials: int = 10,
    epochs: int = 10,
    seed: int | None = 0,
    overwrite: bool = False,
    **fit_arguments: Any,
) -> keras_tuner.Tuner:
    """Run or resume a search with one of keras-tuner's tuners, and return that tuner.

    A bare tuner returns normally when every trial failed, and returns the old winner from a
    directory that holds another search. This raises in both cases.

    Args:
        hypermodel: One of this module's hypermodels.
        x: As in `fit`.
        y: As in `fit`.
        directory: Where the trials are kept.
        tuner: `"grid"`, `"random"`, `"bayesian"` or `"hyperband"`.
        max_trials: The most models to train. Hyperband derives its own number from `epochs`.
        epochs: Epochs for each trial; the most, for Hyperband.
        seed: Seeds the tuner.
        overwrite: Whether to discard the trials in `directory`.
        **fit_arguments: Passed to `fit`; they must provide validation data.
    """
    tuner_class = _TUNERS[_checks.choice("tuner", tuner, _TUNERS)]
    budget = {"max_trials": _checks.integer("max_trials", max_trials)}
    if "max_trials" not in inspect.signature(tuner_class).parameters:
        budget = {"max_epochs": epochs}
    arguments = {"x": x, "y": y, "tuner": tuner, "epochs": epochs, "seed": seed, **fit_arguments}
    settings = {k: _describe(v) for k, v in arguments.items() if k not in _NOT_PART_OF_THE_SEARCH}
    settings |= {"ranges": str(hypermodel.ranges), "model": _architecture(hypermodel)}
    record, trials = Path(directory, "search.json"), Path(directory, "trials")
    if trials.exists() and not overwrite:
        saved = json.loads(record.read_bytes()) if record.exists() else {}
        if changed := sorted(k for k in {*saved, *settings} if saved.get(k) != settings.get(k)):
            raise ValueError(
                f"`directory` holds a search that differs in {', '.join(changed)}. Choose another "
                f"one, or overwrite it. Received: directory={str(directory)!r}"
            )
    instance = tuner_class(
        hypermodel,
        objective=hypermodel.objective,
        directory=str(directory),
        project_name=trials.name,
        overwrite=overwrite,
        seed=seed,
        **budget,
    )
    if tuner == "grid":
        _restore_grid_position(instance.oracle)
    record.write_text(json.dumps(settings, indent=1), encoding="utf-8")
    instance.search(x, y, epochs=epochs, **fit_arguments)
    if not _completed(instance):
        messages = [trial.message for trial in instance.oracle.trials.values() if trial.message]
        cause = messages[-1].strip().splitlines()[-1] if messages else "no score was finite"
        raise RuntimeError(f"Every trial of the search failed: {cause}")
    return instance


def _completed(tuner: keras_tuner.Tuner) -> list[Any]:
    return [trial for trial in tuner.oracle.trials.values() if trial.status == "COMPLETED"]


def trial_scores(tuner: keras_tuner.Tuner, name: str) -> tuple[Array, Array]:
    """The values of the hyperparameter `name` in finished trials, sorted, and their scores."""
    pairs = sorted((trial.hyperparameters[name], trial.score) for trial in _completed(tuner))
    return np.array([value for value, _ in pairs]), np.array([score for _, score in pairs])
