import tracemalloc

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from support import array, normal, tensorflow_only

from keras_contrast import _batches, data, layers, models
from keras_contrast._fingerprint import describe
from keras_contrast.models import features
from keras_contrast.training import fit_ridge_classifier, pretrain
from keras_contrast.training._pretraining import pool as pools

pytestmark = [pytest.mark.on("torch"), pytest.mark.eager]
X, Y, _ = data.sample_textures(12, per_class=8)
QUICK = {"method": "kmeans", "patches": 500, "verbose": 0}


def steps():
    low = [layers.PatchWhitening(3), layers.LinearEncoder(4), layers.TwoSidedRectifier(0.5)]
    return [*low, keras.layers.Normalization(), layers.TanhEncoder(3, 2), layers.GaussianPool(2)]


def trained(x, **options):
    pretrain(
        model := keras.Sequential([keras.Input((None, None, 1)), *steps()]), x, **QUICK | options
    )
    return array(model(X))


def planted(count=4000):
    """Independent, very sparse sources along the rows of an orthogonal matrix."""
    random = np.random.default_rng(0)
    atoms = np.linalg.qr(random.normal(size=(4, 4)))[0]
    sources = random.laplace(size=(count, 4)) * (random.random((count, 4)) < 0.2)
    return atoms, sources @ atoms + 0.02 * random.normal(size=(count, 4))


@pytest.mark.compiled
@pytest.mark.parametrize("method", ["psd", "kmeans", "contrastive", "random"])
def test_each_method_but_the_control_finds_planted_atoms(method):
    atoms, x = planted()
    model = keras.Sequential([layers.Whitening(method="zca"), layers.LinearEncoder(12)])
    pretrain(model, x, method=method, epochs=8, verbose=0)
    filters = array(model.layers[1].kernel)
    match = np.abs(atoms @ filters / np.linalg.norm(filters, axis=0)).max(1).min()
    assert (match > 0.97) == (method != "random")
    assert array(model(x)).std() == pytest.approx(1, abs=0.01)


@pytest.mark.on("tensorflow")
def test_each_layer_sees_the_trained_layers_below_it():
    pretrain(model := keras.Sequential(steps()), X, **QUICK)
    normalized = array(keras.Sequential(model.layers[:4])(X))
    assert_allclose(normalized.mean((0, 1, 2)), 0, atol=1e-4)
    assert_allclose(normalized.std((0, 1, 2)), 1, atol=1e-3)


@pytest.mark.on("tensorflow", "jax")
def test_functional_and_nested_models_train_like_flat_ones():
    parts, images = steps(), keras.Input((None, None, 1))
    # A layer's first use, in another model, must not mislead the search for its input.
    parts[0](keras.Input((5, 5, 1)) * 2)
    low = keras.Sequential(parts[1:3])(parts[0](images))
    model = keras.Model(images, keras.Sequential(parts[3:])(keras.ops.maximum(low, low)))
    pretrain(model, X, **QUICK)
    assert_allclose(array(model(X)), trained(X), atol=1e-4)


def test_every_kind_of_source_gives_the_same_model(tmp_path):
    pixels = np.uint8(255 * X)
    for index, image in enumerate(pixels):
        Image.fromarray(np.repeat(image, 3, 2)).save(tmp_path / f"{index:02}.png")
    x = pixels / np.float32(255)
    expected = trained(x)
    for source in (list(x), iter([x[:5], x[5:]]), tmp_path, sorted(tmp_path.iterdir())):
        assert_allclose(trained(source), expected, atol=2e-3)


@tensorflow_only
@pytest.mark.on("tensorflow")
def test_an_endless_data_set_of_mixed_sizes(monkeypatch):
    import tensorflow as tf

    monkeypatch.setattr(_batches, "MOST_SAMPLES", 2 * len(X))
    spec = tf.TensorSpec((None, None, None, 1))
    stream = tf.data.Dataset.from_generator(lambda: [X, X[:, :9]], output_signature=spec)
    assert_allclose(trained(stream.repeat()), trained([*X, *X[:, :9]]), atol=1e-4)


