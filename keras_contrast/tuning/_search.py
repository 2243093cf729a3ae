"""Running a search that neither fails nor skips anything in silence."""

import inspect
import itertools
import os
import shutil
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import keras_tuner
import numpy as np

from keras_contrast import _checks
from keras_contrast._monitoring import DIRECTIONS
from keras_contrast._types import Array
from keras_contrast.tuning import _coverage, _records, _tuners
from keras_contrast.tuning._hypermodels import FunctionHyperModel, RangeHyperModel
from keras_contrast.tuning._internals import create_objective

_TUNERS: dict[str, type[_tuners.Tuner]] = {
    "random": _tuners.RandomSearch,
    "bayesian": _tuners.BayesianOptimization,
    "hyperband": _tuners.Hyperband,
    "grid": _tuners.GridSearch,
}
_DIRECTIONS = {**DIRECTIONS, "denoising_error": "min", "score": "max"}


def search(
    hypermodel: keras_tuner.HyperModel | Callable[[keras_tuner.HyperParameters], keras.Model],
    x: Any,
    y: Any = None,
    *,
    directory: str | os.PathLike[str],
    tuner: str = "grid",
    max_trials: int = 10,
    epochs: int = 10,
    seed: int | None = 0,
    overwrite: bool = False,
    objective: str | keras_tuner.Objective | None = None,
    **fit_arguments: Any,
) -> keras_tuner.Tuner:
    """Run or resume a search with one of keras-tuner's tuners, and return that tuner.

    It warns of trials that failed, of values that the budget left out and of a winner at the edge
    of its range, and raises if every trial failed. The same call again retries the failed trials
    and goes on; a call with other models, data or settings is refused.

    Args:
        hypermodel: A function of `hp` that returns a compiled model, one of this module's
            hypermodels, or any `keras_tuner.HyperModel`.
        x: As in `fit`.
        y: As in `fit`.
        directory: Where the trials are kept.
        tuner: `"grid"`, `"random"`, `"bayesian"` or `"hyperband"`. A grid that exceeds
            `max_trials` is thinned evenly, so that each range is tried from end to end.
        max_trials: The most models to train. Hyperband derives its own number from `epochs`.
        epochs: Epochs for each trial; the most, for Hyperband.
        seed: Seeds the tuner's choice of values. The models draw their own weights.
        overwrite: Whether to discard the trials in `directory`.
        objective: A logged metric's name, or an `Objective`. By default it is `"val_accuracy"`
            for a function, a hypermodel's `objective` if it has one, or else `"val_loss"`.
        **fit_arguments: Passed to `fit`. Without a `score`, they must provide validation data.
    """
    if not isinstance(hypermodel, keras_tuner.HyperModel):
        if not callable(hypermodel) or isinstance(hypermodel, keras.layers.Layer | type):
            raise _checks.invalid("hypermodel", hypermodel, "a function of `hp`, or a HyperModel")
        hypermodel = FunctionHyperModel(hypermodel)
    tuner_class = _TUNERS[_checks.choice("tuner", tuner, _TUNERS)]
    max_trials, epochs = (
        _checks.integer("max_trials", max_trials),
        _checks.integer("epochs", epochs),
    )
    budget = {"max_epochs": epochs} if tuner == "hyperband" else {"max_trials": max_trials}
    objective = _objective(objective or getattr(hypermodel, "objective", "val_loss"))
    fit_arguments["callbacks"] = keras.tree.flatten(fit_arguments.get("callbacks") or [])

    arguments = {"x": x, "y": y, "tuner": tuner, "epochs": epochs, "seed": seed, **fit_arguments}
    settings = _records.checked_settings(hypermodel, objective, arguments, directory, overwrite)
    instance = tuner_class(
        hypermodel,
        tuner_class.oracle_class(objective=objective, seed=seed, **budget),
        directory=os.fspath(directory),
        project_name=_records.TRIALS,
        overwrite=overwrite,
    )
    _records.refuse_changed_candidates(instance)
    _records.write(Path(directory, "search.json"), settings)
    try:
        instance.search(*_data_for(hypermodel, x, y), epochs=epochs, **fit_arguments)
    finally:
        # With no result to guard, a mended call need not be refused for differing.
        if not any(trial.status == "COMPLETED" for trial in instance.oracle.trials.values()):
            shutil.rmtree(instance.project_dir)
    _report_failures(instance)
    _report_left_out(instance)
    _report_edges(instance)
    return instance


