import shutil

import keras
import keras_tuner
import numpy as np
import pytest
from saved import searches
from support import normal

from keras_contrast import layers, models, tuning
from keras_contrast.tuning import _coverage

pytestmark = pytest.mark.eager

X = (np.random.default_rng(0).laplace(size=(64, 4)) / np.sqrt(2)).astype("float32")
Y = np.arange(64) % 2
FIT = {"batch_size": 64, "verbose": 0}


def eager(model):
    # Compiling would take longer than these few steps.
    model.compile(keras.optimizers.Adam(0.05), run_eagerly=True)
    return model


def contrastive(u0, **options):
    return eager(models.ContrastiveNoise(3, layers.SymmetricLogistic(u0), seed=0, **options))


def dpsd(l1, discriminative_weight=1.0, classes=None):
    options = {"l1": l1, "discriminative_weight": discriminative_weight, "max_iterations": 2}
    return eager(models.DPSD(layers.LISTAEncoder(3, seed=0), classes, **options))


def recognizer(lambda_l1):
    stage = models.Stage(layers.TanhEncoder(3, seed=0), None, lambda_l1=lambda_l1)
    return eager(models.Recognizer([stage], 2, seed=0))


def run(directory, hypermodel=None, x=X, **options):
    hypermodel = hypermodel or tuning.ContrastiveNoiseHyperModel(contrastive, [1, 2, 4])
    options = {"epochs": 1, "validation_data": (X,), **FIT, **options}
    return tuning.search(hypermodel, x, directory=directory, **options)


def tried(tuner, name="u0"):
    return tuning.trial_scores(tuner, name)[0].tolist()


@pytest.fixture
def untrained(monkeypatch):
    """For the tests of which trials are run: they train nothing, and all score alike."""
    for kind in (tuning.ContrastiveNoiseHyperModel, tuning.DPSDHyperModel):
        monkeypatch.setattr(kind, "fit", lambda *args, **kwargs: 0.5)


@pytest.mark.parametrize(
    ("tuner_class", "budget"),
    [
        (keras_tuner.RandomSearch, {"max_trials": 2}),
        (keras_tuner.BayesianOptimization, {"max_trials": 3, "num_initial_points": 2}),
        (keras_tuner.Hyperband, {"max_epochs": 2, "factor": 2}),
        (keras_tuner.GridSearch, {"max_trials": 2}),
    ],
)
@pytest.mark.parametrize("name", ["lambda_l1", "u0"])
# A bare tuner loads weights into a model whose optimiser is not built.
@pytest.mark.filterwarnings("ignore:Skipping variable loading for optimizer")
@pytest.mark.one_backend
def test_keras_tuners_own_tuners(tuner_class, budget, name, tmp_path):
    if name == "u0":
        hypermodel, arrays = tuning.ContrastiveNoiseHyperModel(contrastive), (X,)
    else:
        hypermodel, arrays = tuning.RecognizerHyperModel(recognizer), (X, Y)
    tuner = tuner_class(
        hypermodel, objective=hypermodel.objective, directory=tmp_path, seed=1, **budget
    )
    tuner.search(*arrays, validation_data=arrays, epochs=2, **FIT)
    values, scores = tuning.trial_scores(tuner, name)
    assert len(values) == len(tuner.oracle.trials)
    assert len(set(values)) > 1
    (best,), chosen = tuner.get_best_models(), tuner.get_best_hyperparameters()[0][name]
    if name == "u0":
        assert best.nonlinearity.u0 == chosen
        assert np.isfinite(best.evaluate(X, **FIT)).all()
    else:
        assert best.stages[0].lambda_l1 == chosen
        assert best.evaluate(X, Y, **FIT)[1] == pytest.approx(scores.max())


def test_the_default_range_spans_decades_and_includes_zero():
    values = tuning.RecognizerHyperModel(recognizer).ranges["lambda_l1"]
    assert values == [0, 0.01, 0.032, 0.1, 0.32, 1, 3.2, 10]