def test_memory_does_not_grow_with_a_stream(monkeypatch):
    monkeypatch.setattr(pools, "_HELD_VALUES", 50 * 64 * 64)

    def peak(batches):
        class Stream:
            def __iter__(self):
                return (np.full((10, 64, 64, 1), index, "float32") for index in range(batches))

        tracemalloc.start()
        pool = pools.ImagePool.of(Stream(), None, 0)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert 0.35 < np.mean([image for image, _ in pool.sample().pairs]) / batches < 0.65
        return size

    assert peak(300) < 1.5 * peak(30)


@pytest.mark.parametrize("encoder", [layers.LinearEncoder, layers.LISTAEncoder])
@pytest.mark.on("tensorflow")
def test_dpsd_learns_from_all_images_and_then_from_the_labelled(encoder):
    model, y = keras.Sequential([encoder(4, 3)]), np.where(np.arange(len(Y)) % 2, Y, -1)
    history = pretrain(model, X, y, method="dpsd", patches=64, epochs=1, verbose=0)
    assert list(history) == ["pretraining_1_unlabelled", "pretraining_1"]
    assert ["accuracy" in logs for logs in history.values()] == [False, True]
    assert np.isfinite(history["pretraining_1"]["loss"]).all()


def test_frozen_layers_and_stock_ones_stay():
    fixed = [keras.layers.Conv2D(2, 1), layers.LISTAEncoder(2, 3, trainable=False)]
    model = keras.Sequential([keras.Input(X.shape[1:]), *fixed, layers.LinearEncoder(2, 3)])
    before = model.get_weights()
    pretrain(model, X, **QUICK)
    changed = [(old != new).any() for old, new in zip(before, model.get_weights(), strict=True)]
    assert changed == [False] * (len(before) - 1) + [True]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"method": "ica"}, "method="),
        ({"method": "dpsd"}, "needs labels"),
        ({"method": "dpsd", "y": Y - 2}, "`y` must be class numbers"),
        ({"y": Y}, "'dpsd' to use the labels"),
        ({"y": Y[1:]}, r"len\(y\)"),
        ({"l1": 1.0}, "l1="),
        ({"sparsity": 0.5}, "sparsity="),
        ({"method": "psd", "sparsity": 0.5, "l1": 1.0}, "l1="),
        ({"x": iter([{"image": X}])}, "Received: batches of type dict"),
        (
            {
                "model": keras.Sequential([layers.LinearEncoder(2), layers.InvariantProjection()]),
                "x": X[..., 0, 0],
            },
            "must hold images",
        ),
        ({"epochs": 0}, "epochs="),
        ({"x": X[..., 0]}, "channel axis"),
        (
            {"x": X[..., 0], "model": keras.Sequential([keras.Input(X.shape[1:]), *steps()])},
            "channel axis",
        ),
        ({"x": X[:0]}, "at least one image"),
        ({"x": X * np.nan}, "finite"),
        ({"x": X * 0}, "vary"),
        ({"x": (X, Y)}, "Received: a tuple"),
        ({"model": keras.Sequential([keras.layers.Dense(2)])}, "must hold a trainable"),
        ({"model": keras.Sequential([layers.UnrolledLISTA(2)])}, "cannot train"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(ValueError, match=message):
        pretrain(**{"model": keras.Sequential(steps()), "x": X} | QUICK | change)


def test_the_feature_network_classifies_unseen_textures_from_three_labels_each():
    x, y, _ = data.sample_textures(20, per_class=30)
    network = models.feature_network(channels=1, seed=0)
    pretrain(network, x, method="kmeans", patches=2000, verbose=0)
    model = keras.Sequential([network, keras.layers.Dense(3)])
    few = np.concatenate([np.flatnonzero(y == label)[:3] for label in range(3)])
    fit_ridge_classifier(model, x[few], y[few], verbose=0)
    unseen, truth, _ = data.sample_textures(20, per_class=20, split="validation")
    assert (array(model(unseen)).argmax(1) == truth).mean() > 0.55
    for shape in ((3, 200), (70, 65)):
        assert np.isfinite(array(model(normal(1, *shape, 1)))).all()
    pixels = (255 * unseen[:2].clip(0, 1)).astype("uint8")
    assert_allclose(model.predict(pixels, verbose=0), array(model(pixels / 255)), atol=1e-3)
    for wrong, message in ((unseen[0], r"image\[None\]"), (unseen / 255, "scale")):
        with pytest.raises(ValueError, match=message):
            model.predict(wrong, verbose=0)
    assert describe(network) == describe(keras.Model(network.input, network.output))


@pytest.fixture
def narrow(monkeypatch):
    stages = [stage._replace(filters=16, summary_size=32) for stage in features._LARGE]
    monkeypatch.setattr(features, "_LARGE", stages)
    monkeypatch.setattr(features, "_MIRROR_DIFFERENCES", 16)
    monkeypatch.setattr(features, "_LARGE_COMPONENTS", {2: (4, 12), 3: (4, 12)})


@pytest.mark.eager
def test_strong_responses_do_not_overflow_in_float16(narrow):
    def vectors(policy):
        keras.config.set_dtype_policy(policy)
        try:
            network = models.feature_network("large", channels=1, seed=0)
        finally:
            keras.config.set_dtype_policy("float32")
        for layer in network.layers:
            if isinstance(layer, layers.PatchWhitening | layers.ExemplarSimilarity):
                layer.set_weights(
                    [
                        (normal(w.size) / 4).reshape(w.shape) if w.ndim else np.ones(())
                        for w in layer.get_weights()
                    ]
                )
        encoder = network.get_layer("encoder_3")
        encoder.set_kernel(1000 * array(encoder.kernel))
        return array(network(normal(2, 16, 16, 1)))

    np.testing.assert_allclose(vectors("mixed_float16"), vectors("float32"), atol=0.01)


@pytest.mark.eager
@pytest.mark.parametrize("mirror", [True, False])
def test_the_large_network_ignores_mirroring_if_asked_to(mirror, narrow, tmp_path):
    x, _, _ = data.sample_textures(20, per_class=10)
    network = models.feature_network("large", channels=1, mirror=mirror, seed=0)
    pretrain(network, x, method="kmeans", patches=500, verbose=0)
    network.save(tmp_path / "large.keras")
    vectors = array(keras.saving.load_model(tmp_path / "large.keras")(x))
    assert vectors.shape == (len(x), 3 * 32 + 2500)
    mirrored, used = array(network(x[:, :, ::-1].copy())), vectors[:, -2500:].any(0).sum()
    if mirror:
        np.testing.assert_allclose(mirrored, vectors, atol=1e-4)
    else:
        assert np.abs(mirrored - vectors)[:, :-2500].max() > 0.5 * vectors[:, :-2500].std()
    assert len(x) / 2 < used <= len(x)
    (stored,) = (w for w in network.get_layer("exemplars").weights if w.name == "stored")
    assert array(stored).any(0).sum() == len(x)


@pytest.mark.eager
def test_an_invariant_projection_spares_a_handful_of_images():
    x = data.sample_textures(12, per_class=4)[0]
    below = keras.Sequential([layers.LinearEncoder(8, 3), keras.layers.Flatten()])
    model = keras.Sequential([below, layers.InvariantProjection()])
    pretrain(model, x, method="kmeans", patches=500, verbose=0)
    assert 0.5 < array(model(x)).var(0).sum() / array(below(x)).var(0).sum() < 0.99


@pytest.mark.parametrize("method", ["psd", "kmeans", "contrastive", "random"])
@pytest.mark.parametrize(("side", "fan_in"), [(3, 1), (3, 2), (1, 2)])
def test_filters_under_a_connection_table_ignore_brightness(side, fan_in, method):
    x = np.concatenate([X, X[::-1], X + X[:, ::-1]], 3)
    encoder = layers.LinearEncoder(6, side, connections=fan_in)
    pretrain(keras.Sequential([encoder]), x, method=method, patches=500, epochs=1, verbose=0)
    assert_allclose(array(encoder(x + 5)), array(encoder(x)), atol=1e-3)
    assert np.square(array(encoder(x))).mean() == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize("options", [{"sparsity": 0.9}, {"method": "kmeans"}])
def test_each_unit_finds_an_atom_in_the_channel_that_it_is_connected_to(options):
    random = np.random.default_rng(0)
    noise = random.normal(size=(2, 9, 8))
    atoms = np.linalg.qr(noise - noise.mean(1, keepdims=True))[0]
    codes = random.laplace(size=(4000, 2, 8)) * (random.random((4000, 2, 8)) < 0.1)
    x = np.einsum("nck,cpk->npc", codes, atoms) + 0.02 * random.normal(size=(4000, 9, 2))
    encoder = layers.LinearEncoder(16, 3, connections=1)
    pretrain(keras.Sequential([encoder]), x.reshape(-1, 3, 3, 2), epochs=6, verbose=0, **options)
    kernel = array(encoder.kernel).reshape(9, 2, 16)
    cosines = np.einsum("pcu,cpk->uck", kernel / np.linalg.norm(kernel, axis=(0, 1)), atoms)
    assert np.median(np.abs(cosines).max((1, 2))) > 0.95


def test_an_encoder_whitens_its_patches_unless_they_come_white():
    def respond(build):
        images = keras.Input((None, None, 1))
        encoder = layers.LinearEncoder(4, 3)
        pretrain(keras.Model(images, build(images, encoder)), X, **QUICK)
        kernel = array(encoder.kernel).reshape(9, 4)
        return kernel / np.linalg.norm(kernel)

    def beside(images, encoder):
        return keras.ops.concatenate([layers.PatchWhitening(3)(images), encoder(images)], 3)

    def above(images, encoder):
        # This scales the one channel, and leaves neighbouring pixels as alike as they were.
        return encoder(layers.PatchWhitening(1, normalize=False)(images))

    expected = respond(lambda images, encoder: encoder(images))
    for build in (beside, above):
        assert_allclose(respond(build), expected, atol=1e-3)


class Shuffled:
    """Batches in a new order each time, in one buffer, with targets that are not classes."""

    def __init__(self, x):
        self.x = x

    def __iter__(self):
        buffer = np.empty_like(self.x[:8])
        for batch in np.split(np.random.default_rng().permutation(self.x), 3):
            buffer[:] = batch
            yield buffer, buffer


def test_a_stream_gives_all_its_images_and_resumes_in_any_order(tmp_path):
    model = keras.Sequential([keras.layers.Normalization(), layers.LinearEncoder(2, 3)])
    for _ in range(2):
        pretrain(model, Shuffled(X), checkpoint_dir=tmp_path, **QUICK)
    assert array(model.layers[0].mean).item() == pytest.approx(X.mean(), 1e-5)
    with pytest.raises(ValueError, match="differs in x"):
        pretrain(model, Shuffled(X / 2), checkpoint_dir=tmp_path, **QUICK)


def test_an_unbuilt_model_suits_the_odd_image_out(tmp_path):
    for index, image in enumerate(np.uint8(255 * X)):
        colour = np.dstack([image, image[::-1], image])
        Image.fromarray(colour if index % 5 else image[..., 0]).save(tmp_path / f"{index:02}.png")
    pretrain(model := keras.Sequential(steps()), tmp_path, **QUICK)
    assert model.input_shape[3] == 3
    pretrain(model := keras.Sequential(steps()), [*X, *X, *X, X[0, :9]], **QUICK)
    assert model.input_shape == (None, None, 12, 1)


def test_a_folder_may_hide_one_image_of_another_size(tmp_path):
    for index, image in enumerate([*X, *X, *X, X[0, :9]]):
        Image.fromarray(np.uint8(255 * image[..., 0])).save(tmp_path / f"{index:02}.png")
    assert pools.ImagePool.of(tmp_path, None, 0).shape == X.shape[1:]
    assert_allclose(trained(tmp_path), trained(data.load_images(tmp_path)), atol=1e-4)


def test_files_are_not_rescaled_twice(tmp_path):
    Image.fromarray(np.uint8(255 * X[0, ..., 0])).save(tmp_path / "image.png")
    model = keras.Sequential([keras.layers.Rescaling(1 / 255), layers.LinearEncoder(2, 3)])
    with pytest.raises(ValueError, match=r"Files load as floats in \[0, 1\]"):
        pretrain(model, tmp_path, **QUICK)


@pytest.mark.parametrize("method", ["psd", "kmeans", "contrastive", "random"])
@pytest.mark.parametrize(
    ("x", "side"),
    [(np.full((8, 9, 9, 1), 0.3), 3), (X.repeat(3, 3), 1), (X[:1, :3, :3], 3)],
    ids=["flat", "grey as colour", "one patch"],
)
def test_rounding_errors_do_not_become_filters(x, side, method):
    model = keras.Sequential([layers.LinearEncoder(4, side, name="low")])
    with pytest.raises(ValueError, match="input of low must vary"):
        pretrain(model, x, **QUICK | {"method": method})
