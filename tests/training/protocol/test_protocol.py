import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax
from support import array, normal, tensorflow_only

from keras_contrast import data, layers, models
from keras_contrast.training import Pretraining, fit_protocol, fit_ridge_classifier, pretrain
from keras_contrast.training._feeds import ArrayFeed
from keras_contrast.training._protocol import supervised
from keras_contrast.training._protocol.notation import parse_protocol

pytestmark = [pytest.mark.on("torch"), pytest.mark.eager]
X, Y, _ = data.sample_textures(16, per_class=16)
X = (X - X.mean()) / X.std()
QUICK = {
    "epochs": 2,
    "batch_size": 24,
    "pretraining": Pretraining(patches=128, epochs=2, max_iterations=3),
    "verbose": 0,
}


def network(seed=None, **options):
    first = models.Stage(layers.LISTAEncoder(4, 3, seed=seed), layers.AvgPool(2))
    second = models.Stage(
        layers.TanhEncoder(6, 3, connections=2, padding="same"), layers.AvgPool(3)
    )
    model = models.Recognizer([first, second], 3, seed=seed, **options)
    model.build(X.shape)
    return model


def kernels(model):
    return [array(stage.encoder.kernel) for stage in model.stages]


def cosine(first, second):
    first, second = (kernel.ravel().astype("float64") for kernel in (first, second))
    return first @ second / np.linalg.norm(first) / np.linalg.norm(second)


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
        pytest.param("RL1+R", [1, 0], 1, marks=pytest.mark.on("jax")),
        ("RR+", [0, 1], 1),
        ("RU", [0, 1], 2),
        pytest.param("Dc+D+", [1, 1], 3, marks=pytest.mark.on("tensorflow")),
    ],
)
def test_a_protocol_trains_what_it_names(protocol, changed, phases):
    model = network()
    before, classifier = kernels(model), array(model.classifier.kernel).copy()
    history = fit_protocol(model, X, Y, protocol, validation_data=(X, Y), **QUICK)
    # Pre-training also rescales a kernel, so only a change of direction shows a step.
    turns = [1 - cosine(a, b) for a, b in zip(before, kernels(model), strict=True)]
    assert [turn > 1e-9 for turn in turns] == changed
    assert all(
        turn > 0.01
        for turn, plan in zip(turns, parse_protocol(protocol, 2), strict=True)
        if plan.pretrained
    )
    assert (classifier != array(model.classifier.kernel)).any()
    assert len(history) == phases
    assert model.stages[0].lambda_l1 == (0.4 if "L1" in protocol else 0)
    assert all(weight.trainable for weight in model.weights)
    accuracy = (array(model(X)).argmax(1) == Y).mean()
    assert accuracy == pytest.approx(history["supervised"]["val_accuracy"][-1])


@pytest.mark.compiled
@pytest.mark.parametrize(("source", "protocol"), [("x", "U"), ("unlabelled", "U"), ("x", "RU")])
def test_unsupervised_pretraining_finds_planted_filters(source, protocol):
    random = np.random.default_rng(0)
    atoms = np.linalg.qr(random.normal(size=(9, 9)))[0][:4]
    planted = atoms[random.integers(4, size=2000)] * random.choice([-1, 1], (2000, 1))
    planted = (planted + 0.02 * random.normal(size=planted.shape)).reshape(-1, 3, 3, 1)
    x, extra = (planted, None) if source == "x" else (normal(6, 3, 3, 1) / 3, planted)
    stages = [keras.layers.Rescaling(-3.0), models.Stage(layers.LISTAEncoder(6, 3), None)]
    model = models.Recognizer(stages[-len(protocol) :], 2)
    settings = Pretraining(patches=2000, batch_size=32, learning_rate=0.03, l1=2, max_iterations=6)
    options = {"pretraining": settings, "unlabelled": extra, "ridges": [1], "verbose": 0}
    fit_protocol(model, x, np.arange(len(x)) % 2, protocol, **options)
    filters = array(stages[1].encoder.kernel).reshape(9, 6)
    # Random filters match their worst atom with a cosine of about 0.4.
    assert np.abs(atoms @ filters / np.linalg.norm(filters, axis=0)).max(1).min() > 0.75


@pytest.mark.parametrize("encoder", [layers.LinearEncoder, layers.TanhEncoder])
@pytest.mark.parametrize(("protocol", "method", "y"), [("U", "psd", None), ("D", "dpsd", Y)])
def test_a_protocol_pretrains_as_pretrain_does(encoder, protocol, method, y):
    first, second = (
        models.Recognizer([models.Stage(encoder(4, 3, seed=0), layers.AvgPool(7))], 3) for _ in "12"
    )
    options = {"patches": 128, "epochs": 1, "sparsity": 0.5}
    pretrain(first, X, y, method=method, verbose=0, **options)
    settings = Pretraining(classifier_input="magnitude", max_iterations=10, **options)
    fit_protocol(second, X, Y, protocol, pretraining=settings, ridges=[1], verbose=0)
    assert_allclose(kernels(second)[0], kernels(first)[0], atol=1e-6)


