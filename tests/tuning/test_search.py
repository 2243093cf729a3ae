import keras
import keras_tuner
import numpy as np
import pytest
from searching import X, Y, any_winner, contrastive, dpsd, eager, run, tried
from support import array

from keras_contrast import layers, models, tuning

pytestmark = [pytest.mark.on("torch"), pytest.mark.eager, any_winner]


@pytest.mark.on("tensorflow", "jax")
def test_resumes_after_an_interruption(tmp_path, monkeypatch):
    fitted, fit = [], tuning.ContrastiveNoiseHyperModel.fit

    def interrupted_once(self, hp, *args, **kwargs):
        fitted.append(hp["u0"])
        if len(fitted) == 2:
            raise KeyboardInterrupt
        return fit(self, hp, *args, **kwargs)

    monkeypatch.setattr(tuning.ContrastiveNoiseHyperModel, "fit", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path)
    assert tuning.trial_scores(run(tmp_path), "u0")[0].tolist() == [1, 2, 4]
    assert fitted == [1, 2, 2, 4]


def test_a_search_in_which_every_trial_fails_is_loud(tmp_path):
    with pytest.raises(RuntimeError, match=r"Every trial .* NaN in the input"):
        run(tmp_path, tuning.ContrastiveNoiseHyperModel(contrastive, [1, 2]), x=X * np.nan)


def test_trials_that_share_weights_are_refused(tmp_path):
    encoder = layers.TanhEncoder(3, seed=0)

    def build(lambda_l1):
        return eager(models.Recognizer([models.Stage(encoder, None, lambda_l1=lambda_l1)], 2))

    options = {"y": Y, "validation_data": (X, Y), "overwrite": True}
    with pytest.raises(ValueError, match=r"go on from the last one's .*kernel"):
        run(tmp_path, tuning.RecognizerHyperModel(build, [0, 1]), **options)
    encoder.trainable = False
    run(tmp_path, tuning.RecognizerHyperModel(build, [0, 1]), **options)


@pytest.mark.parametrize(
    ("name", "best"), [("val_error_rate", 1), ("val_reconstruction", 1), ("val_sparsity", 4)]
)
def test_any_of_our_figures_is_an_objective_by_name(name, best, tmp_path, monkeypatch):
    monkeypatch.setattr(
        tuning.ContrastiveNoiseHyperModel, "fit", lambda _, hp, *args, **kwargs: {name: hp["u0"]}
    )
    assert run(tmp_path, objective=name).get_best_hyperparameters()[0]["u0"] == best


@pytest.mark.parametrize("is_built", [False, True])
def test_hyperband_trains_its_winners_on(is_built, tmp_path):
    def build(l1):
        model = dpsd(l1)
        if is_built:
            model.build((None, 4))
        return model

    def steps_taken(model):
        return model.optimizer.iterations.numpy()

    # Two values are fewer than the first bracket wants.
    hypermodel = tuning.DPSDHyperModel(build, [0.1, 0.2], score=steps_taken)
    for _ in ("run", "resumed"):
        tuner = run(tmp_path, hypermodel, tuner="hyperband", epochs=3, validation_data=None)
        assert [trial.score for _, trial in sorted(tuner.oracle.trials.items())] == [1, 1, 3]
    assert steps_taken(tuner.get_best_models()[0]) == 3


@pytest.mark.on("tensorflow")
def test_the_dtype_policy_reaches_the_trials_and_outlasts_them(tmp_path):
    def is_mixed(model):
        return model.compute_dtype == "bfloat16"

    keras.config.set_dtype_policy("mixed_bfloat16")
    try:
        tuner = run(tmp_path, tuning.ContrastiveNoiseHyperModel(contrastive, [1], score=is_mixed))
        assert tuning.trial_scores(tuner, "u0")[1] == [1]
        assert is_mixed(tuner.get_best_models()[0])
        assert keras.config.dtype_policy().name == "mixed_bfloat16"
    finally:
        keras.config.set_dtype_policy("float32")


@pytest.mark.parametrize("tuner", ["grid", "random"])
@pytest.mark.parametrize("cause", ["MemoryError: too\nlarge", "val_error_rate was nan"])
def test_failed_trials_are_named_and_then_retried(cause, tuner, tmp_path, monkeypatch):
    fitted, failing = [], {1, 2, 3}

    def fit(self, hp, *args, **kwargs):
        fitted.append(hp["u0"])
        if hp["u0"] in failing and "Memory" in cause:
            raise MemoryError("too\nlarge")
        return np.nan if hp["u0"] in failing else hp["u0"]

    monkeypatch.setattr(tuning.ContrastiveNoiseHyperModel, "fit", fit)
    hypermodel = tuning.ContrastiveNoiseHyperModel(contrastive, [1, 2, 3, 4])
    with pytest.warns(
        UserWarning, match=f"(?s)3 of 4 trials failed.*u0=2.0: .*{' '.join(cause.split())}"
    ):
        assert tried(run(tmp_path, hypermodel, tuner=tuner)) == [4]
    failing.clear()
    scores = tuning.trial_scores(run(tmp_path, hypermodel, tuner=tuner), "u0")[1]
    assert scores.tolist() == [1, 2, 3, 4]
    assert sorted(fitted[4:]) == [1, 2, 3]


