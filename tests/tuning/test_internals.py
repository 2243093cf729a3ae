"""keras-tuner still has the private parts that our tuners replace or call.

An override of a method that it had dropped or renamed would never run, and nothing would say so.
"""

import inspect

import keras_tuner
import pytest

from keras_contrast.tuning import _internals, _tuners

pytestmark = pytest.mark.on("tensorflow")


@pytest.mark.parametrize(
    ("ours", "name"),
    [
        (_tuners.Tuner, "_try_build"),
        (_tuners.Tuner, "_build_and_fit_model"),
        (_tuners.Hyperband.oracle_class, "_get_size"),
        (_tuners.Hyperband.oracle_class, "_random_trial"),
    ],
)
def test_an_override_replaces_a_method_that_keras_tuner_calls(ours, name):
    theirs = next(base for base in ours.__mro__ if base.__module__.startswith("keras_tuner"))
    mine, original = (inspect.signature(getattr(kind, name)).parameters for kind in (ours, theirs))
    assert list(mine) == list(original)
    assert f"self.{name}(" in inspect.getsource(theirs)


@pytest.mark.parametrize("name", ["_get_checkpoint_fname", "_get_build_config_fname"])
def test_the_tuner_names_a_trials_files(name):
    assert list(inspect.signature(getattr(keras_tuner.Tuner, name)).parameters)[1:] == ["trial_id"]


def test_the_oracle_has_the_attributes_that_we_set():
    oracle = keras_tuner.oracles.RandomSearchOracle("loss")
    assert (oracle._max_collisions, oracle._retry_queue, oracle.end_order) == (20, [], [])


def test_results_become_metrics():
    objective = _internals.create_objective("val_loss")
    assert (objective.name, objective.direction) == ("val_loss", "min")
    assert _internals.convert_to_metrics_dict(0.5, objective) == {"val_loss": 0.5}
    with pytest.raises(keras_tuner.errors.FatalTypeError):
        _internals.validate_trial_results("text", objective, "fit")
