"""A model that learned from pixels converts integers, and refuses floats on another scale."""

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import BACKEND, array, normal

from keras_contrast import layers, models
from keras_contrast.training import Pretraining, fit_protocol, fit_ridge_classifier, pretrain

BYTES = np.random.default_rng(0).integers(0, 256, (6, 10, 10, 3), "uint8")
FLOATS, WORDS, Y = BYTES / np.float32(255), BYTES * np.uint16(257), np.arange(6) % 2
SCALE = "on the scale that it learned from"
on_torch = pytest.mark.on("torch")


def pretrained(*steps, x=FLOATS):
    model = keras.Sequential([*steps, keras.layers.Flatten()])
    pretrain(model, x, method="random", patches=100, verbose=0)
    return model


def adapted(layer, x=FLOATS):
    layer.adapt(x)
    return layer


def by_protocol(x):
    model = models.Recognizer([models.Stage(layers.TanhEncoder(2, 3), layers.AvgPool(4))], 2)
    options = {"pretraining": Pretraining(patches=8, epochs=1, max_iterations=2), "verbose": 0}
    # The second run must replace the scale of the first.
    for images in (BYTES, x):
        fit_protocol(model, images, Y, "U", ridges=[1], **options)
    return model


def sliding(x):
    patches = x[:, :2, :2]
    model = models.ContrastiveNoise(2, whitening=adapted(layers.Whitening(3), patches))
    model.build(patches.shape)
    return model.as_layer()


READERS = {
    "protocol": by_protocol,
    "sliding": sliding,
    "whitening": lambda x: adapted(layers.Whitening(3), x),
    "patches": lambda x: adapted(layers.PatchWhitening(2), x),
    "yuv": lambda x: adapted(layers.YUVContrastNorm(), x),
    "resizing": lambda x: pretrained(layers.BoundedResizing(7), layers.TanhEncoder(2, 3), x=x),
    "stage": lambda x: pretrained(models.Stage(layers.TanhEncoder(2, 3), layers.MaxPool(2)), x=x),
}


@on_torch
@pytest.mark.parametrize("name", READERS)
@pytest.mark.parametrize("x", [FLOATS, BYTES, 255 * FLOATS, WORDS], ids=["1", "u8", "255", "u16"])
def test_integers_are_converted_and_other_floats_refused(name, x):
    reader = READERS[name](x)
    for model in (reader, keras.Sequential([keras.Input(x.shape[1:]), reader])):
        for same in (BYTES, WORDS, BYTES.astype("int64"), WORDS.astype("int32")):
            assert_allclose(array(model(same)), array(model(x)), atol=2e-4)
        for other in (x / np.float32(255.5), x * np.float32(255.5) + 0.25):
            with pytest.raises(ValueError, match=SCALE):
                model(other)