def _objective(objective: Any) -> keras_tuner.Objective:
    """keras-tuner knows which way only Keras's own metrics improve."""
    if isinstance(objective, str) and (way := _DIRECTIONS.get(objective.removeprefix("val_"))):
        return keras_tuner.Objective(objective, way)
    return create_objective(objective)


def _data_for(hypermodel: keras_tuner.HyperModel, x: Any, y: Any) -> tuple[Any, ...]:
    """A user's `fit(hp, model, x, ...)` may have no place for `y`, or may require it."""
    takes_y = isinstance(hypermodel, RangeHyperModel) or (
        "y" in inspect.signature(hypermodel.fit).parameters
    )
    return (x, y) if takes_y or y is not None else (x,)


def _report_failures(tuner: keras_tuner.Tuner) -> None:
    trials = tuner.oracle.trials.values()
    causes = [
        f"\n  {_label(trial)}: {_cause(trial.message)}"
        for trial in trials
        if trial.status != "COMPLETED"
    ]
    if len(causes) == len(trials):
        raise RuntimeError(f"Every trial of the search failed: {causes[-1].strip()}")
    if causes:
        warnings.warn(
            f"{len(causes)} of {len(trials)} trials failed. The same call again retries them."
            + "".join(causes),
            stacklevel=3,
        )


def _label(trial: Any) -> str:
    values = trial.hyperparameters.values.items()
    return ", ".join(f"{k}={v}" for k, v in values if not k.startswith("tuner/"))


def _cause(traceback: str) -> str:
    """The exception at the end of a traceback, on one line."""
    lines = traceback.rpartition("Traceback (most recent call last):\n")[2].splitlines()
    exception = itertools.dropwhile(lambda line: line.startswith(" "), lines)
    return " ".join(" ".join(exception).split())


def _report_left_out(tuner: keras_tuner.Tuner) -> None:
    space = tuner.oracle.get_space()
    tried = [trial.hyperparameters.values for trial in tuner.oracle.trials.values()]
    missing = list(_coverage.left_out(space, tried))
    if isinstance(tuner, keras_tuner.GridSearch):
        missing = missing or list(_coverage.combinations_left_out(space, tried))
    if missing:
        budget = "epochs" if isinstance(tuner, keras_tuner.Hyperband) else "max_trials"
        warnings.warn(
            f"The search's {len(tried)} trials left out {'; '.join(missing)}. Raise `{budget}`, "
            "or narrow the ranges.",
            stacklevel=3,
        )


def _report_edges(tuner: keras_tuner.Tuner) -> None:
    trials = [trial for trial in tuner.oracle.trials.values() if trial.status == "COMPLETED"]
    (best,) = tuner.oracle.get_best_trials()
    if edges := list(_coverage.edges(tuner.oracle.get_space(), trials, best)):
        warnings.warn(
            f"The winner is at the edge of the search, with {'; '.join(edges)}. A better value "
            "may lie beyond it.",
            stacklevel=3,
        )


def trial_scores(tuner: keras_tuner.Tuner, name: str) -> tuple[Array, Array]:
    """The values of the hyperparameter `name` in finished trials, sorted, and their scores."""
    names = sorted({hp.name for hp in tuner.oracle.get_space().space})
    pairs = sorted(
        (trial.hyperparameters[name], trial.score)
        for trial in tuner.oracle.trials.values()
        if trial.status == "COMPLETED" and name in trial.hyperparameters
    )
    if not pairs:
        _checks.choice("name", name, names)
    return np.array([value for value, _ in pairs]), np.array([score for _, score in pairs])
