"""What every layer must do, whatever it computes."""

import keras
import numpy as np
import pytest
from catalogue import (
    FIXED_SIZE,
    IMAGE_LAYERS,
    IMAGES,
    LAYERS,
    SHAPE,
    TESTED_IN_NETWORKS,
    make,
    side_by_side,
)
from numpy.testing import assert_allclose
from support import BACKEND, XLA_MODES, array, call, gradients, normal

from keras_contrast import layers

every_layer = pytest.mark.parametrize("name", LAYERS)


def test_the_catalogue_is_complete():
    assert set(layers.__all__) <= {*LAYERS, *TESTED_IN_NETWORKS}


class Wrapper(keras.Model):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def call(self, x):
        return self.layer(x)


@every_layer
@pytest.mark.on("tensorflow", "torch")
def test_works_in_every_kind_of_model(name):
    layer, inputs = make(name), keras.Input(SHAPE)
    expected = array(layer(IMAGES))
    assert layer(inputs).shape == (None, *expected.shape[1:])
    for model in (keras.Model(inputs, layer(inputs)), keras.Sequential([layer]), Wrapper(layer)):
        assert_allclose(array(model(IMAGES)), expected, atol=1e-4)


@every_layer
@pytest.mark.on("torch")
def test_moves_as_a_pytorch_module(name):
    layer = make(name)
    expected = array(layer(IMAGES))
    assert layer.to("cpu") is layer
    assert_allclose(array(layer(IMAGES)), expected)


@pytest.mark.compiled
@pytest.mark.on("jax", "torch")
def test_predicts_in_uneven_batches():
    branches = {name: make(name) for name in LAYERS}
    outputs = side_by_side(branches).predict(IMAGES, batch_size=3, verbose=0)
    for name, layer in branches.items():
        assert_allclose(outputs[name], array(layer(IMAGES)), atol=1e-4, err_msg=name)


@pytest.mark.compiled
@pytest.mark.parametrize("xla", XLA_MODES)
@pytest.mark.on("tensorflow", "jax", "torch")
def test_trains_saves_and_loads(xla, tmp_path):
    def branch(name):
        # This kernel moves only if the layer passes a gradient down.
        before = keras.layers.Dense(3, kernel_initializer="identity", use_bias=False)
        return keras.Sequential([before, make(name), keras.layers.Flatten()], name=name)

    every = side_by_side({name: branch(name) for name in LAYERS})
    model = keras.Model(every.input, keras.layers.Concatenate()(list(every.output.values())))
    model.compile(keras.optimizers.SGD(1.0), "mse", jit_compile=xla)
    start = [array(weight).copy() for weight in model.trainable_weights]
    model.train_on_batch(IMAGES, normal(4, *model.output_shape[1:]))
    for old, new in zip(start, model.trainable_weights, strict=True):
        assert np.isfinite(array(new)).all(), new.path
        assert (old != array(new)).any(), new.path
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert_allclose(array(loaded(IMAGES)), array(model(IMAGES)), atol=1e-6)


@every_layer
@pytest.mark.on("torch")
def test_can_be_frozen(name):
    layer = make(name, trainable=False)
    layer(IMAGES)
    assert not any(weight.trainable for weight in layer.weights)


@every_layer
@pytest.mark.parametrize(
    "policy", ["mixed_float16", pytest.param("mixed_bfloat16", marks=pytest.mark.on("tensorflow"))]
)
@pytest.mark.on("torch")
def test_mixed_precision_on_a_checkerboard(name, policy):
    board = 1000.0 * (np.indices(IMAGES.shape).sum(0) % 2).astype("float32")
    expected, layer = array(call(make(name), board)), make(name, dtype=policy)
    y = call(layer, board)
    assert keras.backend.standardize_dtype(y.dtype) == layer.compute_dtype
    fits = np.abs(expected) < 6e4
    tolerance = 0.03 * np.abs(expected).max()
    assert_allclose(array(keras.ops.cast(y, "float32"))[fits], expected[fits], atol=tolerance)
    assert all(np.isfinite(slope).all() for slope in gradients(layer, IMAGES)[1])


@pytest.mark.parametrize("name", IMAGE_LAYERS)
def test_channels_first(name):
    first = np.moveaxis(IMAGES, 3, 1)
    layer = make(name, first, data_format="channels_first")
    y = array(call(layer, first))
    assert layer(keras.Input(first.shape[1:])).shape[1:] == y.shape[1:]
    assert_allclose(
        np.moveaxis(y, 1, 3) if y.ndim == 4 else y, array(call(make(name), IMAGES)), atol=1e-4
    )


@pytest.mark.parametrize("name", sorted(set(LAYERS) - FIXED_SIZE))
def test_unknown_image_size(name):
    layer = make(name)
    model = keras.Sequential([keras.Input((None, None, 3)), layer])
    if BACKEND == "tensorflow":
        import tensorflow as tf

        model = tf.function(model, input_signature=[tf.TensorSpec((None, None, None, 3))])
    for x in (IMAGES, IMAGES[:2, :9, :7]):
        assert_allclose(array(call(model, x)), array(call(layer, x)), atol=1e-4)


@every_layer
@pytest.mark.on("torch")
def test_samples_are_independent(name):
    layer, spoiled = make(name), IMAGES.copy()
    spoiled[1], spoiled[2] = np.nan, 1e6
    assert_allclose(array(layer(spoiled))[[0, 3]], array(layer(IMAGES))[[0, 3]], atol=1e-5)


@pytest.mark.parametrize(
    ("layer", "arguments", "culprit"),
    [
        (layers.SmoothShrink, {}, {"threshold": -0.1}),
        (layers.SmoothShrink, {}, {"beta": 0}),
        (layers.SmoothShrink, {}, {"data_format": "nchw"}),
        (layers.SymmetricLogistic, {}, {"u0": -1}),
        (layers.ThresholdPower, {}, {"power": 0.5}),
        (layers.LearnedNonlinearity, {}, {"eta": 1.0}),
        (layers.PyramidAvgPool, {}, {"levels": ()}),
        (layers.PyramidAvgPool, {}, {"levels": (2, 0)}),
        (layers.LocalContrastNorm, {}, {"window_size": 4}),
        (layers.LocalContrastNorm, {}, {"floor": "median"}),
        (layers.LocalContrastNorm, {}, {"floor": 0}),
        (layers.YUVContrastNorm, {}, {"chroma_offset": float("nan")}),
        (layers.LISTAEncoder, {"units": 4}, {"connections": 4}),
        (layers.LISTAEncoder, {"units": 4}, {"steps": -1}),
        (layers.LISTAEncoder, {"units": 4}, {"filters": 4}),
        (layers.LISTAEncoder, {"units": 4, "kernel_size": 3, "strides": 2}, {"dilation_rate": 2}),
        (layers.LISTAEncoder, {"units": 4}, {"implementation": "fft"}),
        (layers.TanhEncoder, {"units": 4}, {"kernel_size": (12, 3)}),
        (layers.TanhEncoder, {}, {"units": 2.5}),
        (layers.MaxPool, {}, {"pool_size": (3, 11)}),
        (layers.SparseState, {}, {"lambda_l1": float("nan")}),
        (layers.Whitening, {}, {"method": "ica"}),
    ],
)
def test_errors_name_the_argument_and_its_value(layer, arguments, culprit):
    with pytest.raises(ValueError, match="Received") as error:
        layer(**arguments, **culprit)(IMAGES)
    ((name, value),) = culprit.items()
    assert f"{name}={value!r}" in str(error.value)
