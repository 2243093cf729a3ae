import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special
from support import XLA_MODES, array, gradients, normal, perturb, tensorflow_only

from keras_contrast import data, layers, models


def small(**options):
    stage = models.Stage(
        layers.LISTAEncoder(8, 5, seed=0),
        layers.PyramidAvgPool((2, 1)),
        normalization=layers.LocalContrastNorm(),
        lambda_l1=0.01,
    )
    return models.Recognizer([stage], 3, seed=0, **options)


@pytest.mark.parametrize(
    ("encoder", "pool", "pool_first", "rectifier"),
    [
        pytest.param(
            layers.LISTAEncoder,
            layers.MaxPool,
            True,
            "abs",
            marks=pytest.mark.on("tensorflow", "jax"),
        ),
        (layers.LISTAEncoder, layers.MaxPool, True, "relu"),
        pytest.param(
            layers.TanhEncoder, layers.MaxPool, True, "abs", marks=pytest.mark.on("tensorflow")
        ),
        (layers.TanhEncoder, layers.AvgPool, False, "relu"),
    ],
)
@pytest.mark.on("torch")
def test_a_stage_equals_its_layers_in_turn(encoder, pool, pool_first, rectifier):
    x, upstream = normal(2, 13, 10, 2), normal(2, 5, 3, 4, seed=1)
    parts = [encoder(4, 3), layers.LocalContrastNorm(3), pool(3, 2)]
    stage = models.Stage(
        parts[0], parts[2], normalization=parts[1], pool_first=pool_first, rectifier=rectifier
    )
    perturb(stage, x.shape)
    plain = keras.Sequential([parts[0], stage.rectifier, *parts[1:][:: -1 if pool_first else 1]])
    y, slopes = gradients(stage, x, upstream, XLA_MODES[-1])
    expected, expected_slopes = gradients(plain, x, upstream)
    assert_allclose(y, expected, atol=1e-4)
    for slope, expected_slope in zip(slopes, expected_slopes, strict=True):
        assert_allclose(slope, expected_slope, 1e-3, 1e-3)


@pytest.mark.on("tensorflow", "jax", "torch")
def test_dropout_is_independent_between_any_two_samples():
    dropout, ones = small(dropout=0.3).dropout, np.ones((6, 40_000), "float32")
    y = array(dropout(ones, training=True))
    assert_allclose(np.unique(y), [0, 1 / 0.7], 1e-6)
    assert_allclose(y.mean(1), 1, atol=0.02)
    later = array(dropout(ones, training=True))
    assert_allclose(np.corrcoef(np.concatenate([y, later])), np.eye(12), atol=0.025)
    assert_allclose(array(dropout(ones)), ones)


def test_augmentation_is_off_outside_training():
    model, x = small(preprocessing=keras.layers.RandomFlip(seed=0)), normal(8, 12, 12, 1)
    assert_allclose(array(model(x)), array(model(x, training=False)))
    assert not np.allclose(array(model(x)), array(model(x, training=True)))


def test_the_state_penalty_is_on_the_stages_output():
    stage = small().stages[0]
    y = array(stage(normal(2, 12, 12, 1)))
    assert_allclose(array(stage.losses[0]), 0.01 * np.abs(y).mean(), 1e-5)


@pytest.mark.parametrize(
    ("network", "options", "shapes", "kernels"),
    [
        (models.cifar10_network, {}, [(32, 32, 3), (12, 12, 64), (4, 4, 256)], [96, 8192]),
        (
            models.cifar10_network,
            {"stages": 1, "encoder": "tanh"},
            [(32, 32, 3), (12, 12, 64)],
            [96],
        ),
        (models.caltech101_network, {}, [(143, 143, 1), (26, 26, 64), (7680,)], [64, 4096]),
        (
            models.caltech101_network,
            {"pooling": "average"},
            [(143, 143, 1), (26, 26, 64), (4, 4, 256)],
            [64, 4096],
        ),
        (models.inversion_network, {}, [(143, 143, 1), (66, 66, 64), (28, 28, 128)], [64, 4096]),
    ],
)
@pytest.mark.on("torch")
def test_the_papers_shapes(network, options, shapes, kernels):
    model = network(**options)
    assert model.built
    assert [stage.encoder.connection_table.sum() for stage in model.stages] == kernels
    for stage, before, after in zip(model.stages, shapes, shapes[1:], strict=False):
        assert stage.compute_output_shape((None, *before)) == (None, *after)


