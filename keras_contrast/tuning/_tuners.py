"""keras-tuner 1.4's tuners, mended where they lose work or pass over a failure."""

import gc
import math
import weakref
from pathlib import Path
from typing import Any

import keras
import keras_tuner

from keras_contrast._types import Config
from keras_contrast.tuning import _coverage, _internals, _records

# keras-tuner takes a seed of 0 for none.
_SEED_FOR_ZERO = 1_000_003


class _Oracle(keras_tuner.Oracle):
    def __init__(self, *, seed: int | None, **options: Any) -> None:
        # A run of failures at one end of a range says nothing about the other end.
        super().__init__(
            seed=_SEED_FOR_ZERO if seed == 0 else seed,
            max_consecutive_failed_trials=math.inf,
            **options,
        )
        # With the usual 20 draws, the last untried value of a list is often missed.
        self._max_collisions = 200

    def reload(self) -> None:
        """Also queue the trials that failed, to be run again."""
        super().reload()
        failed = [key for key, trial in self.trials.items() if trial.status != "COMPLETED"]
        self._retry_queue: list[str] = sorted({*self._retry_queue, *failed}, reverse=True)
        self.end_order: list[str] = [key for key in self.end_order if key not in self._retry_queue]
        for trial in map(self.get_trial, self._retry_queue):
            trial.metrics, trial.score, trial.message = _internals.MetricsTracker(), None, None


class _GridOracle(_Oracle, keras_tuner.oracles.GridSearchOracle):
    def populate_space(self, trial_id: str) -> Config:
        tried = [trial.hyperparameters.values for trial in self.trials.values()]
        values = _coverage.next_point(self.get_space(), self.max_trials, tried)
        return {"status": "STOPPED" if values is None else "RUNNING", "values": values}


class _RandomOracle(_Oracle, keras_tuner.oracles.RandomSearchOracle):
    pass


class _BayesianOracle(_Oracle, keras_tuner.oracles.BayesianOptimizationOracle):
    pass


class _HyperbandOracle(_Oracle, keras_tuner.oracles.HyperbandOracle):
    """Shrinks a bracket that has run out of values, where the original stops and promotes none."""

    def __init__(self, **options: Any) -> None:
        self._entrants: dict[int, int] = {}
        super().__init__(**options)

    def _get_size(self, bracket_num: int, round_num: int) -> int:
        size: int = super()._get_size(bracket_num, round_num)
        return min(size, self._entrants.get(bracket_num, size))

    def _random_trial(self, trial_id: str, bracket: Config) -> Config:
        response = super()._random_trial(trial_id, bracket)
        if response["status"] != "STOPPED" or not bracket["rounds"][0]:
            return response
        self._entrants[bracket["bracket_num"]] = len(bracket["rounds"][0])
        return self.populate_space(trial_id)


def _build_optimizer(model: keras.Model) -> None:
    """Weight files hold the optimiser's state, and only a built one reads or writes it."""
    if model.compiled and model.optimizer is not None and not model.optimizer.built:
        model.optimizer.build(model.trainable_variables)


class Tuner(keras_tuner.Tuner):
    oracle_class: type[_Oracle]

    def __init__(self, hypermodel: keras_tuner.HyperModel, oracle: _Oracle, **options: Any) -> None:
        keras_tuner.Tuner.__init__(self, oracle, hypermodel, **options)
        self._trained: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def _try_build(self, hp: keras_tuner.HyperParameters) -> keras.Model:
        # The original calls `clear_session`, which drops the dtype policy, the distribution and
        # the global seed, for the trial and for the rest of the program.
        gc.collect()
        return self.hypermodel.build(hp)

    def _restore(self, model: keras.Model, trial_id: str) -> keras.Model:
        if not model.built:
            model.build_from_config(_records.read(Path(self._get_build_config_fname(trial_id))))
        _build_optimizer(model)
        model.load_weights(self._get_checkpoint_fname(trial_id))
        return model

    def load_model(self, trial: Any) -> keras.Model:
        return self._restore(self._try_build(trial.hyperparameters), trial.trial_id)

    def _build_and_fit_model(self, trial: Any, *args: Any, **kwargs: Any) -> Any:
        hp, objective = trial.hyperparameters, self.oracle.objective
        checkpoint = Path(self._get_checkpoint_fname(trial.trial_id))
        checkpoint.unlink(missing_ok=True)
        model = self._try_build(hp)
        _records.record_candidate(checkpoint.parent, model)
        if shared := [w.name for w in model.trainable_weights if id(w) in self._trained]:
            raise keras_tuner.errors.FatalValueError(
                f"This trial would go on from the last one's weights {shared}, so their scores "
                "could not be compared. Make new layers for each model, or freeze the shared ones."
            )
        if promoted_from := hp.values.get("tuner/trial_id"):
            self._restore(model, promoted_from)
        results = self.hypermodel.fit(hp, model, *args, **kwargs)
        self._trained.update({id(weight): weight for weight in model.trainable_weights})
        _check_results(results, objective)
        _records.write(Path(self._get_build_config_fname(trial.trial_id)), model.get_build_config())
        # A hypermodel's `fit` need not run the callback that saves.
        if model.built and not checkpoint.exists():
            _build_optimizer(model)
            model.save_weights(checkpoint)
        return results


def _check_results(results: Any, objective: keras_tuner.Objective) -> None:
    if isinstance(results, keras.callbacks.History) and not objective.has_value(results.history):
        raise keras_tuner.errors.FatalValueError(
            f"`objective` must be one of the logged {list(results.history)}; a name with `val_` "
            f"needs validation data. Received: objective={objective.name!r}"
        )
    _internals.validate_trial_results(results, objective, "HyperModel.fit()")
    score = _internals.convert_to_metrics_dict(results, objective)[objective.name]
    if not math.isfinite(score):
        raise FloatingPointError(f"{objective.name} was {score}.")


class GridSearch(Tuner, keras_tuner.GridSearch):
    oracle_class = _GridOracle


class RandomSearch(Tuner, keras_tuner.RandomSearch):
    oracle_class = _RandomOracle


class BayesianOptimization(Tuner, keras_tuner.BayesianOptimization):
    oracle_class = _BayesianOracle


class Hyperband(Tuner, keras_tuner.Hyperband):
    oracle_class = _HyperbandOracle
