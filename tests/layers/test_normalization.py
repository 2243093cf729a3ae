import keras
import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from skimage import color
from support import XLA_MODES, array, assert_matches, gradients, normal

from keras_contrast import data, layers

every_path = pytest.mark.parametrize("path", ["direct", "banded"])


@every_path
@pytest.mark.parametrize(
    ("shape", "floor", "across"),
    [
        pytest.param((2, 13, 10, 3), "mean", True, marks=pytest.mark.on("tensorflow")),
        ((2, 13, 10, 3), "mean", False),
        ((2, 3, 2, 2), 0.8, True),
        ((2, 6, 5, 4), "auto", True),
        ((2, 6, 5, 9), "auto", True),
        ((2, 6, 5, 9), "auto", False),
        pytest.param((2, 37, 29, 35), "mean", True, marks=pytest.mark.on("tensorflow", "jax")),
        ((1, 530, 21, 1), 1.0, False),
    ],
)
@pytest.mark.on("torch")
def test_values_and_gradients(path, shape, floor, across):
    layer = layers.LocalContrastNorm(floor=floor, across_channels=across, implementation=path)
    x = normal(*shape) + 3
    assert_matches(
        layer, x, lambda x: reference.contrast_norm(x, 9, 1.6, floor, across), XLA_MODES[-1]
    )


@every_path
@pytest.mark.parametrize(
    "level", [0, 200, pytest.param(200.37, marks=pytest.mark.on("tensorflow", "jax"))]
)
@pytest.mark.parametrize("xla", XLA_MODES)
@pytest.mark.on("torch")
def test_a_constant_image_gives_zero(path, level, xla):
    x = np.full((2, 13, 11, 3), level, "float32")
    y, (slope,) = gradients(layers.LocalContrastNorm(implementation=path), x, normal(*x.shape), xla)
    assert np.abs(y).max() < 1e-3
    assert np.isfinite(slope).all()


@given(st.floats(0.01, 1000), st.floats(-10, 10))
def test_brightness_and_contrast_do_not_matter(gain, offset):
    x, layer = normal(1, 9, 8, 2), layers.LocalContrastNorm(5)
    assert_allclose(array(layer(gain * (x + offset))), array(layer(x)), atol=1e-4)


@pytest.mark.on("tensorflow", "jax", "torch")
def test_single_images_of_any_size_in_a_data_set():
    import tensorflow as tf

    images = [np.uint8(30 * normal(side, 12, 3) + 128) for side in (10, 14)]
    spec = tf.TensorSpec((None, None, 3), "uint8")
    dataset = tf.data.Dataset.from_generator(lambda: images, output_signature=spec)
    dataset = dataset.map(layers.LocalContrastNorm(padding="valid"))
    assert dataset.element_spec.shape[-1] == 3
    for x, y in zip(images, dataset.as_numpy_iterator(), strict=True):
        assert_allclose(y, reference.contrast_norm(x[None] / 1.0)[0, 4:-4, 4:-4], atol=1e-4)


def test_a_grey_batch_without_a_channel_axis_is_not_taken_for_one_image():
    for x in (normal(4, 28, 28), keras.Input((12, 3))):
        with pytest.raises(ValueError, match=r"ndim=4|4 axes"):
            layers.LocalContrastNorm()(x)


def test_weights_that_were_saved_with_the_mean_floor_keep_it(tmp_path):
    x = normal(1, 6, 5, 9)
    old, new = (
        keras.Sequential([keras.Input(x.shape[1:]), layers.LocalContrastNorm(**options)])
        for options in ({"floor": "mean"}, {})
    )
    new.save(tmp_path / "new.keras")
    old.save_weights(tmp_path / "old.weights.h5")
    new.load_weights(tmp_path / "old.weights.h5")
    assert_allclose(array(new(x)), reference.contrast_norm(x), atol=1e-5)
    loaded = keras.saving.load_model(tmp_path / "new.keras")
    assert_allclose(array(loaded(x)), reference.contrast_norm(x, floor="auto"), atol=1e-5)


def test_the_number_of_channels_must_be_known():
    with pytest.raises(ValueError, match="known along the channel axis"):
        layers.LocalContrastNorm()(keras.Input((7, 6, None)))


def test_valid_padding_crops():
    x = normal(1, 12, 15, 1)
    y = array(layers.LocalContrastNorm(padding="valid")(x))
    assert_allclose(y, reference.contrast_norm(x)[:, 4:-4, 4:-4], atol=1e-5)


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (255, 1.5)])
def test_cifar_preprocessing(scale, offset):
    rgb = np.random.default_rng(0).random((20, 12, 12, 3))
    layer = layers.YUVContrastNorm.from_config(
        layers.YUVContrastNorm(chroma_offset=offset).get_config()
    )
    layer.adapt(rgb * scale)
    yuv = color.rgb2yuv(rgb)
    yuv = (yuv - yuv.mean((0, 1, 2))) / yuv.std((0, 1, 2))
    yuv[..., :1] = reference.contrast_norm(yuv[..., :1], floor=1.0)
    yuv[..., 1:] += offset
    assert_allclose(array(layer(rgb * scale)), yuv, atol=1e-3)


def test_cifar_preprocessing_is_refused_until_it_is_adapted():
    layer, rgb = layers.YUVContrastNorm(), normal(2, 9, 9, 3)
    with pytest.raises(ValueError, match="never adapted"):
        layer(rgb)
    layer.adapt(rgb)
    (copy := layers.YUVContrastNorm()).set_weights(layer.get_weights())
    assert_allclose(array(copy(rgb)), array(layer(rgb)))


def test_caltech_preprocessing_pads_after_normalising():
    random = np.random.default_rng(0)
    pictures = [random.random((101, 151, 1)), 255 * random.random((151, 61, 1))]
    batched = array(layers.GrayContrastNorm()(data.letterbox(pictures)))
    for picture, y in zip(pictures, batched, strict=True):
        standard = (picture[None] - picture.mean()) / picture.std()
        inner = reference.contrast_norm(standard, floor=1.0)[0, 4:-4, 4:-4]
        expected = np.pad(inner, [*[((143 - side) // 2,) * 2 for side in inner.shape[:2]], (0, 0)])
        assert_allclose(y, expected, atol=1e-4)
        assert_allclose(array(layers.GrayContrastNorm()(picture[None]))[0], expected, atol=1e-4)
