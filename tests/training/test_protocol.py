import json

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax
from support import array, tensorflow_only

from keras_contrast import data, layers, models
from keras_contrast.training import Pretraining, fit_protocol, fit_ridge_classifier
from keras_contrast.training._notation import parse_protocol

X, Y, _ = data.sample_textures(16, per_class=16)
X = (X - X.mean()) / X.std()
QUICK = {
    "epochs": 2,
    "batch_size": 24,
    "pretraining": Pretraining(patches=128, epochs=2, max_iterations=3),
    "verbose": 0,
}


def network(seed=0):
    first = models.Stage(layers.LISTAEncoder(4, 3, seed=seed), layers.AvgPool(2))
    second = models.Stage(
        layers.TanhEncoder(6, 3, connections=2, padding="same"), layers.AvgPool(3)
    )
    model = models.Recognizer([first, second], 3, seed=seed)
    model.build(X.shape)
    return model


def kernels(model):
    return [array(stage.encoder.kernel) for stage in model.stages]


def test_notation():
    first, second = parse_protocol("D_c⁺ R_{L1}^+", 2)
    assert tuple(first) == (True, True, True, True, False)
    assert tuple(second) == (False, False, False, True, True)
    assert parse_protocol("R+L1U", 2) == parse_protocol("RL1+U", 2)


@pytest.mark.parametrize("protocol", ["", "Rc+R", "R", "XX", "R++R", "RL1R", None])
def test_bad_notation(protocol):
    with pytest.raises(ValueError, match="Received: protocol="):
        fit_protocol(network(), X, Y, protocol)


@pytest.mark.parametrize(
    ("protocol", "changed", "phases"),
    [
        ("RR", [0, 0], 1),
        ("RL1+R", [1, 0], 1),
        ("RR+", [0, 1], 1),
        ("RU", [0, 1], 2),
        ("Dc+D+", [1, 1], 3),
    ],
)
def test_a_protocol_trains_what_it_names(protocol, changed, phases):
    model = network()
    before, classifier = kernels(model), array(model.classifier.kernel).copy()
    history = fit_protocol(model, X, Y, protocol, validation_data=(X, Y), **QUICK)
    assert [(a != b).any() for a, b in zip(before, kernels(model), strict=True)] == changed
    assert (classifier != array(model.classifier.kernel)).any()
    assert len(history) == phases
    assert model.stages[0].lambda_l1 == (0.4 if "L1" in protocol else 0)
    assert all(weight.trainable for weight in model.weights)
    accuracy = (array(model(X)).argmax(1) == Y).mean()
    assert accuracy == pytest.approx(history["supervised"]["val_accuracy"][-1])


def test_frozen_stages_are_computed_once(monkeypatch):
    calls, predict = [], keras.Model.predict_on_batch
    monkeypatch.setattr(
        keras.Model, "predict_on_batch", lambda m, x: calls.append(len(x)) or predict(m, x)
    )
    fit_protocol(network(), X, Y, "RR", **QUICK | {"epochs": 5})
    assert sum(calls) == len(X)


def test_the_classifier_is_regularised():
    sizes = []
    for penalty in (0, 1):
        options = QUICK | {"epochs": 10, "learning_rate": 0.02, "classifier_l2": penalty}
        fit_protocol(model := network(), X, Y, "RR", **options)
        sizes.append(np.square(array(model.classifier.kernel)).sum())
    assert sizes[1] < sizes[0] / 3


def test_smoothed_labels_give_the_smoothed_crossentropy():
    model = network()
    logits = array(model(X)).astype("float64")
    expected = -((0.4 * np.eye(3)[Y] + 0.2) * log_softmax(logits, 1)).sum(1).mean()
    still = {"learning_rate": 1e-12, "classifier_l1": 0, "classifier_l2": 0}
    history = fit_protocol(model, X, Y, "RR", label_smoothing=0.6, **QUICK | still)
    assert history["supervised"]["loss"][0] == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize("protocol", ["UR", "UcR"])
def test_pretraining_does_not_depend_on_the_scale_of_the_input(protocol):
    codes = []
    for x in (X, 64 * X):
        fit_protocol(model := network(), x, Y, protocol, **QUICK)
        codes.append(array(model.stages[0].encoder(x)))
    assert_allclose(*codes, atol=1e-3 * np.abs(codes[0]).max())


