import keras
import numpy as np
import pytest
from lasso import as_matrix
from numpy.testing import assert_allclose
from support import array, gradients, normal

from keras_contrast.solvers import decode


class Decoder(keras.layers.Layer):
    def __init__(self, atoms, padding):
        super().__init__()
        self.atoms, self.padding = keras.Variable(atoms), padding

    def call(self, codes):
        return decode(codes, self.atoms, padding=self.padding)


@pytest.mark.parametrize(
    ("size", "taps", "padding"),
    [((), (), "valid"), ((7,), (3,), "full"), ((5, 4), (2, 3), "valid")],
)
@pytest.mark.on("tensorflow", "jax", "torch")
def test_values_and_gradients(size, taps, padding):
    atoms, upstream = normal(3, *taps, 2), normal(2, *size, 2, seed=1)
    matrix, places = as_matrix(atoms, size, padding)
    codes = normal(2, *places, 3, seed=2)
    signals = decode(codes.astype("float64"), atoms, padding=padding)
    assert (type(signals), signals.dtype) == (np.ndarray, "float64")
    assert_allclose(signals, (codes.reshape(2, -1) @ matrix).reshape(upstream.shape), atol=1e-5)

    y, (by_codes, by_atoms) = gradients(Decoder(atoms, padding), codes, upstream)
    assert_allclose(y, signals, atol=1e-5)
    assert_allclose(by_codes.reshape(2, -1), upstream.reshape(2, -1) @ matrix.T, atol=1e-5)
    nudge = normal(*atoms.shape, seed=3)
    change = codes.reshape(2, -1) @ as_matrix(nudge, size, padding)[0]
    assert_allclose((by_atoms * nudge).sum(), change.ravel() @ upstream.ravel(), 1e-4)


def test_symbolic_codes_make_a_model_that_saves(tmp_path):
    atoms, codes, inputs = normal(3, 2, 3, 1), normal(2, 5, 6, 3), keras.Input((None, 6, 3))
    model = keras.Model(inputs, decode(inputs, atoms, padding="full"))
    assert model.output_shape == (None, None, 4, 1)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert_allclose(array(loaded(codes)), decode(codes, atoms, padding="full"), atol=1e-5)


@pytest.mark.parametrize(
    ("codes", "message"),
    [
        (normal(1, 5, 2), "codes.shape"),
        (normal(1, 2, 3), "no smaller"),
        (1j * normal(1, 5, 3), "real"),
    ],
)
def test_bad_codes(codes, message):
    with pytest.raises(ValueError, match=message):
        decode(codes, normal(3, 4, 1), padding="full")


def test_masked_codes_are_refused():
    with pytest.raises(ValueError, match="`codes` must have no masked entries"):
        decode(np.ma.masked_less(normal(3, 4), 0), normal(4, 2))
