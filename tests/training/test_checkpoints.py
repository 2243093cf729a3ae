"""A resumed run equals an unbroken one, and another run's directory is refused."""

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose
from saved.interrupted import killed
from support import array

from keras_contrast import data, layers, models
from keras_contrast.training import Pretraining, fit_protocol, pretrain
from keras_contrast.training._feeds import ArrayFeed

pytestmark = [pytest.mark.on("torch"), pytest.mark.eager]
X, Y, _ = data.sample_textures(12, per_class=8)
X = (X - X.mean()) / X.std()
QUICK = {
    "epochs": 2,
    "batch_size": 12,
    "pretraining": Pretraining(patches=64, epochs=2, max_iterations=3),
    "verbose": 0,
}


def network(start=1, **options):
    """`start` changes the initial weights, as a new process does."""
    keras.utils.set_random_seed(start)
    first = models.Stage(layers.LISTAEncoder(4, 3), layers.AvgPool(2))
    second = models.Stage(layers.TanhEncoder(6, 3), layers.AvgPool(2))
    model = models.Recognizer([first, second], 3, dropout=0.5, seed=0, **options)
    model.build(X.shape)
    return model


@pytest.mark.parametrize(
    ("fatal_save", "ridges"),
    [
        pytest.param("supervised-2", None, marks=pytest.mark.on("tensorflow", "jax")),
        ("pretraining_1-2", None),
        ("supervised-2", [1]),
        ("classifier", [1]),
    ],
)
def test_resumes_after_a_kill_in_the_middle_of_a_save(tmp_path, fatal_save, ridges):
    def run(model, **options):
        return fit_protocol(model, X, Y, "U+R", ridges=ridges, **QUICK, **options)

    expected = run(whole := network())
    killed(lambda: run(network(), checkpoint_dir=tmp_path), fatal_save)
    history = run(resumed := network(start=5), checkpoint_dir=tmp_path)
    assert_allclose(history["supervised"]["loss"], expected["supervised"]["loss"], 1e-4)
    assert_allclose(array(resumed(X)), array(whole(X)), atol=1e-4)


def test_early_stopping_survives_a_kill_and_a_rerun(tmp_path):
    def run(model, **options):
        # By this measure the first epoch is the best.
        age = keras.callbacks.LambdaCallback(on_epoch_end=lambda n, logs: logs.update(age=n))
        stopping = keras.callbacks.EarlyStopping(
            "age", patience=2, mode="min", restore_best_weights=True
        )
        options |= {"epochs": 6, "callbacks": [age, stopping]}
        return fit_protocol(model, X, Y, "RR", **QUICK | options)["supervised"]

    whole = network()
    assert len(run(whole)["loss"]) == 3
    killed(lambda: run(network(), checkpoint_dir=tmp_path), "supervised-3")
    for _ in range(2):
        again = network(start=5)
        assert len(run(again, checkpoint_dir=tmp_path)["loss"]) == 3
        assert_allclose(array(again(X)), array(whole(X)), atol=1e-6)


@pytest.mark.parametrize("streamed", [False, True])
def test_another_run_is_refused(tmp_path, streamed):
    many, labels = np.tile(X, (25, 1, 1, 1)), np.tile(Y, 25)
    spoiled = many * (np.arange(len(many)) % 2 == 0)[:, None, None, None]

    def run(x=many, scale=1.0, **options):
        model = network(preprocessing=keras.layers.Rescaling(scale))
        x, y = (ArrayFeed(x, labels, 600, 0), None) if streamed else (x, labels)
        options |= {"checkpoint_dir": tmp_path, "ridges": [1], "batch_size": 600}
        fit_protocol(model, x, y, "RR", **QUICK | options)

    run()
    run()
    for change, culprit in [
        ({"x": spoiled}, "data"),
        ({"scale": 0.5}, "model.preprocessing.scale"),
        ({"epochs": 3}, "epochs"),
        ({"validation_data": (X, Y)}, "validation_data"),
    ]:
        with pytest.raises(ValueError, match=f"differs in {culprit}"):
            run(**change)


def test_a_restart_on_other_patches_keeps_the_stage_and_clears_old_features(tmp_path):
    options = QUICK | {"seed": None, "checkpoint_dir": tmp_path}
    fit_protocol(first := network(), X, Y, "UR", **options)
    (stale := tmp_path / ".stored-features-left").mkdir()
    fit_protocol(second := network(start=5), X, Y, "UR", **options)
    assert_allclose(*(array(m.stages[0].encoder.kernel) for m in (first, second)), 1e-6)
    assert not stale.exists()


def test_pretrain_resumes_and_refuses_other_images(tmp_path):
    def run(start, x=X, **options):
        model = network(start, preprocessing=layers.PatchWhitening(2))
        pretrain(model, x, patches=64, verbose=0, **options)
        return array(model(X))

    expected = run(1)
    killed(lambda: run(1, checkpoint_dir=tmp_path), "pretraining_2-2")
    assert_allclose(run(5, checkpoint_dir=tmp_path), expected, atol=1e-4)
    with pytest.raises(ValueError, match="differs in x"):
        run(1, X[:, ::-1], checkpoint_dir=tmp_path)
