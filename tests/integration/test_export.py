"""Exported models give the same outputs in their runtimes, with the fast paths forced."""

import keras
import numpy as np
import pytest
from catalogue import IMAGES, LAYERS, SHAPE, make
from support import array, tensorflow_only

from keras_contrast import layers, models

pytestmark = [tensorflow_only, pytest.mark.slow]


def in_saved_model(path, x):
    import tensorflow as tf

    loaded = tf.saved_model.load(str(path))
    return loaded.serve(x).numpy()


def in_litert(path, x):
    from ai_edge_litert.interpreter import Interpreter

    assert b"Flex" not in path.read_bytes()
    runner = Interpreter(str(path)).get_signature_runner()
    (output,) = runner(**dict.fromkeys(runner.get_input_details(), x)).values()
    return output


def in_onnxruntime(path, x):
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return session.run(None, {session.get_inputs()[0].name: x})[0]


RUNTIMES = {
    "tf_saved_model": ("model", in_saved_model),
    "litert": ("model.tflite", in_litert),
    "onnx": ("model.onnx", in_onnxruntime),
}
every_format = pytest.mark.parametrize("format", RUNTIMES)


def assert_exports(model, format, folder, x=IMAGES):
    expected, (name, run) = array(model(x)), RUNTIMES[format]
    model.export(str(folder / name), format=format, verbose=False)
    np.testing.assert_allclose(run(folder / name, x), expected, atol=2e-4)
    np.testing.assert_allclose(run(folder / name, x[:1]), expected[:1], atol=2e-4)


@every_format
@pytest.mark.parametrize("name", LAYERS)
def test_each_layer(name, format, tmp_path):
    assert_exports(keras.Sequential([keras.Input(SHAPE), make(name)]), format, tmp_path)


@every_format
@pytest.mark.parametrize(
    "paths", [("fourier", "banded", "slices"), ("patches", "direct", "direct")], ids=str
)
def test_forced_paths(paths, format, tmp_path):
    conv, blur, pool = ({"implementation": path} for path in paths)
    steps = [
        layers.LISTAEncoder(4, 3, padding="same", **conv),
        layers.LocalContrastNorm(**blur),
        layers.MaxPool(3, 1, **pool),
        layers.AvgPool(4, 2, **pool),
    ]
    assert_exports(keras.Sequential([keras.Input(SHAPE), *steps]), format, tmp_path)


@every_format
def test_a_trained_recognizer_on_raw_pixels(format, tmp_path):
    x = np.random.default_rng(0).uniform(0, 255, (4, 32, 32, 3)).astype("float32")
    preprocessing = layers.YUVContrastNorm()
    preprocessing.adapt(x)
    model = models.cifar10_network(preprocessing=preprocessing)
    model.compile("adam", jit_compile=False)
    model.fit(x, np.arange(4), verbose=0)
    assert_exports(model, format, tmp_path, x)