@pytest.mark.parametrize("classes", [None, 2])
@pytest.mark.filterwarnings("ignore:.* every code at zero")
@pytest.mark.one_backend
def test_dpsd_names_its_objective(classes, tmp_path):
    def build(l1, discriminative_weight):
        encoder = layers.LISTAEncoder(6, seed=0)
        options = {"l1": l1, "discriminative_weight": discriminative_weight, "max_iterations": 2}
        return models.DPSD(encoder, classes, **options)

    hypermodel = tuning.DPSDHyperModel(build, [0.3] if classes else [0.3, 100], [1])
    assert hypermodel.objective.name == ("val_accuracy" if classes else "val_denoising_error")
    y = Y if classes else None
    tuner = tuning.search(
        hypermodel, X, y, directory=tmp_path, epochs=1, validation_split=0.5, **FIT
    )
    assert tuner.get_best_models()[0].dictionary.shape == (6, 4)
    if not classes:
        useful, silent = tuning.trial_scores(tuner, "l1")[1]
        assert useful < silent == pytest.approx(1)


@pytest.mark.one_backend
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


@pytest.mark.one_backend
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


@pytest.mark.one_backend
def test_a_search_in_which_every_trial_fails_is_loud(tmp_path):
    with pytest.raises(RuntimeError, match=r"Every trial .* NaN in the input"):
        run(tmp_path, tuning.ContrastiveNoiseHyperModel(contrastive, [1, 2]), x=X * np.nan)


@pytest.mark.one_backend
def test_the_default_search_spans_both_of_dpsds_ranges(tmp_path, untrained):
    hypermodel = tuning.DPSDHyperModel(lambda l1, weight: dpsd(l1, weight, classes=2))
    tuner = tuning.search(hypermodel, X, Y, directory=tmp_path, verbose=0)
    assert tried(tuner, "l1") == pytest.approx(np.geomspace(0.05, 5, 10))
    assert tried(tuner, "discriminative_weight") == pytest.approx(np.geomspace(0.1, 100, 10))
    pairs = [
        (t.hyperparameters["l1"], t.hyperparameters["discriminative_weight"])
        for t in tuner.oracle.trials.values()
    ]
    assert len({(l1 > 0.5, weight > 3) for l1, weight in pairs}) == 4


@pytest.mark.one_backend
def test_a_larger_budget_fills_the_gaps_of_a_smaller_one(tmp_path, untrained):
    hypermodel = tuning.ContrastiveNoiseHyperModel(contrastive)
    assert tried(run(tmp_path, hypermodel, max_trials=3)) == [1, 4, 16]
    assert tried(run(tmp_path, hypermodel, max_trials=5)) == [1, 2, 4, 8, 16]
    assert len(set(tried(run(tmp_path, hypermodel, max_trials=6)))) == 6


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.one_backend
def test_any_plan_is_distinct_and_covers_what_its_budget_can(seed):
    random, space = np.random.default_rng(seed), keras_tuner.HyperParameters()
    sizes, budget = random.integers(1, 6, 2), int(random.integers(5, 20))
    space.Choice("kind", list("abcde")[: sizes[0]])
    space.Int("count", 1, int(sizes[1]))
    if is_continuous := seed % 2:
        space.Float("rate", 1e-4, 0.3, sampling="log")
    points = _coverage.plan(space, budget)
    expected = budget if is_continuous else min(budget, sizes.prod())
    assert len({str(point) for point in points}) == len(points) == expected
    assert [len({p[name] for p in points}) for name in ("kind", "count")] == sizes.tolist()
    assert not is_continuous or {1e-4, 0.3} <= {point["rate"] for point in points}
    assert not list(_coverage.left_out(space, points))


