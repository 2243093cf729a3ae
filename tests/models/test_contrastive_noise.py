import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from support import array, normal

from keras_contrast import layers, training
from keras_contrast.models import ContrastiveNoise, PooledScorer

MIXING = np.eye(6) + 0.3 * normal(6, 6)
SOURCES = np.random.default_rng(0).laplace(size=(8000, 6)) ** 3 / 27
X = (SOURCES @ MIXING + 2).astype("float32")


def create(x=X, method="pca", **options):
    whitening = layers.Whitening(method=method)
    whitening.adapt(x)
    model = ContrastiveNoise(**{"units": 6, "whitening": whitening, "seed": 0, **options})
    model.compile(keras.optimizers.Adam(0.03))
    return model


def fit(model, x=X, *args, **options):
    return model.fit(x, *args, **{"batch_size": 500, "verbose": 0, **options}).history


@keras.saving.register_keras_serializable("tests")
def uniform_reference(n, seed):
    return keras.random.uniform((n, 6), -1, 5, seed=seed)


def test_logit_loss_and_error_follow_the_paper():
    model = create(nonlinearity=layers.SymmetricLogistic(1.0))
    x, y, weights = X[:64], np.arange(64) % 2, np.linspace(0, 2, 64)
    model.build(x.shape)
    model.scorer.offset.assign(-3.3)
    white = array(model.whitening(x)).astype("float64")
    u = white / np.linalg.norm(white, axis=1, keepdims=True) * np.sqrt(6) @ model.kernel
    logits = (special.expit(u - 1) + special.expit(-u - 1)).sum(1) - 3.3
    assert_allclose(array(model(x))[:, 0], logits, atol=1e-5)
    logs = model.evaluate(x, y, sample_weight=weights, verbose=0, return_dict=True)
    assert_allclose(logs["loss"], np.mean(weights * np.logaddexp(0, logits * (1 - 2 * y))), 1e-5)
    assert_allclose(logs["error_rate"], np.average((logits > 0) != y, weights=weights), 1e-5)


def test_recovers_the_unmixing_directions_of_sparse_sources():
    # Spare units, since several may settle on one source.
    model = create(units=96)
    assert fit(model, epochs=30)["error_rate"][-1] < 0.35
    responses = (X - X.mean(0)) @ model.filters.T
    assert np.abs(np.corrcoef(SOURCES.T, responses.T)[:6, 6:]).max(1).min() > 0.95


@pytest.mark.parametrize("method", ["pca", "zca"])
def test_everything_is_in_raw_space(method):
    x = X.reshape(-1, 1, 2, 3)
    model = create(x, method)
    noise = model.sample_reference(50_000, seed=1)
    assert noise.shape[1:] == model.features.shape[1:] == model.filters.shape[1:] == (1, 2, 3)
    assert_allclose(noise.mean(0), x.mean(0), atol=0.03)
    assert_allclose(np.cov(noise.reshape(-1, 6).T), np.cov(X.T), atol=0.06)
    assert_allclose(model.sample_reference(3, seed=1), model.sample_reference(3, seed=1))
    responses = (X - X.mean(0)) @ model.filters.reshape(6, 6).T
    assert_allclose(responses, array(model.whitening(x)) @ model.kernel, atol=2e-3)
    assert_allclose(array(model.whitening(model.features + x.mean(0))), model.kernel.T, atol=1e-4)


def test_noise_is_fresh_at_every_step():
    model = create()
    model.compile(keras.optimizers.SGD(0.0), metrics=[keras.metrics.BinaryAccuracy(threshold=0)])
    history = fit(model, X[:50], epochs=3, shuffle=False)
    assert len(set(history["loss"])) == 3
    assert_allclose(np.add(history["binary_accuracy"], history["error_rate"]), 1, 1e-6)


def test_marginal_reference_leaves_nothing_to_learn_from_independent_sources():
    model = create(units=24, reference="marginals")
    assert fit(model, epochs=10)["error_rate"][-1] > 0.47
    drawn = (model.sample_reference(8000, seed=0) - 2) @ np.linalg.inv(MIXING)
    assert stats.kurtosis(drawn).min() > 10


