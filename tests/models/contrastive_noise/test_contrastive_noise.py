import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from support import array, normal, perturb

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


@pytest.mark.on("tensorflow", "jax", "torch")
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


@pytest.mark.on("jax")
def test_recovers_the_unmixing_directions_of_sparse_sources():
    sources = np.random.default_rng(0).laplace(size=(8000, 6))
    sources *= np.sqrt(np.abs(sources))
    x = (sources @ MIXING + 2).astype("float32")

    def best_correlations(model):
        responses = x @ model.filters.T
        return np.abs(np.corrcoef(sources.T, responses.T)[:6, 6:]).max(1)

    # Spare units, since several may settle on one source.
    model = create(x, units=24, nonlinearity="linear_threshold")
    rates = keras.optimizers.schedules.CosineDecay(0.1, 480)
    model.compile(keras.optimizers.Adam(rates), steps_per_execution=16)
    assert best_correlations(model).max() < 0.95
    assert fit(model, x, epochs=30)["error_rate"][-1] < 0.3
    assert best_correlations(model).min() > 0.98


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


@pytest.mark.on("tensorflow", "jax", "torch")
def test_noise_is_fresh_at_every_step():
    model = create()
    model.compile(keras.optimizers.SGD(0.0), metrics=[keras.metrics.BinaryAccuracy(threshold=0)])
    history = fit(model, X[:50], epochs=3, shuffle=False)
    assert len(set(history["loss"])) == 3
    assert_allclose(np.add(history["binary_accuracy"], history["error_rate"]), 1, 1e-6)


@pytest.mark.on("torch")
def test_marginal_reference_leaves_nothing_to_learn_from_independent_sources():
    model = create(units=24, reference="marginals")
    assert fit(model, epochs=10)["error_rate"][-1] > 0.47
    drawn = (model.sample_reference(8000, seed=0) - 2) @ np.linalg.inv(MIXING)
    assert stats.kurtosis(drawn).min() > 10


@pytest.mark.on("torch")
def test_a_second_layer_learns_dependencies_that_marginals_lack():
    random = np.random.default_rng(0)
    x = normal(8000, 6) * np.repeat(np.exp(random.normal(size=(8000, 3))), 2, 1)
    model = create(x, scorer=PooledScorer(12, 12, seed=0), reference="marginals")
    assert fit(model, x, epochs=15)["error_rate"][-1] < 0.44
    assert model.filters.shape == (12, 6)


@pytest.mark.on("torch")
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
        pytest.param(
            {"nonlinearity": keras.activations.tanh, "reference": uniform_reference},
            marks=pytest.mark.on("tensorflow"),
        ),
        {"nonlinearity": "linear_threshold", "dtype": "mixed_float16"},
    ],
)
@pytest.mark.on("torch")
def test_survives_saving(options, tmp_path):
    model = create(**options)
    assert np.isfinite(fit(model, X[:2000], validation_split=0.25)["val_error_rate"]).all()
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert_allclose(array(loaded(X[:9])), array(model(X[:9])), atol=1e-6)
    assert_allclose(loaded.sample_reference(5, 1), model.sample_reference(5, 1), atol=1e-6)


@pytest.mark.on("jax", "torch")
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


@pytest.mark.on("torch")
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


@pytest.mark.parametrize("shape", [(5, 7, 7, 3), (1, 70, 70, 1), (2, 7, 6, 1)])
def test_samples_of_another_shape_are_refused(shape):
    model = create(normal(200, 7, 7, 1))
    patches = normal(3, 7, 7, 1)
    expected = array(model(patches))
    for inputs in (np.ones(shape, "float32"), keras.Input(shape[1:])):
        with pytest.raises(ValueError, match=r"must be \(7, 7, 1\)"):
            model(inputs)
    for same in (patches[..., 0], patches.reshape(3, 49)):
        assert_allclose(array(model(same)), expected)


def test_transposed_samples_are_refused():
    model = ContrastiveNoise(2)
    model.build((None, 4, 4, 3))
    with pytest.raises(ValueError, match=r"Received: x.shape\[1:\]=\(3, 4, 4\)"):
        model(normal(2, 3, 4, 4))


def test_class_labels_in_a_stream_are_refused():
    model, x, classes = create(), X[:10], np.arange(10)
    for run in (model.fit, model.evaluate, lambda data: fit(model, x, validation_data=data)):
        with pytest.raises(ValueError, match="1 for data and 0 for reference"):
            run(iter([(x, classes)]))
    with pytest.raises(FloatingPointError, match="a label outside the classes"):
        model.fit(iter([(x, classes % 2), (x, classes)]), verbose=0)
    assert np.isfinite(model.kernel).all()