def test_a_plan_respects_conditions():
    space = keras_tuner.HyperParameters()
    space.Boolean("pooled")
    space.Choice("size", [2, 3], parent_name="pooled", parent_values=[True])
    expected = [{"pooled": True, "size": 2}, {"pooled": True, "size": 3}, {"pooled": False}]
    assert _coverage.plan(space, 10) == expected


@pytest.mark.parametrize(
    ("u0", "options", "message"),
    [
        ([1, 2, 4], {"max_trials": 2}, r"2 trials left out u0 in \[2.0\]\. Raise `max_trials`"),
        ((1, 16), {"max_trials": 1}, "left out u0 from 1 to 4; u0 from 4 to 16"),
        ([1, 2, 4], {"max_trials": 1, "tuner": "random"}, "left out u0 in"),
        ([1, 2, 4], {"tuner": "hyperband"}, "left out u0 in .* Raise `epochs`"),
    ],
)
@pytest.mark.one_backend
def test_a_small_budget_says_what_it_left_out(u0, options, message, tmp_path, untrained):
    with pytest.warns(UserWarning, match=message):
        run(tmp_path, tuning.ContrastiveNoiseHyperModel(contrastive, u0), **options)


@pytest.mark.one_backend
def test_a_thinned_grid_of_lists_says_so(tmp_path, untrained):
    hypermodel = tuning.DPSDHyperModel(lambda a, b: dpsd(a, b, classes=2), [1, 2], [3, 4])
    with pytest.warns(UserWarning, match=r"left out combinations such as l1=\d\.0, discrim"):
        run(tmp_path, hypermodel, max_trials=3)


@pytest.mark.filterwarnings("ignore:The search's .* left out")
@pytest.mark.parametrize("tuner", ["random", "bayesian", "hyperband"])
@pytest.mark.one_backend
def test_the_seed_zero_is_a_seed(tuner, tmp_path, untrained):
    hypermodel = tuning.ContrastiveNoiseHyperModel(contrastive)
    first, again, other = (
        tried(run(tmp_path / str(number), hypermodel, tuner=tuner, max_trials=2, seed=seed))
        for number, seed in enumerate([0, 0, 1])
    )
    assert first == again != other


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
@pytest.mark.one_backend
def test_each_kind_of_change_is_refused_and_loses_nothing(name, tmp_path, untrained):
    def attempt(build=contrastive, score=None, **options):
        hypermodel = tuning.ContrastiveNoiseHyperModel(build, [1, 2], score=score)
        return run(tmp_path, hypermodel, **options)

    attempt(**CHANGES[name](0))
    with pytest.raises(ValueError, match=f"differs in {name}"):
        attempt(**CHANGES[name](1))
    assert tried(attempt(**CHANGES[name](0))) == [1, 2]


@pytest.mark.one_backend
def test_logging_and_the_budget_may_change(tmp_path, untrained):
    run(tmp_path)
    assert tried(run(tmp_path, max_trials=4, callbacks=[keras.callbacks.History()])) == [1, 2, 4]


@pytest.mark.one_backend
def test_a_mended_call_replaces_one_that_finished_no_trial(tmp_path):
    with pytest.raises(ValueError, match="needs `validation_data`"):
        run(tmp_path, validation_data=None)
    assert tried(run(tmp_path)) == [1, 2, 4]


@pytest.mark.one_backend
def test_trials_that_share_weights_are_announced(tmp_path):
    encoder = layers.TanhEncoder(3, seed=0)

    def build(lambda_l1):
        return eager(models.Recognizer([models.Stage(encoder, None, lambda_l1=lambda_l1)], 2))

    options = {"y": Y, "validation_data": (X, Y), "overwrite": True}
    with pytest.warns(UserWarning, match="goes on from the last one's .*kernel"):
        run(tmp_path, tuning.RecognizerHyperModel(build, [0, 1]), **options)
    encoder.trainable = False
    run(tmp_path, tuning.RecognizerHyperModel(build, [0, 1]), **options)