def test_a_second_layer_learns_dependencies_that_marginals_lack():
    random = np.random.default_rng(0)
    x = normal(8000, 6) * np.repeat(np.exp(random.normal(size=(8000, 3))), 2, 1)
    model = create(x, scorer=PooledScorer(12, 12, seed=0), reference="marginals")
    assert fit(model, x, epochs=15)["error_rate"][-1] < 0.44
    assert model.filters.shape == (12, 6)


def test_sample_weights_count_without_labels():
    model = create()
    model.compile(keras.optimizers.SGD(1.0))
    model.build(X.shape)
    before, zeros = model.kernel, np.zeros(len(X))
    history = fit(model, sample_weight=zeros, validation_data=(X, None, zeros))
    assert_allclose(model.kernel, before)
    assert history["val_loss"] == [0]


@pytest.mark.parametrize(
    "options",
    [
        {"nonlinearity": "learned"},
        {"nonlinearity": "logistic", "use_bias": True, "reference": "marginals"},
        {"nonlinearity": keras.activations.tanh, "reference": uniform_reference},
        {"nonlinearity": "linear_threshold", "dtype": "mixed_float16"},
    ],
)
def test_survives_saving(options, tmp_path):
    model = create(**options)
    assert np.isfinite(fit(model, X[:2000], validation_split=0.25)["val_error_rate"]).all()
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert_allclose(array(loaded(X[:9])), array(model(X[:9])), atol=1e-6)
    assert_allclose(loaded.sample_reference(5, 1), model.sample_reference(5, 1), atol=1e-6)


def test_any_model_can_score_a_stream(tmp_path):
    scorer = keras.Sequential(
        [keras.layers.Dense(9, "relu"), keras.layers.BatchNormalization(), keras.layers.Dense(1)]
    )
    model = create(scorer=scorer, reference="marginals")
    history = model.fit((batch for batch in np.split(X, 8)), verbose=0, shuffle=False).history
    assert int(array(model.optimizer.iterations)) == 8
    assert np.isfinite(history["loss"]).all()
    model.save(tmp_path / "model.keras")
    assert_allclose(keras.saving.load_model(tmp_path / "model.keras").features, model.features)


def test_flat_patches():
    model = ContrastiveNoise(4)
    model.compile("adam")
    assert np.isfinite(fit(model, np.zeros((8, 3, 3, 1)))["loss"]).all()
    assert np.isfinite(model.kernel).all()


@pytest.mark.parametrize(
    "target", [lambda: keras.layers.Conv2D(6, (1, 2)), lambda: layers.TanhEncoder(6, (1, 2))]
)
def test_filters_become_a_convolution(target):
    x = X.reshape(-1, 1, 2, 3)
    model = create(x)
    layer = training.transfer_filters(model, target())
    assert_allclose(array(layer.kernel), np.moveaxis(model.filters, 0, 3))
    training.transfer_filters(model, layer, length=2)
    assert_allclose(np.square(array(layer.kernel)).sum((0, 1, 2)), 4, 1e-5)
    with pytest.raises(ValueError, match=r"\(1, 2, 3, 6\)"):
        training.transfer_filters(model, keras.layers.Conv2D(5, 3))


def test_the_papers_stopping_rule():
    model = create()
    model.compile(keras.optimizers.SGD(1e-5))
    model.build(X.shape)
    history = fit(model, epochs=5, callbacks=[training.ParameterChangeStopping()])
    assert len(history["loss"]) == 1
    assert 0 < history["parameter_change"][0] < 1e-3


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: create(nonlinearity="cubic"), "nonlinearity='cubic'"),
        (lambda: create(reference="pink"), "reference='pink'"),
        (lambda: create().compile("adam", "mse"), "own loss"),
        (lambda: fit(create(), X, np.full(len(X), 2)), "1 for data and 0 for reference"),
        (lambda: create().build((None, 5)), "adapted to"),
        (lambda: fit(create(whitening=layers.Whitening())), r"whitening\.adapt"),
        (lambda: create(reference=lambda n, seed: X[:n]).sample_reference(2), "keras.random"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()
