import shutil

import keras
import keras_tuner
import pytest
from saved import searches
from searching import X, any_winner, contrastive, run, tried
from support import normal

from keras_contrast import layers, tuning

pytestmark = [pytest.mark.on("torch"), pytest.mark.eager, any_winner]


def test_another_search_in_the_same_directory_is_refused(tmp_path):
    run(tmp_path)
    other = tuning.ContrastiveNoiseHyperModel(contrastive, [8, 9])
    with pytest.raises(ValueError, match=r"differs in x\."):
        run(tmp_path, x=normal(64, 4))
    with pytest.raises(ValueError, match=r"differs in .*ranges"):
        run(tmp_path, other)
    with pytest.raises(ValueError, match="another search"):
        keras_tuner.GridSearch(
            other, other.objective, directory=tmp_path, project_name="trials"
        ).get_best_models()
    assert tuning.trial_scores(run(tmp_path, other, overwrite=True), "u0")[0].tolist() == [8, 9]


def whitening(x):
    layer = layers.Whitening()
    layer.adapt(x)
    return layer


def started_from(value):
    def build(u0):
        model = contrastive(u0)
        model.build((None, 4))
        model.scorer.set_weights([value + 0 * w for w in model.scorer.get_weights()])
        return model

    return build


def with_optimizer(optimizer):
    def build(u0):
        model = contrastive(u0)
        model.compile(optimizer(0.05))
        return model

    return build


CHANGES = {
    "model.reference": lambda new: {
        "build": lambda u0: contrastive(u0, reference="marginals" if new else "gaussian")
    },
    "model.weights": lambda new: {
        "build": lambda u0: contrastive(u0, whitening=whitening(X + new))
    },
    "weights": lambda new: {"build": started_from(new)},
    "model.nonlinearity.u0": lambda new: {"build": lambda u0: contrastive(u0 ** (1 + new))},
    "compile.optimizer": lambda new: {
        "build": with_optimizer(keras.optimizers.Adam if new else keras.optimizers.SGD)
    },
    "hypermodel.score": lambda new: {"score": (lambda m: 1) if new else (lambda m: 2)},
    "class_weight": lambda new: {"class_weight": {0: 1, 1: 1 + new}},
    "callbacks": lambda new: {"callbacks": [keras.callbacks.EarlyStopping(patience=new)]},
    "validation_data": lambda new: {"validation_data": (X + new,)},
}


@pytest.mark.parametrize("name", CHANGES)
def test_each_kind_of_change_is_refused_and_loses_nothing(name, tmp_path, untrained):
    def attempt(build=contrastive, score=None, **options):
        hypermodel = tuning.ContrastiveNoiseHyperModel(build, [1, 2], score=score)
        return run(tmp_path, hypermodel, **options)

    attempt(**CHANGES[name](0))
    with pytest.raises(ValueError, match=f"differs in {name}"):
        attempt(**CHANGES[name](1))
    assert tried(attempt(**CHANGES[name](0))) == [1, 2]


def test_logging_and_the_budget_may_change(tmp_path, untrained):
    run(tmp_path)
    assert tried(run(tmp_path, max_trials=4, callbacks=[keras.callbacks.History()])) == [1, 2, 4]


def test_a_mended_call_replaces_one_that_finished_no_trial(tmp_path):
    with pytest.raises(ValueError, match="needs `validation_data`"):
        run(tmp_path, validation_data=None)
    assert tried(run(tmp_path)) == [1, 2, 4]


@pytest.mark.parametrize("record", [None, "{", "[]", '{"format": 4}'])
def test_trials_without_a_readable_record_are_kept(record, tmp_path):
    (tmp_path / "trials").mkdir()
    if record:
        (tmp_path / "search.json").write_text(record)
    with pytest.raises(ValueError, match=r"search\.json"):
        run(tmp_path)


@pytest.mark.parametrize("name", searches.HYPERMODELS)
@pytest.mark.on("tensorflow")
def test_a_search_of_the_first_release_goes_on(name, tmp_path):
    directory = shutil.copytree(searches.FOLDER / name, tmp_path / name)
    with pytest.raises(ValueError, match="differs in model"):
        searches.run(name, directory, max_trials=2, units=3)
    with pytest.raises(ValueError, match="differs in objective"):
        searches.run(name, directory, max_trials=2, objective="val_loss")
    first = (directory / "trials" / "trial_0" / "trial.json").read_bytes()
    tuner = searches.run(name, directory, max_trials=2)
    assert tried(tuner, name) == [1, 2]
    assert (directory / "trials" / "trial_0" / "trial.json").read_bytes() == first
    assert [int(model.optimizer.iterations.numpy()) for model in tuner.get_best_models(2)] == [1, 1]


@pytest.mark.parametrize("name", ["l1", "lambda_l1"])
def test_a_search_of_the_second_format_goes_on(name, tmp_path, monkeypatch):
    monkeypatch.setattr(searches.HYPERMODELS[name][0], "fit", lambda *args, **kwargs: 0.5)
    directory = shutil.copytree(searches.SECOND_FOLDER / name, tmp_path / name)
    assert tried(searches.run(name, directory, max_trials=2), name) == [1, 2]
