import keras
import keras_tuner
import numpy as np
import pytest
from support import normal

from keras_contrast import layers, models, tuning

X = (np.random.default_rng(0).laplace(size=(64, 4)) / np.sqrt(2)).astype("float32")
Y = np.arange(64) % 2
FIT = {"batch_size": 64, "verbose": 0}


def eager(model):
    # Compiling would take longer than these few steps.
    model.compile(keras.optimizers.Adam(0.05), run_eagerly=True)
    return model


def contrastive(u0):
    return eager(models.ContrastiveNoise(3, layers.SymmetricLogistic(u0), seed=0))


def recognizer(lambda_l1):
    stage = models.Stage(layers.TanhEncoder(3, seed=0), None, lambda_l1=lambda_l1)
    return eager(models.Recognizer([stage], 2, seed=0))


def run(directory, hypermodel=None, x=X, **options):
    hypermodel = hypermodel or tuning.ContrastiveNoiseHyperModel(contrastive, [1, 2, 4])
    return tuning.search(
        hypermodel, x, directory=directory, epochs=1, validation_data=(X,), **FIT, **options
    )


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
def test_dpsd_names_its_objective(classes, tmp_path):
    def build(l1, discriminative_weight):
        encoder = layers.LISTAEncoder(6, seed=0)
        return models.DPSD(encoder, classes, l1=l1, discriminative_weight=discriminative_weight)

    hypermodel = tuning.DPSDHyperModel(build, [0.3, 100], [1])
    assert hypermodel.objective.name == ("val_accuracy" if classes else "val_denoising_error")
    y = Y if classes else None
    tuner = tuning.search(
        hypermodel, X, y, directory=tmp_path, epochs=1, validation_split=0.5, **FIT
    )
    assert tuner.get_best_models()[0].dictionary.shape == (6, 4)
    if not classes:
        useful, silent = tuning.trial_scores(tuner, "l1")[1]
        assert useful < silent == pytest.approx(1)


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


def test_another_search_in_the_same_directory_is_refused(tmp_path):
    run(tmp_path)
    other = tuning.ContrastiveNoiseHyperModel(contrastive, [8, 9])
    with pytest.raises(ValueError, match="differs in x"):
        run(tmp_path, x=normal(64, 4))
    with pytest.raises(ValueError, match=r"differs in .*ranges"):
        run(tmp_path, other)
    with pytest.raises(ValueError, match="another search"):
        keras_tuner.GridSearch(
            other, other.objective, directory=tmp_path, project_name="trials"
        ).get_best_models()
    assert tuning.trial_scores(run(tmp_path, other, overwrite=True), "u0")[0].tolist() == [8, 9]


def test_a_search_in_which_every_trial_fails_is_loud(tmp_path):
    with pytest.raises(RuntimeError, match=r"Every trial .* NaN in the input"):
        run(tmp_path, tuning.ContrastiveNoiseHyperModel(contrastive, [1, 2]), x=X * np.nan)