def test_a_linear_encoder_pretrains_convolutionally():
    model = models.Recognizer([models.Stage(layers.LinearEncoder(4, 3), layers.AvgPool(7))], 3)
    quick = Pretraining(patches=64, epochs=3, l1=0.5, max_iterations=3)
    logs = fit_protocol(model, X, Y, "Uc", pretraining=quick, ridges=[1], verbose=0)
    first, *_, last = logs["pretraining_1"]["loss"]
    assert last < first


def test_frozen_stages_are_computed_once(monkeypatch):
    calls, predict = [], keras.Model.predict_on_batch
    monkeypatch.setattr(
        keras.Model, "predict_on_batch", lambda m, x: calls.append(len(x)) or predict(m, x)
    )
    fit_protocol(network(), X, Y, "RR", **QUICK | {"epochs": 5})
    assert sum(calls) == len(X)


class NoisyFeed(keras.utils.PyDataset):
    def __len__(self):
        return 1

    def __getitem__(self, index):
        return X + np.random.default_rng().normal(size=X.shape).astype("float32"), Y


@pytest.mark.on("tensorflow")
@pytest.mark.parametrize("source", ["layer", "stream", None])
def test_frozen_stages_see_new_augmentations_in_every_epoch(source):
    model = network(preprocessing=keras.layers.GaussianNoise(0.9) if source == "layer" else None)
    before, data = kernels(model), (NoisyFeed(), None) if source == "stream" else (X, Y)
    still = {"learning_rate": 1e-12, "batch_size": len(X)}
    first, second = fit_protocol(model, *data, "RR", **QUICK | still)["supervised"]["loss"]
    assert (abs(first - second) > 1e-5) == bool(source)
    assert all(map(np.array_equal, before, kernels(model)))


@pytest.mark.on("tensorflow", "jax")
def test_each_epoch_and_each_seed_has_an_order_of_its_own(monkeypatch):
    def orders(seed):
        seen, read = [], ArrayFeed.__getitem__
        restart = keras.callbacks.LambdaCallback(on_epoch_begin=lambda *_: seen.append(set()))

        def recording(feed, index):
            if seen and index == 1:
                seen[-1].add(tuple(feed.order))
            return read(feed, index)

        with monkeypatch.context() as patch:
            patch.setattr(ArrayFeed, "__getitem__", recording)
            fit_protocol(network(), X, Y, "RR", seed=seed, callbacks=[restart], **QUICK)
        return seen

    seen = orders(0) + orders(1)
    assert [len(each) for each in seen] == [1] * 4
    assert len(set.union(*seen)) == 4


def test_grey_images_need_their_channel_axis():
    with pytest.raises(ValueError, match="channel axis"):
        fit_protocol(network(), X[..., 0], Y, "UR", **QUICK)


def test_the_classifier_is_regularised():
    sizes = []
    for penalty in (0, 1):
        options = QUICK | {"epochs": 10, "learning_rate": 0.02, "classifier_l2": penalty}
        fit_protocol(model := network(seed=0), X, Y, "RR", **options)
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
    pixels = np.uint8(255 * (X - X.min()) / np.ptp(X))
    for x in (pixels, pixels / np.float32(256)):
        fit_protocol(model := network(seed=0), x, Y, protocol, **QUICK)
        codes.append(array(model.stages[0].encoder(x)))
    assert_allclose(*codes, atol=1e-3 * np.abs(codes[0]).max())


@tensorflow_only
@pytest.mark.on("tensorflow")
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
    ("callback", "ridges"),
    [(keras.callbacks.ReduceLROnPlateau(), None), (keras.callbacks.EarlyStopping(), [1])],
)
def test_callbacks_that_could_not_act_are_refused(callback, ridges):
    with pytest.raises(ValueError, match="callbacks="):
        fit_protocol(network(), X, Y, "RR", callbacks=[callback], ridges=ridges)


@pytest.mark.on("tensorflow")
def test_callbacks_see_the_whole_model_and_can_stop():
    class Stop(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs):
            self.model.stop_training = isinstance(self.model, models.Recognizer)

    assert (
        len(fit_protocol(network(), X, Y, "RR", callbacks=[Stop()], **QUICK)["supervised"]["loss"])
        == 1
    )


@pytest.mark.on("tensorflow", "jax")
def test_callbacks_get_batch_events_and_know_the_direction_of_accuracy(tmp_path):
    saver = keras.callbacks.ModelCheckpoint(
        tmp_path / "{epoch}-{batch}.weights.h5", save_weights_only=True, save_freq=2
    )
    callbacks = [saver, keras.callbacks.EarlyStopping("val_accuracy", patience=5)]
    fit_protocol(
        model := network(), X, Y, "RR+", validation_data=(X, Y), callbacks=callbacks, **QUICK
    )
    (loaded := network()).load_weights(tmp_path / "2-2.weights.h5")
    assert_allclose(array(loaded(X)), array(model(X)), atol=1e-6)
    assert (tmp_path / "1-2.weights.h5").exists()


