import itertools

import keras
import numpy as np
import pytest
from keras import ops
from numpy.testing import assert_allclose
from support import array, assert_matches, call, normal, perturb

from keras_contrast.layers import UnrolledLISTA


def stamps(atoms, size, stride=1, padding="valid"):
    """The synthesis matrix, with a row for each position and atom, and the codes' shape."""
    window = atoms.shape[1:-1]
    starts = [
        range(stride - taps, side, stride)
        if padding == "full"
        else range(0, side - taps + 1, stride)
        for taps, side in zip(window, size, strict=True)
    ]
    rows = []
    for corner in itertools.product(*starts):
        canvas = np.zeros((len(atoms), *(side + 20 for side in size), atoms.shape[-1]))
        place = [slice(10 + at, 10 + at + taps) for at, taps in zip(corner, window, strict=True)]
        canvas[:, *place] = atoms
        rows.append(canvas[:, *[slice(10, -10)] * len(size)].reshape(len(atoms), -1))
    return np.concatenate(rows), (*map(len, starts), len(atoms))


def soft(u, threshold):
    return np.sign(u) * np.maximum(np.abs(u) - threshold, 0)


@pytest.mark.parametrize(
    ("atoms", "size", "options"),
    [
        ((7, 5), (), {}),
        ((3, 4, 2), (11,), {"tied": True}),
        ((3, 3, 2, 2), (7, 6), {}),
        ((5, 4, 3, 1), (7, 8), {"strides": 2, "padding": "full"}),
        ((2, 3, 3, 1), (8, 7), {"strides": 2}),
    ],
    ids=str,
)
def test_from_a_dictionary_it_is_ista(atoms, size, options):
    dictionary, x = 3 * normal(*atoms), normal(2, *size, atoms[-1], seed=1)
    l1 = np.linspace(2, 6, atoms[0])
    layer = UnrolledLISTA.from_dictionary(dictionary, l1, 4, **options)
    matrix, shape = stamps(dictionary, size, layer.strides, layer.padding)
    step = array(layer.step_sizes)[0]
    assert 0.5 < step * np.linalg.norm(matrix, 2) ** 2 <= 1
    z = np.zeros((2, len(matrix)))
    for _ in range(4):
        u = z + step * (x.reshape(2, -1) - z @ matrix) @ matrix.T
        z = soft(u, step * np.resize(l1, len(matrix)) / 2)
    codes = array(call(layer, x))
    assert_allclose(codes, z.reshape(2, *shape), atol=1e-5)
    assert 0 < np.sum(codes == 0) == np.sum(z == 0) < z.size
    assert_allclose(array(layer.decode(codes, size)), (z @ matrix).reshape(x.shape), atol=1e-4)
    assert_allclose(array(layer.dictionary), dictionary)
    assert layer.decode(layer(keras.Input(x.shape[1:])), size).shape[1:] == x.shape[1:]


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.on("tensorflow", "jax", "torch")
def test_a_functional_autoencoder_has_the_right_gradients(tied):
    layer = perturb(UnrolledLISTA(6, steps=3, tied=tied, seed=0), (1, 4), 0.03)
    inputs = keras.Input((4,))

    def formula(x, kernels, log_steps, thresholds):
        z = np.zeros((len(x), 6))
        for k, step in enumerate(np.exp(8 * log_steps)):
            synthesis, analysis = kernels if tied else kernels[2 * k : 2 * k + 2]
            z = soft(z + step * (x - z @ synthesis.T) @ analysis, step * abs(thresholds[k]))
        return z @ kernels[0].T

    assert_matches(keras.Model(inputs, layer.decode(layer(inputs))), normal(5, 4), formula)


def test_an_autoencoder_saves_and_loads(tmp_path):
    layer = UnrolledLISTA(3, 4, steps=2, strides=2, padding="full", data_format="channels_first")
    inputs, x = keras.Input((1, 6, 8)), normal(2, 1, 6, 8)
    model = keras.Model(inputs, layer.decode(layer(inputs)))
    assert model.output_shape == inputs.shape
    model.save(tmp_path / "model.keras")
    assert_allclose(array(keras.saving.load_model(tmp_path / "model.keras")(x)), array(model(x)))


def test_kernel_options_see_one_bank_at_a_time():
    layer = UnrolledLISTA(
        3,
        steps=2,
        kernel_initializer=keras.initializers.Constant(2.0),
        kernel_regularizer=keras.regularizers.L2(0.5),
        kernel_constraint="unit_norm",
    )
    layer(normal(1, 4))
    assert_allclose(array(sum(layer.losses)), 0.5 * 4 * 12 * 2**2)
    kernels = layer.weights[0]
    assert_allclose(array(kernels.constraint(kernels)), 0.5, 1e-5)


def test_a_threshold_pushed_below_zero_keeps_zero_at_zero():
    layer = UnrolledLISTA.from_dictionary(np.eye(2), 1.0, 2)
    layer.weights[2].assign(-ops.ones((2, 2)))
    assert not array(layer(np.full((1, 2), 0.5))).any()


@pytest.mark.parametrize(
    ("culprit", "attempt"),
    [
        ("steps", lambda: UnrolledLISTA(2, steps=0)),
        ("padding", lambda: UnrolledLISTA(2, 3, padding="same")),
        ("kernel_size", lambda: UnrolledLISTA(2, 5)(normal(1, 4, 9, 1))),
        ("kernel_size", lambda: UnrolledLISTA(2, (3, 3))(normal(1, 9, 1))),
        ("l1", lambda: UnrolledLISTA.from_dictionary(np.eye(2), [1, 2, 3])),
        ("dictionary", lambda: UnrolledLISTA.from_dictionary(np.full((2, 2), np.nan), 1)),
        ("codes.shape", lambda: UnrolledLISTA.from_dictionary(np.eye(2), 1).decode(normal(1, 3))),
    ],
)
def test_errors_name_the_argument(culprit, attempt):
    with pytest.raises(ValueError, match=f"`{culprit}` must"):
        attempt()
