import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_extraction.image import extract_patches_2d, reconstruct_from_patches_2d

from keras_contrast.data import grid_patches, reassemble_patches


@pytest.mark.parametrize("shape", [(7, 9), (9, 6, 3)])
def test_agrees_with_scikit_learn(shape):
    rng = np.random.default_rng(0)
    image = rng.random(shape, "float32")
    expected = extract_patches_2d(image, (4, 4))
    assert_array_equal(grid_patches(image, 4).reshape(expected.shape), expected)
    changed = rng.random(expected.shape)
    assert_allclose(reassemble_patches(changed, shape), reconstruct_from_patches_2d(changed, shape))


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(5, 12), st.integers(5, 12), st.integers(1, 5), st.integers(1, 5))
def test_each_pixel_is_the_mean_of_its_copies(h, w, size, stride):
    stride = min(stride, size)
    places = grid_patches(np.arange(h * w).reshape(h, w), size, stride=stride).astype(int)
    copies = np.bincount(places.ravel(), minlength=h * w)
    assert copies.min() >= 1
    values = np.random.default_rng(0).random(places.shape)
    expected = np.bincount(places.ravel(), values.ravel()) / copies
    assert_allclose(reassemble_patches(values, (h, w), stride=stride), expected.reshape(h, w))


def test_bytes_come_back_as_fractions():
    image = np.arange(90, dtype="uint8").reshape(5, 6, 3)
    restored = reassemble_patches(grid_patches(image, 4, stride=4), (5, 6), stride=4)
    assert restored.dtype == "float32"
    assert_allclose(restored, image / 255, rtol=1e-6)


@pytest.mark.parametrize(
    ("patches", "shape", "stride", "message"),
    [
        ((4, 3, 3), (5, 5), 1, r"must be \(9, 3, 3, 1\) for shape=\(5, 5\) and stride=1"),
        ((9, 3, 3), (5, 5, 3), 1, r"must be \(9, 3, 3, 3\)"),
        ((9, 9), (5, 5), 1, r"patches.shape=\(9, 9\)"),
        ((4, 3, 3), (7, 7), 4, "no gaps. Received: stride=4"),
        ((1, 3, 3), (2, 7), 1, "at most 2"),
        ((1, 3, 3), 3, 1, "Received: shape=3"),
    ],
)
def test_mismatches_are_named(patches, shape, stride, message):
    with pytest.raises(ValueError, match=message):
        reassemble_patches(np.zeros(patches), shape, stride=stride)


def test_a_gradient_is_not_cut_silently():
    with pytest.raises(ValueError, match="convert_to_numpy"):
        reassemble_patches(keras.ops.zeros((1, 3, 3)), (3, 3))