@tensorflow_only
def test_streams_from_tf_data():
    import tensorflow as tf

    stream = tf.data.Dataset.from_tensor_slices((X, np.eye(3)[Y])).batch(24).filter(lambda *_: True)
    history = fit_protocol(network(), stream, None, "DR+", validation_data=stream, **QUICK)
    assert len(history["supervised"]["val_loss"]) == 2
    with pytest.raises(ValueError, match="finite data set"):
        fit_protocol(network(), tf.data.Dataset.from_tensors((X, Y)).repeat(), None, "RR")


@pytest.mark.parametrize(
    ("protocol", "phases"),
    [("RR", ["classifier"]), ("RR+", ["first_classifier", "supervised", "classifier"])],
)
def test_ridges_fine_tune_under_a_fixed_classifier_and_solve_it_last(protocol, phases):
    model, seen = network(), []
    before = kernels(model)
    watch = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: seen.append(array(model.classifier.kernel).copy())
    )
    options = {"validation_data": (X[:9], Y[:9]), "callbacks": [watch] * ("+" in protocol)}
    history = fit_protocol(model, X, Y, protocol, ridges=[0.2], **QUICK | options)
    assert list(history) == phases
    assert (before[1] != kernels(model)[1]).any() == ("+" in protocol)
    assert all(weight.trainable for weight in model.weights)
    assert len(seen) == 2 * ("+" in protocol)
    assert all(np.array_equal(kernel, seen[0]) for kernel in seen)
    logits = array(model(X))
    assert history["classifier"]["val_accuracy"] == [np.mean(logits[:9].argmax(1) == Y[:9])]
    accuracy = fit_ridge_classifier(model, X, Y, ridges=[0.2], batch_size=24, verbose=0)[0.2]
    assert history["classifier"]["accuracy"] == [accuracy]
    assert_allclose(array(model(X)), logits, atol=1e-4)


@pytest.mark.parametrize(
    ("fatal_save", "ridges"),
    [("pretraining_1-2", None), ("supervised-2", None), ("supervised-2", [1]), ("classifier", [1])],
)
def test_resumes_after_a_kill_in_the_middle_of_a_save(tmp_path, monkeypatch, fatal_save, ridges):
    keras.utils.set_random_seed(1)
    options = QUICK | {"ridges": ridges}
    expected = fit_protocol(whole := network(), X, Y, "U+R", **options)
    save = keras.Model.save_weights

    def die(model, path):
        if path.name.startswith(fatal_save):
            path.write_bytes(b"torn")
            raise KeyboardInterrupt
        save(model, path)

    keras.utils.set_random_seed(1)
    with monkeypatch.context() as patch:
        patch.setattr(keras.Model, "save_weights", die)
        with pytest.raises(KeyboardInterrupt):
            fit_protocol(network(), X, Y, "U+R", checkpoint_dir=tmp_path, **options)
    history = fit_protocol(
        resumed := network(seed=5), X, Y, "U+R", checkpoint_dir=tmp_path, **options
    )
    assert_allclose(history["supervised"]["loss"], expected["supervised"]["loss"], 1e-4)
    assert_allclose(array(resumed(X)), array(whole(X)), atol=1e-4)
    assert json.loads((tmp_path / "progress.json").read_text())["format"] == 1
    with pytest.raises(ValueError, match="differs in epochs, data"):
        fit_protocol(network(), 2 * X, Y, "U+R", checkpoint_dir=tmp_path, **options | {"epochs": 3})


def test_a_restart_on_other_patches_keeps_the_stage_and_clears_old_features(tmp_path):
    options = QUICK | {"seed": None, "checkpoint_dir": tmp_path}
    fit_protocol(first := network(), X, Y, "UR", **options)
    (stale := tmp_path / ".stored-features-left").mkdir()
    fit_protocol(second := network(), X, Y, "UR", **options)
    assert_allclose(kernels(first)[0], kernels(second)[0], 1e-6)
    assert not stale.exists()


@pytest.mark.parametrize(
    ("callback", "ridges"),
    [(keras.callbacks.ReduceLROnPlateau(), None), (keras.callbacks.EarlyStopping(), [1])],
)
def test_callbacks_that_could_not_act_are_refused(callback, ridges):
    with pytest.raises(ValueError, match="callbacks="):
        fit_protocol(network(), X, Y, "RR", callbacks=[callback], ridges=ridges)


def test_callbacks_see_the_whole_model_and_can_stop():
    class Stop(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs):
            self.model.stop_training = isinstance(self.model, models.Recognizer)

    assert (
        len(fit_protocol(network(), X, Y, "RR", callbacks=[Stop()], **QUICK)["supervised"]["loss"])
        == 1
    )