class Stock(keras_tuner.HyperModel):
    def build(self, hp):
        bias = keras.initializers.Constant(hp.Int("bias", 0, 2))
        dense = keras.layers.Dense(1, kernel_initializer="zeros", bias_initializer=bias)
        model = keras.Sequential([dense])
        model.compile(keras.optimizers.SGD(0.0), "mse", metrics=["mae"], run_eagerly=True)
        return model


class OwnLoop(Stock):
    def __init__(self, target):
        super().__init__()
        self.target = target

    def fit(self, hp, model, x, **kwargs):
        return abs(array(model(x))[0, 0].item() + hp.Choice("shift", [0.0, 0.5]) - self.target)


def test_a_users_own_hypermodel(tmp_path):
    options = {"y": np.ones(64), "validation_data": (X, np.ones(64))}
    tuner = run(tmp_path / "loss", Stock(), **options)
    assert tuning.trial_scores(tuner, "bias")[1].tolist() == [1, 0, 1]
    assert tuner.get_best_models()[0].layers[0].bias.numpy() == [1]
    with pytest.raises(ValueError, match="differs in objective"):
        run(tmp_path / "loss", Stock(), objective="val_mae", **options)
    with pytest.raises(ValueError, match=r"logged .*val_mae.* objective='val_accuracy'"):
        run(tmp_path / "absent", Stock(), objective="val_accuracy", **options)
    with pytest.raises(ValueError, match="`name` must be one of 'bias'"):
        tuning.trial_scores(tuner, "u0")
    with pytest.raises(ValueError, match="must be a function of `hp`, or a HyperModel"):
        run(tmp_path, contrastive(1))


def test_a_plain_function_with_sparsity_as_its_objective(tmp_path):
    def build_model(hp, units=8):
        start = keras.initializers.GlorotUniform(seed=0)
        hidden = keras.layers.Dense(units, "relu", kernel_initializer=start)
        penalty = layers.SparseState(hp.Choice("lambda_l1", [0.0, 10.0]))
        model = keras.Sequential([hidden, penalty, keras.layers.Dense(2, "softmax")])
        loss = "sparse_categorical_crossentropy"
        model.compile(keras.optimizers.Adam(0.2), loss, metrics=["accuracy"], run_eagerly=True)
        return model

    options = {"y": Y, "validation_data": (X, Y), "epochs": 6}
    assert run(tmp_path / "a", build_model, **options).oracle.objective.name == "val_accuracy"
    options |= {"objective": "val_sparsity", "callbacks": [layers.SparseState.logger(X)]}
    for _ in ("run", "resumed"):
        tuner = run(tmp_path, build_model, **options)
        plain, penalised = tuning.trial_scores(tuner, "lambda_l1")[1]
        assert plain < 0.8 < penalised
    assert np.mean(array(tuner.get_best_models()[0].layers[0](X)) == 0) == pytest.approx(penalised)
    with pytest.raises(ValueError, match="differs in model"):
        run(tmp_path, lambda hp: build_model(hp, 9), **options)


@pytest.mark.parametrize(
    ("errors", "edge"),
    [
        ({1: 3, 2: 2, 4: 1}, "u0=4, the highest"),
        ({1: 1, 2: 2, 4: 3}, "u0=1, the lowest"),
        ({1: 2, 2: 1, 4: 3}, None),
        ({1: 2, 2: 1, 4: 1}, None),
        ({0: 1, 2: 2, 4: 3}, None),
    ],
)
def test_a_winner_at_the_edge_is_reported(errors, edge, tmp_path, monkeypatch, recwarn):
    monkeypatch.setattr(
        tuning.ContrastiveNoiseHyperModel, "fit", lambda _, hp, *args, **kwargs: errors[hp["u0"]]
    )
    tuner = run(tmp_path, tuning.ContrastiveNoiseHyperModel(contrastive, list(errors)))
    reports = [str(each.message) for each in recwarn if "at the edge" in str(each.message)]
    assert [edge in report for report in reports] == [True] * bool(edge)
    assert list(tuner.get_best_hyperparameters()[0].values) == ["u0"]


def test_a_hypermodel_with_its_own_training_loop(tmp_path):
    tuner = run(tmp_path, OwnLoop(2.5))
    assert tuner.get_best_hyperparameters()[0].values == {"bias": 2, "shift": 0.5}
    assert len(tuner.oracle.trials) == 6
    assert tuner.get_best_models()[0].layers[0].bias.numpy() == [2]
    with pytest.raises(ValueError, match=r"hypermodel.target \(was 2.5, now 1\)"):
        run(tmp_path, OwnLoop(1))
