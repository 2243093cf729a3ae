import keras
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from scipy import special
from support import array, normal

from keras_contrast.layers import LISTAEncoder, TanhEncoder
from keras_contrast.models import DPSD

X, Y = normal(48, 8), np.arange(48) % 3


def create(encoder=None, *args, optimizer=None, **options):
    model = DPSD(encoder or LISTAEncoder(12, seed=0), *args, seed=0, **options)
    model.compile(optimizer or keras.optimizers.Adam(0.01))
    return model


def fit(model, *args, **options):
    return model.fit(*args, **{"batch_size": 48, "verbose": 0, "shuffle": False, **options}).history


@pytest.mark.compiled
@pytest.mark.on("jax")
def test_recovers_a_planted_dictionary_and_predicts_its_codes():
    random = np.random.default_rng(0)
    atoms = random.normal(size=(48, 32))
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    active = random.random((10_000, 48)).argsort(1) < 3
    x = (active * random.choice([-1, 1], active.shape) * random.uniform(1, 2, active.shape)) @ atoms
    model = create(LISTAEncoder(48, seed=0), max_iterations=12)
    fit(model, x[1000:], batch_size=100, epochs=12)
    assert (np.abs(atoms @ model.dictionary.T).max(1) > 0.97).mean() >= 0.85
    optimal = model.infer(x[:1000])
    assert np.square(array(model(x[:1000])) - optimal).sum() / np.square(optimal).sum() < 0.2


@pytest.mark.parametrize("form", ["signed", "magnitude"])
@pytest.mark.on("torch")
def test_accuracy_on_random_labels_stays_at_chance(form):
    x, y = normal(3000, 8), np.random.default_rng(1).integers(3, size=3000)
    model = create(None, 3, discriminative_weight=30, classifier_input=form, max_iterations=8)
    history = fit(model, x, y, batch_size=100, epochs=4, validation_split=0.2)
    assert max(history["accuracy"] + history["val_accuracy"]) < 0.41
    codes = model.infer(x[:200], y[:200])
    leaked = array(model.classifier(np.abs(codes) if form == "magnitude" else codes))
    assert (leaked.argmax(1) == y[:200]).mean() > 0.8


@pytest.mark.on("torch")
def test_magnitudes_carry_the_class_when_signs_do_not():
    y = np.arange(2000) % 2
    x = normal(2000, 8) * np.where(np.arange(8) % 2 == y[:, None], 2, 0.2)
    accuracy = {}
    for form in ("signed", "magnitude"):
        fit(
            model := create(None, 2, classifier_input=form, max_iterations=5),
            x,
            y,
            batch_size=50,
            epochs=8,
        )
        accuracy[form] = (model.classify(x).argmax(1) == y).mean()
    assert accuracy["signed"] < 0.6 < 0.85 < accuracy["magnitude"]


@pytest.mark.parametrize("convolutional", [False, True])
@pytest.mark.on("tensorflow")
def test_labelled_inference_minimises_the_energy(convolutional):
    x = normal(2, 5, 4, 2) if convolutional else X[:2]
    model = create(LISTAEncoder(4, 3) if convolutional else None, 3, discriminative_weight=2.0)
    model.build(x.shape)
    kernel, bias = 2 * normal(len(model.dictionary), 3), normal(3)
    model.classifier.set_weights([kernel, bias])
    atoms = (
        reference.synthesis_matrix(model.dictionary, 5, 4) if convolutional else model.dictionary
    )
    kernel = np.tile(kernel, (6, 1)) / 6 if convolutional else kernel
    for sample, label, codes in zip(x, Y, model.infer(x, Y[:2]).reshape(2, -1), strict=False):

        def smooth(z, sample=sample, label=label):
            residual, logs = z @ atoms - sample.ravel(), special.log_softmax(z @ kernel + bias)
            slope = 2 * atoms @ residual + 2 * kernel @ (np.exp(logs) - np.eye(3)[label])
            return residual @ residual - 2 * logs[label], slope

        best = reference.minimize_l1(smooth, len(atoms), 0.5)
        assert_allclose(smooth(codes)[0] + 0.5 * np.abs(codes).sum(), best, 1e-4)


@pytest.mark.on("tensorflow", "jax", "torch")
def test_one_step_is_algorithm_1():
    model = create(TanhEncoder(12), 3, max_iterations=1000, optimizer=keras.optimizers.SGD(0.1))
    model.build(X.shape)
    atoms, codes, predicted = model.dictionary, model.infer(X, Y), array(model(X))
    weights = np.linspace(0, 2, 48)[:, None]
    history = fit(model, X, Y, sample_weight=weights[:, 0])
    slope = 2 * (weights * codes).T @ (codes @ atoms - X) / 48
    stepped = atoms - 0.1 * (slope - (slope * atoms).sum(1, keepdims=True) * atoms)
    assert_allclose(model.dictionary, stepped / np.linalg.norm(stepped, axis=1)[:, None], atol=1e-4)
    expected = -0.1 * (weights * codes).T @ (1 / 3 - np.eye(3)[Y]) / 48
    assert_allclose(array(model.classifier.kernel), expected, atol=1e-5)
    gain = 1 - 0.2 * (weights * (predicted - codes) * predicted).mean(0)
    assert_allclose(array(model.encoder.gain), gain, atol=1e-5)
    error = np.average(np.square(codes @ atoms - X).sum(1), weights=weights[:, 0])
    assert_allclose(history["reconstruction"], error, 1e-3)


