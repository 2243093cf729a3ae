import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg
from support import array, assert_matches, normal

from keras_contrast.layers import Whitening

PATCHES = (normal(2000, 16) @ (np.eye(16) + 0.1 * normal(16, 16, seed=1)) + 5).reshape(-1, 4, 4, 1)


def adapted(data, *args, **kwargs):
    layer = Whitening(*args, **kwargs)
    layer.adapt(data)
    return layer


def test_zca_is_the_inverse_root_of_the_covariance():
    flat = PATCHES.reshape(-1, 16).astype("float64")
    root = linalg.sqrtm(np.cov(flat.T, bias=True))
    layer = adapted(PATCHES, method="zca")
    assert_matches(
        layer, PATCHES[:9], lambda x: (x.reshape(-1, 16) - flat.mean(0)) @ linalg.inv(root)
    )
    assert_allclose(array(layer.inverse(layer(PATCHES))), PATCHES, atol=1e-4)


def test_pca_keeps_the_strongest_components():
    layer = adapted(PATCHES, 5)
    white = array(layer(PATCHES))
    assert_allclose(white.T @ white / len(white), np.eye(5), atol=1e-4)
    lost = np.square(array(layer.inverse(white)) - PATCHES).sum() / len(PATCHES)
    assert_allclose(
        lost, np.linalg.eigvalsh(np.cov(PATCHES.reshape(-1, 16).T, bias=True))[:11].sum(), 1e-3
    )


@pytest.mark.parametrize("remove_dc", [True, False])
def test_patches_without_their_means_have_rank_15(remove_dc):
    x = PATCHES if remove_dc else PATCHES - PATCHES.mean((1, 2), keepdims=True)
    assert adapted(x, remove_dc=remove_dc)(x).shape[1] == 15
    with pytest.raises(ValueError, match=r"rank, 15\. Received: components=16"):
        adapted(x, 16, remove_dc=remove_dc)


def test_a_stream_gives_the_same_as_an_array():
    stream = ((batch, None) for batch in np.array_split(np.tile(PATCHES, (2, 1, 1, 1)), 10))
    layer = Whitening(8)
    layer.adapt(stream, steps=5)
    assert_allclose(array(layer(PATCHES)), array(adapted(PATCHES, 8)(PATCHES)), atol=1e-4)


def test_adapting_inside_a_built_model():
    model = keras.Sequential([keras.Input((4, 4, 1)), layer := Whitening(remove_dc=True)])
    assert not layer.adapted
    layer.adapt(PATCHES)
    assert_allclose(model.predict(PATCHES, batch_size=2000, verbose=0).std(0), np.ones(15), 1e-3)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.zeros((1, 250, 250, 3)), "187,500.*patches"),
        (np.ones((5, 3)), "must vary"),
        (np.ones((1, 3)), "at least 2"),
        (np.full((5, 3), np.nan), "finite"),
    ],
)
def test_bad_data(data, message):
    with pytest.raises(ValueError, match=message):
        adapted(data)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_rounding_to_half_precision_adds_no_components(dtype):
    assert adapted((normal(500, 3) @ normal(3, 20, seed=1)).astype(dtype)).components == 3
    assert adapted(PATCHES.astype(dtype)).components == 16
