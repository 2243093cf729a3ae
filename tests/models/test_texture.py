"""`feature_network("texture")`, and the two layers that make it blind to orientation."""

import keras
import numpy as np
import pytest
import reference
from catalogue import texture_network
from numpy.testing import assert_allclose
from support import XLA_MODES, array, assert_matches, call, normal

from keras_contrast import data, layers, models
from keras_contrast.training import fit_ridge_classifier, pretrain

pytestmark = pytest.mark.on("torch")


def orientations(x, axes):
    return [np.rot90(view, turns, axes) for view in (x, np.flip(x, axes[0])) for turns in range(4)]


def pretrained(x, channels, **options):
    network = models.feature_network("texture", channels=channels, seed=0, **options)
    assert pretrain(network, x, patches=1000, verbose=0) == {}  # Clustering keeps no log.
    return network


@pytest.mark.on("tensorflow", "jax")
def test_the_mean_and_the_maximum_over_each_filters_orientations():
    def formula(x, kernel):
        maps = np.abs([reference.conv(x, turned) for turned in orientations(kernel, (0, 1))])
        return np.concatenate([maps.mean(0), maps.max(0)], 3)

    steps = [layers.OrientedEncoder(2, 3), layers.AbsRectifier(), layers.OrientationPool()]
    assert_matches(keras.Sequential(steps), normal(2, 7, 6, 3), formula, XLA_MODES[-1])


@pytest.mark.parametrize(
    ("create", "message"),
    [
        (lambda: layers.OrientedEncoder(2, (3, 2))(normal(1, 5, 5, 1)), "kernel_size"),
        (lambda: layers.OrientedEncoder(2)(normal(1, 5)), "kernel_size"),
        (lambda: layers.OrientationPool()(normal(1, 5, 5, 6)), "eight"),
        (lambda: models.feature_network("texture", resolution=16), "resolution"),
        (lambda: models.feature_network("texture", mirror=False), "mirror"),
    ],
)
def test_bad_input(create, message):
    with pytest.raises(ValueError, match=message):
        create()


@pytest.mark.parametrize(("channels", "resolution"), [(1, 32), (3, 35), (13, 32)])
def test_turning_or_flipping_a_picture_of_any_size_changes_nothing(channels, resolution):
    x = normal(12, 40, 40, channels).cumsum(1) * np.geomspace(1, 100, channels)
    network = pretrained(x, channels, resolution=resolution)
    first, *turned = (array(network(view.copy())) for view in orientations(x[:2, :21], (1, 2)))
    assert_allclose(turned, [first] * 7, atol=1e-4)
    assert np.linalg.norm(first[0] - first[1]) > 0.1
    assert np.isfinite(array(network(0 * x[:1]))).all()


@pytest.fixture(scope="module")
def textures():
    x, y, _ = data.sample_textures(32, per_class=20)
    return pretrained(x, 1, resolution=32), x, y


def test_two_labels_a_class_are_enough_for_turned_textures(textures):
    network, x, y = textures
    few, _ = data.split_per_class(y, 2, seed=0)
    model = keras.Sequential([network, keras.layers.Dense(3)])
    fit_ridge_classifier(model, x[few], y[few], verbose=0)
    unseen, truth, _ = data.sample_textures(32, per_class=20, split="validation")
    assert (array(model(unseen.swapaxes(1, 2).copy())).argmax(1) == truth).mean() > 0.9


def test_channels_first_and_mixed_precision_give_the_same_features(textures):
    network, x, _ = textures
    keras.config.set_image_data_format("channels_first")
    keras.config.set_dtype_policy("mixed_float16")
    try:
        twin = pretrained(np.moveaxis(x, 3, 1), 1, resolution=32)
    finally:
        keras.config.set_image_data_format("channels_last")
        keras.config.set_dtype_policy("float32")
    twin.set_weights(network.get_weights())
    assert_allclose(array(twin(np.moveaxis(x[:4], 3, 1))), array(network(x[:4])), atol=5e-3)


@pytest.mark.on("tensorflow", "jax")
def test_saves_and_predicts(tmp_path):
    network, x = texture_network(2), normal(3, 20, 36, 2)
    network.save(tmp_path / "texture.keras")
    loaded, expected = keras.saving.load_model(tmp_path / "texture.keras"), array(call(network, x))
    assert_allclose(loaded.predict(x, verbose=0), expected, atol=1e-4)
    assert_allclose(loaded.predict(x[:1], verbose=0), expected[:1], atol=1e-4)
