import keras
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose
from support import array, normal, perturb

from keras_contrast.layers import LISTAEncoder, TanhEncoder
from keras_contrast.models import DPSD

# Patches of more than 128 values have their kernel stored scaled.
PATCH, IMAGES = (9, 8, 2), normal(2, 11, 11, 2)
ENCODERS = {
    "dense lista": lambda: LISTAEncoder(5, steps=2, self_inhibition=True, connections=20),
    "dense tanh": lambda: TanhEncoder(5, kernel_multiplier=0.5),
    "convolutional": lambda: LISTAEncoder(5, PATCH[:2], connections=1),
    "stock": lambda: keras.layers.Dense(5, "relu"),
}


def model_of(encoder, shape=PATCH):
    return perturb(DPSD(encoder), (1, *shape))


def codes_of_patches(model, images=IMAGES):
    patches = sliding_window_view(images, PATCH, (1, 2, 3))
    return array(model(patches.reshape(-1, *PATCH))).reshape(*patches.shape[:3], -1)


@pytest.mark.parametrize("kind", ENCODERS)
def test_the_layer_gives_the_codes_of_each_patch_and_outlives_the_model(kind, tmp_path):
    model = model_of(ENCODERS[kind]())
    expected, layer = codes_of_patches(model), model.as_layer()
    model.set_weights([0 * weight for weight in model.get_weights()])
    assert np.abs(expected).max() > 0.5
    assert len(layer.trainable_weights) == len(model.encoder.trainable_weights)
    keras.Sequential([keras.Input((None, None, 2)), layer]).save(tmp_path / "layer.keras")
    for copy in (layer, keras.saving.load_model(tmp_path / "layer.keras")):
        assert_allclose(array(copy(IMAGES)), expected, atol=2e-5)


@pytest.mark.parametrize("kind", ["dense lista", "convolutional", "stock"])
def test_options_reach_the_layer(kind):
    model = model_of(ENCODERS[kind]())
    layer = model.as_layer(strides=2, name="features", trainable=False)
    assert (layer.name, layer.trainable_weights) == ("features", [])
    assert_allclose(array(layer(IMAGES)), codes_of_patches(model)[:, ::2, ::2], atol=2e-5)


@pytest.mark.parametrize("kind", ["dense lista", "stock"])
def test_channels_first(kind):
    model, images = model_of(ENCODERS[kind](), (2, 9, 8)), np.moveaxis(IMAGES, 3, 1)
    codes = array(model.as_layer(data_format="channels_first")(images))
    assert_allclose(codes[:, :, 1, 2], array(model(images[:, :, 1:10, 2:10])), atol=2e-5)


def test_flattened_patches_need_their_shape():
    model = model_of(LISTAEncoder(5), (144,))
    assert_allclose(array(model.as_layer(PATCH)(IMAGES)), codes_of_patches(model), atol=2e-5)
    for shape in (None, (3, 3, 1)):
        with pytest.raises(ValueError, match=r"`patch_shape` must be .* came as \(144,\)"):
            model.as_layer(shape)
    with pytest.raises(ValueError, match="options='units'"):
        model.as_layer(PATCH, units=3)
    with pytest.raises(ValueError, match="call `fit` or `build`"):
        DPSD(LISTAEncoder(5)).as_layer()
