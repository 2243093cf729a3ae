import keras
import keras_tuner
import numpy as np
import pytest
from searching import FIT, X, Y, contrastive, dpsd, recognizer, run
from support import array

from keras_contrast import layers, models, tuning

pytestmark = [pytest.mark.on("torch"), pytest.mark.eager]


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
# The Bayesian oracle fits a Gaussian process to two points.
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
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


@pytest.mark.parametrize(
    "ending",
    [
        lambda: [keras.layers.Dense(2)],
        lambda: [keras.layers.Dense(2, "softmax")],
        lambda: [keras.layers.Dense(2), keras.layers.Softmax()],
        lambda: [keras.Sequential([keras.layers.Dense(2), keras.layers.Activation("softmax")])],
    ],
)
def test_the_softmax_is_applied_once(ending):
    hypermodel = tuning.RecognizerHyperModel(lambda _: keras.Sequential(ending()))
    model = hypermodel.build(keras_tuner.HyperParameters())
    model.build(X.shape)
    kernel, bias = model.get_weights()
    logits = X.astype("float64") @ kernel + bias
    expected = np.mean(np.log(np.exp(logits).sum(1)) - logits[np.arange(64), Y])
    for labels in (Y, np.eye(2)[Y]):
        assert array(model.loss(labels, model(X))).mean() == pytest.approx(expected, 1e-4)


@pytest.mark.parametrize("streamed", [False, True])
def test_a_hidden_softmax_is_refused(streamed, tmp_path):
    def search(activation):
        hypermodel = tuning.RecognizerHyperModel(
            lambda _: keras.Sequential([keras.layers.Dense(2), keras.layers.Lambda(activation)]),
            [0],
            score=lambda model: model.optimizer.iterations.numpy(),
        )
        data = ((batch for batch in [(X, Y)]),) if streamed else (X, Y)
        options = {"epochs": 1, "shuffle": False, **FIT}
        return tuning.search(hypermodel, *data, directory=tmp_path, **options)

    with pytest.raises(ValueError, match="outputs probabilities"):
        search(keras.ops.softmax)
    assert tuning.trial_scores(search(keras.ops.negative), "lambda_l1")[1] == [1]


def test_the_default_range_spans_decades_and_includes_zero():
    values = tuning.RecognizerHyperModel(recognizer).ranges["lambda_l1"]
    assert values == [0, 0.01, 0.032, 0.1, 0.32, 1, 3.2, 10]


@pytest.mark.parametrize("classes", [None, 2])
@pytest.mark.filterwarnings("ignore:.* every code at zero")
@pytest.mark.on("tensorflow")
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


@pytest.mark.parametrize(
    ("kind", "build", "name"),
    [
        (tuning.ContrastiveNoiseHyperModel, contrastive, "u0"),
        (tuning.RecognizerHyperModel, recognizer, "lambda_l1"),
        (tuning.DPSDHyperModel, dpsd, "l1"),
    ],
)
def test_the_best_model_is_the_one_with_the_highest_score(kind, build, name, tmp_path):
    def score(model):
        return keras.ops.sum(model(X))

    # This puts the first epoch's weights back after the second epoch's were saved.
    stopping = keras.callbacks.EarlyStopping("loss", min_delta=1e9, restore_best_weights=True)
    options = {"epochs": 2, "validation_data": None, "callbacks": [stopping]}
    y = Y if name == "lambda_l1" else None
    tuner = run(tmp_path, kind(build, [0.5, 2], score=score), y=y, **options)
    scores = tuning.trial_scores(tuner, name)[1]
    assert array(score(tuner.get_best_models()[0])) == pytest.approx(scores.max())
    assert scores.min() < scores.max()


def test_a_score_must_be_a_function_that_gives_one_number(tmp_path):
    with pytest.raises(ValueError, match="`score` must be a function"):
        tuning.ContrastiveNoiseHyperModel(contrastive, score="accuracy")
    with pytest.raises(ValueError, match=r"`score` must return one number. Received: \[1, 2\]"):
        run(tmp_path, tuning.ContrastiveNoiseHyperModel(contrastive, score=lambda m: [1, 2]))
