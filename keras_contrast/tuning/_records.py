"""What a search's directory says about the search that it holds.

`search.json` describes the call, and a `model.json` beside each trial the model that it trained.
"""

import json
import os
from pathlib import Path
from typing import Any

import keras
import keras_tuner

from keras_contrast import _checks, _internals
from keras_contrast._fingerprint import describe, digest, refuse_changed, steering
from keras_contrast._fingerprint.description import constructor_arguments
from keras_contrast._fingerprint.second_format import upgraded
from keras_contrast._types import Config
from keras_contrast._writing import replacing
from keras_contrast.tuning import _first_format
from keras_contrast.tuning._hypermodels import RangeHyperModel

TRIALS = "trials"
_FORMAT = 3
_ABOUT_SPEED = ("run_eagerly", "steps_per_execution", "jit_compile")


def read(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is damaged: {error}") from None


def write(path: Path, record: Any) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps(record, indent=1), encoding="utf-8")


def _candidate(model: keras.Model) -> Config:
    compiled = _internals.compile_arguments(model)
    arguments = {key: value for key, value in compiled.items() if key not in _ABOUT_SPEED}
    return {"format": _FORMAT, **describe({"model": model, "compile": arguments})}


def _refuse_changed(saved: Config, current: Config, directory: str | os.PathLike[str]) -> None:
    if saved.get("format") != _FORMAT:
        saved = {**upgraded(saved, current), "format": _FORMAT}
        if "ranges" in saved:
            saved["ranges"] = _without_space(saved["ranges"])
    refuse_changed(saved, current, "directory", directory)


def _without_space(ranges: list[str]) -> list[str]:
    """Our hypermodels have stored their own description among the ranges."""
    return [text for text in ranges if not text.startswith("Fixed(name: space")]


def record_candidate(trial_directory: Path, model: keras.Model) -> None:
    write(trial_directory / "model.json", _candidate(model))


def _starting_weights(model: keras.Model, twin: keras.Model) -> str:
    """The weights that are not drawn anew for each model, such as pre-trained ones."""
    pairs = zip(map(describe, model.weights), map(describe, twin.weights), strict=False)
    return digest([one for one, other in pairs if one == other])


def _hypermodel_settings(hypermodel: keras_tuner.HyperModel) -> Config:
    """What may act in `fit`. The models themselves show what acts in `build`."""
    given = constructor_arguments(hypermodel)
    if isinstance(hypermodel, RangeHyperModel):
        given |= hypermodel.fit_settings()
    elif type(hypermodel).fit is not keras_tuner.HyperModel.fit:
        given["fit"] = getattr(type(hypermodel).fit, "__code__", None)
    return {name: value for name, value in given.items() if name not in ("name", "build_model")}


def checked_settings(
    hypermodel: keras_tuner.HyperModel,
    objective: Any,
    arguments: Config,
    directory: str | os.PathLike[str],
    overwrite: bool,
) -> Config:
    """The record of this search, unless `directory` holds another that is to be kept."""
    space = keras_tuner.HyperParameters()
    hypermodel.declare_hyperparameters(space)
    model = hypermodel.build(space)
    if not isinstance(model, keras.Model):
        raise _checks.invalid("hypermodel.build(hp)", model, "a Keras model")
    call = {**arguments, "verbose": None, "callbacks": steering(arguments.get("callbacks")) or None}
    settings = {
        **describe(call),
        **_candidate(model),
        "weights": _starting_weights(model, hypermodel.build(space.copy())),
        "objective": str(objective),
        "ranges": _without_space([repr(hp) for hp in space.space]),
        "hypermodel": describe(_hypermodel_settings(hypermodel)),
    }
    if overwrite or not Path(directory, TRIALS).exists():
        return settings
    path = Path(directory, "search.json")
    saved = read(path) if path.exists() else None
    if not isinstance(saved, dict) or saved.get("format", 1) > _FORMAT:
        raise ValueError(
            "`directory` holds trials, but no search.json that this version reads. Choose another "
            f"one, or overwrite it. Received: directory={os.fspath(directory)!r}"
        )
    if "format" in saved:
        _refuse_changed(saved, settings, directory)
    else:
        first = _first_format.settings(hypermodel, model, objective, arguments)
        refuse_changed(saved, first, "directory", directory)
    return settings


def refuse_changed_candidates(tuner: keras_tuner.Tuner) -> None:
    """A change to the building function may spare the first model and alter the others."""
    for trial in tuner.oracle.trials.values():
        path = Path(tuner.get_trial_dir(trial.trial_id), "model.json")
        if trial.status == "COMPLETED" and path.exists():
            current = _candidate(tuner.hypermodel.build(trial.hyperparameters.copy()))
            _refuse_changed(saved := read(path), current, tuner.directory)
            if saved.get("format") != _FORMAT:
                write(path, current)