def test_metrics_for_probabilities_get_probabilities():
    model, x, y = create(), X[:200], np.arange(200) % 2
    metrics = ["accuracy", "binary_crossentropy", keras.metrics.Recall(name="recall")]
    model.compile("sgd", metrics=metrics, jit_compile=False)
    logits = array(model(x))[:, 0]
    assert ((logits > 0) & (logits < 0.5)).any()
    logs = model.evaluate(x, y, batch_size=200, verbose=0, return_dict=True)
    assert_allclose(logs["accuracy"], np.mean((logits > 0) == y), 1e-6)
    assert_allclose(logs["recall"], np.mean(logits[y == 1] > 0), 1e-6)
    assert_allclose(logs["binary_crossentropy"], logs["loss"], 1e-5)


@pytest.mark.parametrize(
    ("whitening", "options"),
    [
        ({"remove_dc": True}, {"nonlinearity": "learned", "use_bias": True}),
        ({"components": 7, "method": "zca"}, {"nonlinearity": "tanh"}),
        ({}, {"scorer": PooledScorer(5, 4), "normalize": False}),
        (None, {}),
    ],
)
@pytest.mark.parametrize("data_format", ["channels_last", "channels_first"])
@pytest.mark.on("torch")
def test_as_layer_gives_the_responses_to_every_patch(whitening, options, data_format, tmp_path):
    order = (0, 3, 1, 2) if data_format == "channels_first" else (0, 1, 2, 3)
    images = normal(2, 9, 8, 2) + 3
    windows = np.lib.stride_tricks.sliding_window_view(images, (3, 2, 2), (1, 2, 3))
    patches = windows.reshape(-1, 3, 2, 2).transpose(order)
    if whitening is not None:
        whitening = layers.Whitening(**whitening)
        whitening.adapt(patches)
    model = perturb(ContrastiveNoise(4, whitening=whitening, **options), patches.shape)
    white = array(whitening(patches)) if whitening else patches.reshape(-1, 12)
    if model.normalize:
        rank = whitening.components if whitening else 12
        white = white * np.sqrt(rank) / np.linalg.norm(white, axis=1, keepdims=True)
    expected = array((model.nonlinearity or model.scorer.energy)(model.scorer.dense(white)))
    layer = model.as_layer(data_format=data_format)
    perturb(model, patches.shape)
    layer.save(tmp_path / "layer.keras")
    responses = array(keras.saving.load_model(tmp_path / "layer.keras")(images.transpose(order)))
    assert_allclose(responses, expected.reshape(2, 7, 7, 4).transpose(order), 1e-3, 1e-4)


@pytest.mark.compiled
@pytest.mark.on("tensorflow")
def test_log_density_is_that_of_mixed_laplace_sources():
    mixing = np.array([[2.0, 1.0], [-0.5, 1.5]])
    sources = np.random.default_rng(0).laplace(size=(21_000, 2))
    x = (sources @ mixing + 3).astype("float32")
    truth = stats.laplace.logpdf(sources).sum(1) - np.log(np.linalg.det(mixing))
    dense = keras.layers.Dense
    scorer = keras.Sequential([dense(32, "relu"), dense(32, "tanh"), dense(1)])
    model = create(x, "zca", scorer=scorer, normalize=False)
    rates = keras.optimizers.schedules.CosineDecay(0.02, 800)
    model.compile(keras.optimizers.Adam(rates), steps_per_execution=40)
    fit(model, x[1000:], epochs=20)
    gaussian = stats.multivariate_normal(x.mean(0), np.cov(x.T)).logpdf(x[:1000])
    assert np.abs(gaussian - truth[:1000]).mean() > 0.35
    assert np.abs(model.log_density(x[:1000]) - truth[:1000]).mean() < 0.1
    grid = np.mgrid[-22:28:0.25, -22:28:0.25].reshape(2, -1).T
    assert np.exp(model.log_density(grid)).sum() * 0.25**2 == pytest.approx(1, abs=0.02)


def test_log_density_is_on_the_components_that_are_kept():
    whitening = layers.Whitening(4)
    whitening.adapt(X)
    model = ContrastiveNoise(3, whitening=whitening, normalize=False)
    variances, axes = (part[..., 2:] for part in np.linalg.eigh(np.cov(X.T, bias=True)))
    reference = stats.norm.logpdf((X[:9] - X.mean(0)) @ axes, scale=np.sqrt(variances)).sum(1)
    values = model.log_density(keras.ops.array(X[:9]))
    assert keras.ops.is_tensor(values)
    assert_allclose(array(values), array(model(X[:9]))[:, 0] + reference, atol=1e-3)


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
        (lambda: fit(create(), class_weight={0: 1, 1: 2}), "`class_weight` needs labels"),
        (lambda: create(reference="marginals").log_density(X), "'gaussian' for `log_density`"),
        (lambda: create().log_density(X), "`normalize` must be False for `log_density`"),
        (lambda: create().build((None, 5)), "adapted to"),
        (lambda: fit(create(whitening=layers.Whitening())), r"whitening\.adapt"),
        (lambda: create(reference=lambda n, seed: X[:n]).sample_reference(2), "keras.random"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()