@on_torch
def test_dark_pictures_are_no_other_scale():
    layer = adapted(layers.YUVContrastNorm())
    (unchecked := layers.YUVContrastNorm()).set_weights(layer.get_weights())
    dim_words = BYTES.astype("uint16")
    for x, white in [
        *((x, 1) for x in (0 * FLOATS, FLOATS / 100, FLOATS[:1] / 1000, dim_words / 65535)),
        (BYTES // 200, 255),
        (dim_words, 65535),
    ]:
        assert_allclose(array(layer(x)), array(unchecked(x / white)), atol=1e-5)


@on_torch
def test_masks_and_counts_keep_their_values():
    masks, counts = FLOATS.round(), np.round(300 * FLOATS)
    layer = adapted(layers.YUVContrastNorm(), masks)
    for same in (masks.astype("uint8"), 255 * masks.astype("uint8"), masks.astype(bool)):
        assert_allclose(array(layer(same)), array(layer(masks)), atol=1e-5)
    layer = adapted(layers.Whitening(3), counts)
    brighter = np.concatenate([counts, 2 * counts])
    assert_allclose(array(layer(brighter))[:6], array(layer(counts)), atol=1e-4)


@on_torch
def test_a_lone_picture_in_floats_is_refused_by_a_model_of_bytes():
    with pytest.raises(ValueError, match=SCALE):
        adapted(layers.PatchWhitening(2), BYTES)(FLOATS[:1])


@on_torch
def test_standardised_pictures_have_no_integers_but_vectors_take_anything():
    for x in (normal(*BYTES.shape), 3 * FLOATS**8 - 0.4):
        with pytest.raises(ValueError, match=SCALE):
            adapted(layers.PatchWhitening(2), x)(BYTES)
    layer = adapted(layers.Whitening(), np.float32([[0], [1]]))
    assert abs(array(layer(np.array([[200]])))) == pytest.approx(399)


@on_torch
def test_pretraining_again_learns_the_new_scale_unless_frozen():
    model = pretrained(layers.PatchWhitening(2), layers.LinearEncoder(2, 1), x=BYTES)
    pretrain(model, FLOATS, method="random", patches=100, verbose=0)
    before = array(model(FLOATS))
    model.trainable = False
    pretrained(model, layers.LinearEncoder(2), x=BYTES)
    assert_allclose(array(model(FLOATS)), before)


@pytest.mark.on("tensorflow", "jax", "torch")
def test_a_saved_classifier_keeps_the_scale(tmp_path):
    features = keras.Sequential([keras.Input((10, 10, 3)), READERS["patches"](FLOATS)])
    model = keras.Sequential([features, keras.layers.Flatten(), keras.layers.Dense(2)])
    fit_ridge_classifier(model, BYTES, Y, verbose=0)
    model.save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    logits = model.predict(FLOATS, verbose=0)
    assert (logits.argmax(1) == Y).all()
    assert_allclose(model.predict(WORDS, verbose=0), logits, atol=1e-4)
    if BACKEND == "jax":
        assert np.isnan(model.predict(FLOATS / 255, verbose=0)).all()
    else:
        # Inside a graph, TensorFlow raises a class of its own.
        with pytest.raises(Exception, match=SCALE):
            model.predict(FLOATS / 255, verbose=0)
    with pytest.raises(Exception, match=SCALE):
        fit_ridge_classifier(model, FLOATS / 255, Y, verbose=0)


@pytest.mark.on("tensorflow", "jax", "torch")
def test_a_sliding_copy_keeps_the_scale_in_a_file(tmp_path):
    (layer := sliding(FLOATS)).save(tmp_path / "layer.keras")
    outputs = keras.saving.load_model(tmp_path / "layer.keras").predict(BYTES, verbose=0)
    assert_allclose(outputs, array(layer(FLOATS)), atol=1e-4)


@pytest.mark.compiled
@pytest.mark.on("tensorflow")
def test_a_compiled_model_refuses_too():
    model = models.Recognizer([layers.AvgPool(5)], 2, preprocessing=READERS["patches"](FLOATS))
    with pytest.raises(ValueError, match=f"gave NaN.*{SCALE}"):
        model.predict(FLOATS / 255, verbose=0)


@pytest.mark.on("tensorflow", "jax", "torch")
def test_a_layer_is_refused_until_it_is_adapted_or_given_weights(tmp_path):
    model = keras.Sequential([keras.Input((10, 10, 3)), layers.Whitening(2), keras.layers.Dense(2)])
    model.save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    with pytest.raises(ValueError, match="never adapted"):
        fit_ridge_classifier(model, FLOATS, Y)
    if BACKEND == "jax":
        with pytest.warns(UserWarning, match="never adapted"):
            assert np.isnan(model.predict(FLOATS, verbose=0)).all()
    else:
        with pytest.raises(ValueError, match="never adapted"):
            model.predict(FLOATS, verbose=0)
    model.layers[0].set_weights(adapted(layers.Whitening(2)).get_weights())
    assert np.isfinite(model.predict(FLOATS, verbose=0)).all()


@on_torch
def test_weights_from_a_file_without_notes_give_their_old_outputs():
    x = np.float32([[1, 0], [1.1, 0], [-1, 0], [-1.1, 0]])
    for source in (adapted(layers.ExemplarSimilarity(4), x), layers.ExemplarSimilarity(4)):
        (layer := layers.ExemplarSimilarity(4)).build(x.shape)
        source(keras.Input((2,)))
        layer.load_own_variables({str(i): w for i, w in enumerate(source.get_weights())})
        assert not array(layer(x)).any()
