import keras
import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from support import XLA_MODES, array, assert_matches, gradients, normal

from keras_contrast import layers


@pytest.mark.parametrize(("pool", "reduce"), [(layers.MaxPool, np.max), (layers.AvgPool, np.mean)])
@pytest.mark.parametrize("path", ["direct", "slices"])
@pytest.mark.parametrize(
    ("shape", "size", "strides"),
    [
        ((2, 13, 10, 3), (4, 3), (2, 1)),
        ((2, 9, 12, 2), (2, 1), (3, 4)),
        ((1, 137, 61, 1), (10, 6), (5, 4)),
    ],
)
@pytest.mark.on("tensorflow", "jax", "torch")
def test_window_pooling(pool, reduce, path, shape, size, strides):
    layer, x = pool(size, strides, implementation=path), normal(*shape)
    assert_matches(
        layer, x, lambda x: reduce(reference.windows(x, size, strides), (4, 5)), XLA_MODES[-1]
    )


@pytest.mark.on("tensorflow", "jax", "torch")
def test_ties_go_to_the_first_place_on_both_paths():
    x = np.random.default_rng(0).integers(2, size=(2, 9, 9, 2)).astype("float32")
    slopes = [
        gradients(layers.MaxPool(3, 2, implementation=path), x, normal(2, 4, 4, 2))[1][0]
        for path in ("direct", "slices")
    ]
    assert_allclose(*slopes, atol=1e-6)


@pytest.mark.parametrize("xla", XLA_MODES)
def test_the_papers_pyramid(xla):
    levels = ((6, 4), (8, 5), (10, 8), (18, 18))
    layer = layers.PyramidAvgPool(levels)
    assert layer.compute_output_shape((None, 18, 18, 256)) == (None, 7680)
    assert_matches(layer, normal(2, 18, 18, 3), lambda x: reference.pyramid(x, levels), xla)


@given(st.integers(1, 15), st.integers(1, 15))
def test_bins_on_any_size(height, width):
    x = normal(2, height, width, 2)
    assert_allclose(
        array(layers.PyramidAvgPool()(x)), reference.pyramid(x, (4, 3, 2, 1)), atol=1e-5
    )


def test_one_model_takes_every_size():
    model = keras.Sequential([keras.Input((None, None, 3)), layers.PyramidAvgPool()])
    assert model.output_shape == (None, 90)
    for size in ((5, 5), (13, 10), (7, 7), (2, 2)):
        x = normal(2, *size, 3)
        assert_allclose(model.predict(x, verbose=0), reference.pyramid(x, (4, 3, 2, 1)), atol=1e-5)