@pytest.mark.parametrize(
    ("name", "best"), [("val_error_rate", 1), ("val_reconstruction", 1), ("val_sparsity", 4)]
)
@pytest.mark.one_backend
def test_any_of_our_figures_is_an_objective_by_name(name, best, tmp_path, monkeypatch):
    monkeypatch.setattr(
        tuning.ContrastiveNoiseHyperModel, "fit", lambda _, hp, *args, **kwargs: {name: hp["u0"]}
    )
    assert run(tmp_path, objective=name).get_best_hyperparameters()[0]["u0"] == best


@pytest.mark.parametrize("record", [None, "{", "[]", '{"format": 3}'])
def test_trials_without_a_readable_record_are_kept(record, tmp_path):
    (tmp_path / "trials").mkdir()
    if record:
        (tmp_path / "search.json").write_text(record)
    with pytest.raises(ValueError, match=r"search\.json"):
        run(tmp_path)


@pytest.mark.parametrize("name", searches.HYPERMODELS)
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
@pytest.mark.one_backend
def test_a_search_of_the_second_format_goes_on(name, tmp_path, monkeypatch):
    monkeypatch.setattr(searches.HYPERMODELS[name][0], "fit", lambda *args, **kwargs: 0.5)
    directory = shutil.copytree(searches.SECOND_FOLDER / name, tmp_path / name)
    assert tried(searches.run(name, directory, max_trials=2), name) == [1, 2]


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
@pytest.mark.one_backend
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


@pytest.mark.parametrize(
    ("kind", "build", "name"),
    [
        (tuning.ContrastiveNoiseHyperModel, contrastive, "u0"),
        (tuning.RecognizerHyperModel, recognizer, "lambda_l1"),
        (tuning.DPSDHyperModel, dpsd, "l1"),
    ],
)
@pytest.mark.one_backend
def test_the_best_model_is_the_one_with_the_highest_score(kind, build, name, tmp_path):
    def score(model):
        return keras.ops.sum(model(X))

    # This puts the first epoch's weights back after the second epoch's were saved.
    stopping = keras.callbacks.EarlyStopping("loss", min_delta=1e9, restore_best_weights=True)
    options = {"epochs": 2, "validation_data": None, "callbacks": [stopping]}
    y = Y if name == "lambda_l1" else None
    tuner = run(tmp_path, kind(build, [0.5, 2], score=score), y=y, **options)
    scores = tuning.trial_scores(tuner, name)[1]
    assert float(score(tuner.get_best_models()[0])) == pytest.approx(scores.max())
    assert scores.min() < scores.max()


@pytest.mark.one_backend
def test_a_score_must_be_a_function_that_gives_one_number(tmp_path):
    with pytest.raises(ValueError, match="`score` must be a function"):
        tuning.ContrastiveNoiseHyperModel(contrastive, score="accuracy")
    with pytest.raises(ValueError, match=r"`score` must return one number. Received: \[1, 2\]"):
        run(tmp_path, tuning.ContrastiveNoiseHyperModel(contrastive, score=lambda m: [1, 2]))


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
        return abs(float(model(x)[0, 0]) + hp.Choice("shift", [0.0, 0.5]) - self.target)


@pytest.mark.one_backend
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
    with pytest.raises(ValueError, match=r"must be a keras_tuner\.HyperModel"):
        run(tmp_path, contrastive)


@pytest.mark.one_backend
def test_a_hypermodel_with_its_own_training_loop(tmp_path):
    tuner = run(tmp_path, OwnLoop(2.5))
    assert tuner.get_best_hyperparameters()[0].values == {"bias": 2, "shift": 0.5}
    assert len(tuner.oracle.trials) == 6
    assert tuner.get_best_models()[0].layers[0].bias.numpy() == [2]
    with pytest.raises(ValueError, match=r"hypermodel.target \(was 2.5, now 1\)"):
        run(tmp_path, OwnLoop(1))