@pytest.mark.filterwarnings("ignore:Skipping variable loading for optimizer")
@pytest.mark.parametrize("protocol", ["RR", "R+R"])
def test_a_model_that_a_callback_saves_is_not_frozen(protocol, tmp_path):
    saver = keras.callbacks.ModelCheckpoint(tmp_path / "model.keras", save_freq=1)
    before = kernels(model := network())
    fit_protocol(model, X, Y, protocol, callbacks=[saver], **QUICK)
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert len(loaded.trainable_weights) == len(network().trainable_weights)
    assert (kernels(loaded)[1] == before[1]).all()


def test_a_callback_sees_only_the_weights_that_are_training():
    def halve(*_):
        for weight in model.trainable_weights:
            weight.assign(weight / 2)

    before = kernels(model := network())
    halving = keras.callbacks.LambdaCallback(on_epoch_end=halve)
    fit_protocol(model, X, Y, "RR+", callbacks=[halving], **QUICK)
    first, second = kernels(model)
    assert (first == before[0]).all()
    assert np.linalg.norm(second) < np.linalg.norm(before[1]) / 2


def test_a_solved_classifier_is_validated_with_sample_weights():
    model, weights = network(), 1.0 + 3 * (Y == 1)
    wrong = np.where(Y == 1, 0, Y)
    history = fit_protocol(
        model, X, Y, "RR", ridges=[1.0], validation_data=(X, wrong, weights), **QUICK
    )
    expected = np.average(array(model(X)).argmax(1) == wrong, weights=weights)
    assert history["classifier"]["val_accuracy"] == [pytest.approx(expected)]


@pytest.mark.parametrize("protocol", ["RR", "R+R"])
def test_sample_weights_count(protocol):
    model, weights = network(), (Y == 1).astype("float32")
    expected = -(weights * log_softmax(array(model(X)), 1)[np.arange(len(Y)), Y]).mean()
    still = {"learning_rate": 1e-12, "classifier_l1": 0, "classifier_l2": 0, "epochs": 1}
    stream = ArrayFeed(X, Y, 24, 0, weights)
    history = fit_protocol(
        model, stream, None, protocol, validation_data=(X, Y, weights), **QUICK | still
    )
    for name in ("loss", "val_loss"):
        assert history["supervised"][name][0] == pytest.approx(expected, 1e-4)


@pytest.mark.on("tensorflow")
def test_float16_layers_get_loss_scaling(monkeypatch):
    optimizers = []
    monkeypatch.setattr(
        supervised, "run_phase", lambda _, m, *a, **k: optimizers.append(m.optimizer)
    )
    stage = models.Stage(layers.LISTAEncoder(2, 3, dtype="mixed_float16"), layers.AvgPool(4))
    fit_protocol(models.Recognizer([stage], 3), X, Y, "R+", **QUICK)
    assert isinstance(optimizers[0], keras.optimizers.LossScaleOptimizer)


def test_stages_may_share_a_name():
    stages = [models.Stage(layers.TanhEncoder(2, 3), layers.AvgPool(2), name="a") for _ in "12"]
    model = models.Recognizer(stages, 3)
    assert fit_protocol(model, X, Y, "R+R+", **QUICK)["supervised"]["loss"]
    assert [stage.name for stage in model.stages] == ["a", "a"]


def test_a_frozen_stage_is_never_changed():
    model = network()
    model.stages[0].trainable, before = False, kernels(model)[0]
    with pytest.raises(ValueError, match="stage 1, which has trainable=False"):
        fit_protocol(model, X, Y, "UR", **QUICK)
    fit_protocol(model, X, Y, "R+R+", **QUICK)
    assert (kernels(model)[0] == before).all()
    assert not model.stages[0].trainable_weights


@pytest.mark.parametrize("name", ["kernel", "threshold"])
def test_a_weight_that_is_frozen_alone_is_not_pretrained(name):
    model = network()
    next(w for w in model.stages[0].encoder.weights if w.name == name).trainable = False
    with pytest.raises(ValueError, match=f"{name} has trainable=False"):
        fit_protocol(model, X, Y, "UR", **QUICK)
    with pytest.raises(ValueError, match=f"{name} has trainable=False"):
        pretrain(model, X, patches=8, verbose=0)


@pytest.mark.parametrize(
    ("protocol", "unlabelled", "message"),
    [("RD", X, "a U stage"), ("UR", X / 255, "on the scale of `x`")],
)
def test_unlabelled_images_that_cannot_serve_are_refused(protocol, unlabelled, message):
    with pytest.raises(ValueError, match=message):
        fit_protocol(network(), X, Y, protocol, unlabelled=unlabelled, **QUICK)


def test_weight_decay_spares_a_pretrained_stage():
    lengths = []
    for decay in (0, 1e5):
        keras.utils.set_random_seed(0)
        model = network(seed=0)
        fit_protocol(model, X, Y, "U+R+", learning_rate=1e-5, weight_decay=decay, **QUICK)
        lengths.append([np.linalg.norm(kernel) for kernel in kernels(model)])
    pretrained, random = np.divide(lengths[1], lengths[0])
    assert pretrained == pytest.approx(1, abs=0.01)
    assert random < 0.6
