"""Exported models give the same outputs in their runtimes, with the fast paths forced."""

import keras
import numpy as np
import pytest
from catalogue import IMAGES, LAYERS, MODELS, PATCHES, make, side_by_side, texture_network
from support import array, tensorflow_only

from keras_contrast import layers

pytestmark = [tensorflow_only, pytest.mark.slow, pytest.mark.compiled]


def in_saved_model(path, x):
    import tensorflow as tf

    loaded = tf.saved_model.load(str(path))
    return loaded.serve(x)


def in_litert(path, x):
    from ai_edge_litert.interpreter import Interpreter

    assert b"Flex" not in path.read_bytes()
    runner = Interpreter(str(path)).get_signature_runner()
    return runner(**dict.fromkeys(runner.get_input_details(), x))


def in_onnxruntime(path, x):
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    outputs = session.run(None, {session.get_inputs()[0].name: x})
    return {output.name: y for output, y in zip(session.get_outputs(), outputs, strict=True)}


RUNTIMES = {
    "tf_saved_model": ("model", in_saved_model),
    "litert": ("model.tflite", in_litert),
    "onnx": ("model.onnx", in_onnxruntime),
}
every_format = pytest.mark.parametrize("format", RUNTIMES)


def assert_exports(model, format, folder, x):
    name, run = RUNTIMES[format]
    expected = model(x)
    model.export(str(folder / name), format=format, verbose=False)
    for count in (len(x), 1):
        outputs = run(folder / name, x[:count])
        pairs = zip(
            keras.tree.flatten_with_path(expected), keras.tree.flatten(outputs), strict=True
        )
        for (path, ours), theirs in pairs:
            np.testing.assert_allclose(theirs, array(ours)[:count], atol=2e-4, err_msg=str(path))


def forced(*paths):
    conv, blur, pool = ({"implementation": path} for path in paths)
    return keras.Sequential(
        [
            layers.LISTAEncoder(4, 3, padding="same", **conv),
            layers.LocalContrastNorm(**blur),
            layers.MaxPool(3, 1, **pool),
            layers.AvgPool(4, 2, **pool),
        ]
    )


@every_format
def test_every_layer_and_path(format, tmp_path):
    branches = {name: make(name) for name in LAYERS}
    branches["fourier"] = forced("fourier", "banded", "slices")
    branches["patches"] = forced("patches", "direct", "direct")
    assert_exports(side_by_side(branches), format, tmp_path, IMAGES)


@every_format
def test_the_texture_network(format, tmp_path):
    model = keras.Sequential([keras.Input(IMAGES.shape[1:]), texture_network(3)])
    assert_exports(model, format, tmp_path, IMAGES)


@pytest.fixture(scope="module", params=MODELS)
def trained(request):
    create, y = MODELS[request.param]
    model = create()
    model.compile("adam", run_eagerly=True)
    model.fit(PATCHES, y, verbose=0)
    return model


@every_format
def test_every_trained_model(trained, format, tmp_path):
    assert_exports(trained, format, tmp_path, PATCHES)