@pytest.mark.slow
@tensorflow_only
def test_stage_two_does_not_saturate_under_default_adam():
    x, y, _ = data.sample_textures(32, per_class=80)
    x = np.repeat((x - x.mean()) / x.std(), 3, 3)
    model = models.cifar10_network(encoder="tanh", num_classes=3, seed=0)
    model.compile("adam", "sparse_categorical_crossentropy", jit_compile=False)
    assert model.fit(x, y, batch_size=8, epochs=2, verbose=0).history["accuracy"][-1] > 0.6
    second = array(model.stages[1].encoder(model.stages[0](x[:8])))
    assert (np.abs(second) > 0.99).mean() < 0.1


@pytest.mark.eager
def test_label_forms_agree_and_weights_count():
    x, y, model = normal(6, 12, 12, 1), np.arange(6) % 3, small()
    results = []
    for labels in (y, y[:, None], np.eye(3)[y]):
        model.compile("adam")
        results.append(model.evaluate(x, labels, verbose=0))
    assert_allclose(results[1:], [results[0]] * 2, 1e-6)
    assert model.evaluate(x, labels, sample_weight=np.zeros(6), verbose=0)[0] < 0.02


@pytest.mark.parametrize(
    "loss",
    [
        keras.losses.SparseCategoricalCrossentropy(),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        keras.losses.sparse_categorical_crossentropy,
        keras.losses.CategoricalFocalCrossentropy(alpha=1.0, gamma=0.0),
        "kl_divergence",
        "crossentropy",
    ],
    ids=lambda loss: getattr(loss, "name", None),
)
@pytest.mark.on("torch")
def test_losses_and_metrics_for_probabilities_get_probabilities(loss, tmp_path):
    x, y = 3 * normal(8, 4), np.arange(8) % 3
    sparse = "sparse" in str(loss).lower()
    metric = "sparse_categorical_crossentropy" if sparse else "categorical_crossentropy"
    model = models.Recognizer([keras.layers.Identity()], 3, seed=0)
    expected = -special.log_softmax(array(model(x)), 1)[np.arange(8), y].mean()
    model.compile("sgd", loss, metrics=[metric], run_eagerly=True)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    logs = loaded.evaluate(x, y if sparse else np.eye(3)[y], verbose=0, return_dict=True)
    assert logs == pytest.approx({"loss": expected, metric: expected}, 1e-4)


def test_a_file_keeps_its_data_format(tmp_path):
    x = normal(2, 2, 6, 5)
    keras.config.set_image_data_format("channels_first")
    try:
        model = models.Recognizer([models.Stage(layers.TanhEncoder(3, 3), None)], 3)
        expected = array(model(x))
        model.save(tmp_path / "model.keras")
    finally:
        keras.config.set_image_data_format("channels_last")
    assert_allclose(array(keras.saving.load_model(tmp_path / "model.keras")(x)), expected)
    released = {key: value for key, value in model.get_config().items() if key != "data_format"}
    with pytest.warns(UserWarning, match="set_image_data_format"):
        models.Recognizer.from_config(released)


@pytest.mark.slow
@tensorflow_only
def test_a_pyramid_exports_for_any_image_size(tmp_path):
    import onnxruntime

    model = small(preprocessing=keras.layers.Rescaling(2.0))
    model(normal(1, 12, 12, 1))
    model.export(str(tmp_path / "model.onnx"), format="onnx", verbose=False)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for x in (normal(2, 12, 12, 1), normal(1, 23, 17, 1)):
        (logits,) = session.run(None, {session.get_inputs()[0].name: x})
        assert_allclose(logits, array(model(x)), atol=1e-4)


@pytest.mark.on("tensorflow", "jax", "torch")
def test_bad_labels_stop_training():
    x, model = normal(4, 12, 12, 1), small()
    model.compile("adam")
    with pytest.raises(ValueError, match="the label 3"):
        model.fit(x, np.arange(4), verbose=0)
    with pytest.raises(FloatingPointError, match="a label outside the classes"):
        model.fit(((x, np.arange(4)) for _ in range(3)), verbose=0, shuffle=False)
    assert all(np.isfinite(weight).all() for weight in model.get_weights())


@pytest.mark.parametrize("culprit", [{"encoder": "relu"}, {"pooling": "min"}, {"stages": 3}])
@pytest.mark.on("torch")
def test_bad_arguments(culprit):
    with pytest.raises(ValueError, match=f"Received: {next(iter(culprit))}="):
        models.cifar10_network(**culprit)
