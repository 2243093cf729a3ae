import keras
import pytest
from numpy.testing import assert_allclose
from support import array, normal, perturb

from keras_contrast import layers, models
from keras_contrast.training import transfer_filters

PATCHES = normal(5, 3, 3, 2)


@pytest.mark.parametrize("encoder", [layers.LISTAEncoder, layers.TanhEncoder])
@pytest.mark.parametrize("window", [None, 3])
def test_an_encoder_of_the_same_class_gives_the_same_codes(encoder, window):
    source = perturb(models.DPSD(encoder(4, window)), PATCHES.shape)
    target = transfer_filters(source, encoder(4, 3))
    assert_allclose(array(target(PATCHES)).ravel(), array(source(PATCHES)).ravel(), atol=1e-5)


@pytest.mark.parametrize(
    ("target", "length"),
    [
        (lambda: keras.layers.Conv2D(4, 3), None),
        (lambda: layers.LISTAEncoder(4, 3, steps=0), None),
        (lambda: layers.LISTAEncoder(4, 3), 1.0),
    ],
)
def test_weights_that_stay_behind_are_named(target, length):
    source = perturb(models.DPSD(layers.LISTAEncoder(4)), PATCHES.shape)
    with pytest.warns(UserWarning, match="inhibition.*threshold.*as_layer"):
        transfer_filters(source, target(), length=length)


def test_contrastive_biases_stay_behind_with_a_warning():
    source = perturb(models.ContrastiveNoise(4, "tanh", use_bias=True), PATCHES.shape)
    with pytest.warns(UserWarning, match=r"\(bias\)"):
        transfer_filters(source, keras.layers.Conv2D(4, 3))
