import keras
import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import XLA_MODES, array, assert_matches, normal, perturb

from keras_contrast import _backend, layers
from keras_contrast._ops import paths

PATHS = ["direct", "patches", "fourier"]


@pytest.mark.parametrize(
    ("steps", "self_inhibition"),
    [(0, False), (1, False), pytest.param(3, True, marks=pytest.mark.on("tensorflow", "jax"))],
)
@pytest.mark.parametrize("size", [None, 3])
@pytest.mark.parametrize("xla", XLA_MODES)
@pytest.mark.on("torch")
def test_lista(steps, self_inhibition, size, xla):
    x = normal(2, 7, 6, 3)
    layer = layers.LISTAEncoder(
        5, size, steps=steps, connections=2, self_inhibition=self_inhibition
    )
    perturb(layer, x.shape)

    def formula(x, kernel, *rest):
        inhibition = rest[0] * (1 if self_inhibition else 1 - np.eye(5)) if steps else None
        drive = reference.conv(x, kernel * layer.connection_table)
        return reference.lista(drive, inhibition, rest[-2], np.exp(rest[-1]), steps)

    assert_matches(layer, x, formula, xla)


@given(st.integers(1, 200), st.integers(0, 6), st.floats(0, 3), st.sampled_from([0.1, 1, 30]))
def test_from_dictionary_is_ista(atoms, steps, l1, length):
    x, dictionary = normal(4, 5), length * normal(atoms, 5, seed=1).astype("float64")
    step, codes = np.linalg.norm(dictionary, 2) ** -2, np.zeros((4, atoms))
    for _ in range(steps + 1):
        codes += step * (x - codes @ dictionary) @ dictionary.T
        codes -= codes.clip(-step * l1 / 2, step * l1 / 2)
    layer = layers.LISTAEncoder.from_dictionary(dictionary, l1, steps)
    assert_allclose(array(layer(x)), codes, 1e-4, 1e-5)


def test_from_dictionary_refuses_to_convolve():
    with pytest.raises(ValueError, match=r"UnrolledLISTA.*shape=\(2, 3, 3, 1\)"):
        layers.LISTAEncoder.from_dictionary(normal(2, 3, 3, 1), 1.0)


def test_kernel_multiplier_changes_only_the_stored_kernel():
    plain, slow = (layers.TanhEncoder(3, seed=0, kernel_multiplier=m) for m in (1, 0.125))
    assert_allclose(array(slow(normal(2, 4))), array(plain(normal(2, 4))))
    assert_allclose(slow.get_weights()[0], 8 * plain.get_weights()[0])


def one_lista_step(x, kernel, inhibition, threshold, log_beta):
    drive = reference.conv(x, kernel)
    return reference.lista(drive, inhibition, np.abs(threshold), np.exp(log_beta), 1)


@pytest.mark.on("tensorflow", "jax", "torch")
def test_lista_on_maps_large_enough_to_be_summed_in_slices():
    x = normal(2, 45, 41, 1)
    layer = perturb(layers.LISTAEncoder(21, 3, self_inhibition=True), x.shape)
    assert_matches(layer, x, one_lista_step, XLA_MODES[-1])


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.on("tensorflow", "jax")
def test_lista_on_maps_that_are_transposed_in_bands(batch, monkeypatch):
    monkeypatch.setattr(paths, "_BAND_VALUES", range(40, 80))
    x = normal(batch, 11, 7, 2)
    assert paths.band_height((batch, 9, 5, 4)) == 3
    layer = perturb(layers.LISTAEncoder(4, 3, self_inhibition=True), x.shape)
    assert_matches(layer, x, one_lista_step, xla=True)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    ("shape", "size", "strides", "padding"),
    [
        ((3, 13, 8, 2), (5, 4), (1, 1), "valid"),
        pytest.param(
            (2, 11, 14, 3), (4, 3), (2, 3), "same", marks=pytest.mark.on("tensorflow", "jax")
        ),
        ((2, 5, 5, 2), (5, 5), (1, 1), "valid"),
        pytest.param((2, 6, 9, 2), (5, 4), (1, 1), "valid", marks=pytest.mark.on("tensorflow")),
        pytest.param((1, 101, 67, 1), (7, 7), (1, 1), "valid", marks=pytest.mark.on("tensorflow")),
    ],
)
@pytest.mark.on("torch")
def test_tanh_on_every_path(path, shape, size, strides, padding):
    layer = layers.TanhEncoder(4, size, strides=strides, padding=padding, implementation=path)

    def formula(x, kernel, bias, gain):
        return gain * np.tanh(reference.conv(x, kernel, strides, padding) + bias)

    assert_matches(perturb(layer, shape, 0.05), normal(*shape), formula, XLA_MODES[-1])


@pytest.mark.parametrize("padding", ["valid", "same"])
@pytest.mark.on("tensorflow", "jax", "torch")
def test_filters_and_dilation_rate_are_those_of_conv2d(padding):
    layer = layers.TanhEncoder(filters=4, kernel_size=(3, 2), dilation_rate=(2, 3), padding=padding)
    layer = layers.TanhEncoder.from_config(layer.get_config())

    def formula(x, kernel, bias, gain):
        spread = np.zeros((5, 4, 2, 4))
        spread[::2, ::3] = kernel
        return gain * np.tanh(reference.conv(x, spread, padding=padding) + bias)

    x = normal(2, 9, 8, 2)
    assert layer.compute_output_shape(x.shape) == (
        2,
        *{"valid": (5, 5), "same": (9, 8)}[padding],
        4,
    )
    assert_matches(perturb(layer, x.shape, 0.05), x, formula, XLA_MODES[-1])