@pytest.mark.eager
@pytest.mark.on("torch")
def test_a_deep_encoder_descends_the_energy_of_its_own_codes():
    models = [
        create(LISTAEncoder(12, steps=2, seed=0), optimizer=keras.optimizers.SGD(0.01), **options)
        for options in ({}, {"encoder_loss": "codes"})
    ]
    model, direction = models[0], normal(8, 12, seed=3)
    model.build(X.shape)
    atoms, kernel = model.dictionary, array(model.encoder.kernel).astype("float64")
    least = model.energy(X)

    def energy(kernel):
        codes = reference.lista(X @ kernel, np.zeros((12, 12)), 0.3, 10.0, 2)
        own = np.square(X - codes @ atoms).sum(1) + 0.5 * np.abs(codes).sum(1)
        return np.mean(2 * least * np.log1p(own / least))

    for each in models:
        fit(each, X)
    slope = (energy(kernel + 1e-6 * direction) - energy(kernel - 1e-6 * direction)) / 2e-6
    assert_allclose(((kernel - array(model.encoder.kernel)) * direction).sum(), 0.01 * slope, 3e-3)
    assert_allclose(model.dictionary, models[1].dictionary, atol=1e-6)


@pytest.mark.on("torch")
def test_sparsity_steers_the_penalty_whatever_the_scale(tmp_path):
    model = create(sparsity=0.75, max_iterations=20)
    x = 30 * normal(960, 8)
    assert fit(model, x, epochs=6)["sparsity"][-1] == pytest.approx(0.75, abs=0.02)
    assert (model.infer(x[:200]) == 0).mean() == pytest.approx(0.75, abs=0.04)
    model.save(tmp_path / "model.keras")
    assert keras.saving.load_model(tmp_path / "model.keras").l1 == model.l1 > 10


@pytest.mark.parametrize("side", [3, 7])
@pytest.mark.parametrize("layout", ["channels_last", "channels_first"])
@pytest.mark.on("torch")
def test_convolutional_training_respects_connections(side, layout):
    axis = 1 if layout == "channels_first" else 3
    x = np.moveaxis(normal(48, side, side, 2), 3, axis)
    model = create(LISTAEncoder(4, 3, connections=1, data_format=layout), 3, max_iterations=8)
    history = fit(model, x, Y, epochs=4)
    assert history["loss"][-1] < history["loss"][0]
    atoms = np.moveaxis(model.dictionary, axis, 3)
    assert (atoms.any((1, 2)) == model.encoder.connection_table.T).all()
    assert_allclose(np.square(atoms).sum((1, 2, 3)), 1, 1e-5)
    codes = model.infer(x)
    assert codes.shape == tuple(model(x).shape)
    assert np.square(model.decode(codes) - x).sum() < np.square(x).sum()


def test_the_convolutional_target_is_tapered_by_coverage():
    model = create(LISTAEncoder(2, 2), l1=1e6)
    logs = model.evaluate(np.ones((1, 4, 4, 1)), verbose=0, return_dict=True)
    assert logs["reconstruction"] == pytest.approx((0.25 + 1 + 1 + 0.25) ** 2)


@pytest.mark.eager
@pytest.mark.on("torch")
def test_a_penalty_that_zeroes_every_code():
    with pytest.raises(ValueError, match=r"every code at zero.*l1=0.5.*square of 0.00"):
        fit(create(), X / 1000)
    with pytest.warns(UserWarning, match="every code at zero.*l1=500"):
        history = fit(model := create(l1=500), X, epochs=2)
    assert (history["dead_atoms"], history["sparsity"]) == ([12, 12], [1, 1])
    assert all(np.isfinite(weight).all() for weight in model.get_weights())


@pytest.mark.on("torch")
def test_raw_pixels_one_at_a_time_stay_finite():
    x = np.random.default_rng(0).integers(0, 256, (30, 4, 4, 1), "uint8")
    fit(model := create(), x, batch_size=1, epochs=2)
    assert all(np.isfinite(weight).all() for weight in model.get_weights())
    assert model.decode(model.infer(x)).shape == x.shape


@pytest.mark.on("tensorflow", "jax", "torch")
def test_divergence_is_not_silent():
    with pytest.raises(FloatingPointError, match="scale the input"):
        fit(create(optimizer=keras.optimizers.SGD(10.0)), 255 * X, batch_size=1, epochs=3)


@pytest.mark.eager
@pytest.mark.on("torch")
def test_label_forms_agree():
    results = []
    for y in (Y, Y[:, None].astype(float), np.eye(3)[Y]):
        fit(model := create(None, 3, max_iterations=3), X, y, epochs=2)
        results.append(model.classify(X))
    assert_allclose(results[1:], [results[0]] * 2, atol=1e-6)


@pytest.mark.on("torch")
def test_mixed_precision():
    model = create(LISTAEncoder(12, dtype="mixed_float16"), 3, dtype="mixed_float16")
    assert np.isfinite(fit(model, X, Y, epochs=2)["loss"]).all()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: fit(create(None, 2), X, Y), "num_classes=2. Received: the label 2"),
        (lambda: fit(create(None, 3), X, Y, validation_data=(X, Y - 1)), "the label -1"),
        (lambda: fit(create(None, 3), X), "needs labels"),
        (lambda: fit(create(), X, Y), "num_classes"),
        (lambda: create(LISTAEncoder(2, 3, padding="same")), "padding and strides"),
        (lambda: create(l1=-1), "l1=-1"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()