@given(*[st.integers(1, 9)] * 2, *[st.integers(0, 30)] * 2)
def test_fourier_tiles_join_up(height, width, down, across):
    x = normal(2, height + down, width + across, 2)
    layer = layers.TanhEncoder(3, (height, width), implementation="fourier")
    y = array(layer(x))
    assert_allclose(y, np.tanh(reference.conv(x.astype("float64"), array(layer.kernel))), atol=1e-5)


def test_the_choice_of_path(monkeypatch):
    monkeypatch.setattr(_backend, "on_cpu", lambda: True)
    monkeypatch.setattr(_backend, "under_xla", lambda: True)
    second = ((16, 26, 26, 64), (9, 9, 64, 256), (1, 1))
    assert paths.conv_path("auto", *second) == "fourier"
    assert paths.conv_path("auto", (16, 143, 143, 1), (9, 9, 1, 64), (1, 1)) == "patches"
    assert max(paths.fourier_tile((1, 4000, 3000, 64), second[1])) <= 24
    assert paths.blur_path("auto", (1, 4000, 3000, 1)) == "direct"
    assert [paths.shrink_path(dtype) for dtype in ("float32", "float64")] == ["rational", "exact"]
    assert paths.summed_slices((2, 43, 39, 21), 1) > 1
    assert paths.summed_slices((2, 37, 29, 35), 3) > 1
    monkeypatch.setattr(_backend, "on_cpu", lambda: False)
    assert paths.conv_path("auto", *second) == "direct"
    assert paths.shrink_path("float32") == "exact"


def test_paths_load_each_others_weights(tmp_path):
    x = normal(2, 9, 9, 4)
    models = [
        keras.Sequential([keras.Input(x.shape[1:]), layers.LISTAEncoder(4, 5, implementation=path)])
        for path in PATHS
    ]
    models[0].save_weights(tmp_path / "a.weights.h5")
    for model in models[1:]:
        model.load_weights(tmp_path / "a.weights.h5")
        assert_allclose(array(model(x)), array(models[0](x)), atol=1e-5)


@pytest.mark.on("tensorflow", "jax", "torch")
def test_options_act_on_the_values_in_effect():
    kernel, inhibition = normal(2000, 300), normal(300, 300, seed=1)
    layer = layers.LISTAEncoder(
        300,
        kernel_initializer=lambda shape, dtype: kernel,
        inhibition_initializer=lambda shape, dtype: inhibition,
        kernel_regularizer=keras.regularizers.L1(1.0),
        kernel_constraint=keras.constraints.UnitNorm(),
        threshold=0.7,
    )
    model = keras.Sequential([keras.Input((2000,)), layer])
    assert_array_equal(array(layer.kernel), kernel)
    assert_array_equal(array(layer.inhibition), inhibition * (1 - np.eye(300)))
    assert_allclose(array(layer.threshold), 0.7)
    assert_allclose(array(layer.losses[0]), np.abs(kernel).sum(), 1e-3)
    model.compile("adam", "mse")
    model.train_on_batch(normal(1, 2000), normal(1, 300))
    assert_allclose(np.linalg.norm(array(layer.kernel), axis=0), 1, 1e-4)


@given(st.integers(1, 12), st.integers(1, 20), st.data())
def test_a_fan_in_uses_the_inputs_equally(channels, units, data):
    fan_in = data.draw(st.integers(1, channels))
    layer = layers.TanhEncoder(units, connections=fan_in)
    layer.build((None, channels))
    assert (layer.connection_table.sum(0) == fan_in).all()
    assert np.ptp(layer.connection_table.sum(1)) <= 1


def test_absent_connections_have_no_effect_after_set_weights():
    layer = layers.LISTAEncoder(2, 3, connections=[[1, 1], [0, 0]])
    x = normal(1, 5, 5, 2)
    layer(x)
    layer.set_weights([np.ones(weight.shape) for weight in layer.weights])
    assert_array_equal(array(layer(x)), array(layer(x * [1, 100])))
    assert not array(layer.kernel)[:, :, 1].any()


def test_weights_of_another_table_are_refused(tmp_path):
    first, second = (
        keras.Sequential([keras.Input((8,)), layers.TanhEncoder(8, connections=2, seed=seed)])
        for seed in (1, 2)
    )
    first.save_weights(tmp_path / "a.weights.h5")
    with pytest.raises(ValueError, match="another connection table"):
        second.load_weights(tmp_path / "a.weights.h5")


@pytest.mark.parametrize("table", [np.ones((3, 2)), [[1, 0], [1, 0]], [[0.5, 1], [1, 1]]])
def test_bad_tables(table):
    with pytest.raises(ValueError, match="`connections` must"):
        layers.TanhEncoder(2, connections=table)(normal(1, 2))
