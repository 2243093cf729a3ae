"""Each private part of Keras and TensorFlow that the package uses still does what it did."""

import platform
import re
from pathlib import Path

import keras
import numpy as np
import pytest
from support import run_python, tensorflow_only

from keras_contrast import _internals

pytestmark = pytest.mark.on("tensorflow", "jax", "torch")
PRIVATE_MODULES = r"keras\.src|keras_tuner\.src|tensorflow\.(?:python|compiler)|__internal__|jax\._"
HOMES = {"_internals.py", "tuning/_internals.py", "tuning/_tuners.py"}


def test_no_other_module_uses_a_private_part():
    dense = keras.layers.Dense(1)
    model = keras.Sequential([dense])
    model.compile("adam")
    objects = (dense, model, model.optimizer, keras.metrics.Accuracy(), keras.callbacks.Callback())
    names = {name for each in objects for name in dir(each) if re.match("_[a-z]", name)}
    # Our classes may have a private attribute of their own with such a name, but no such method.
    methods = {n for n in names for each in objects if callable(getattr(type(each), n, None))}
    pattern = re.compile(
        rf"{PRIVATE_MODULES}|(?:(?<!self)\.|attr\(\w+, \")(?:{'|'.join(names)})\b"
        rf"|(?:def |self\.)(?:{'|'.join(methods)})\("
    )
    package = Path(_internals.__file__).parent
    users = {
        path.relative_to(package).as_posix(): found
        for path in package.rglob("*.py")
        if (
            found := pattern.findall(re.sub(r"from keras_contrast\S+", "", path.read_text("utf-8")))
        )
    }
    assert "_internals.py" in users
    assert {path: found for path, found in users.items() if path not in HOMES} == {}


class Holder(keras.layers.Layer):
    def __init__(self, *inner):
        super().__init__()
        self.inner, self.symbolic_calls = list(inner), set()

    def call(self, x):
        self.symbolic_calls.add(_internals.infers_shapes())
        return x


def test_the_layers_inside_a_layer():
    first, second, third = (keras.layers.Identity() for _ in range(3))
    inner = Holder(first, second)
    outer = Holder(inner, third)
    assert _internals.children(outer) == [inner, third]
    # Stored searches and checkpoints depend on this order.
    assert _internals.parts(outer) == [outer, inner, second, first, third]


def test_shape_inference_is_told_from_a_real_call():
    layer = Holder()
    layer(keras.Input((2,)))
    assert layer.symbolic_calls == {True}
    layer(np.ones((1, 2)))
    assert layer.symbolic_calls == {True, False}


def test_the_arguments_of_compile_come_back_unserialised():
    model = keras.Sequential([keras.layers.Dense(1)])
    assert _internals.compile_arguments(model) == {}
    model.compile("adam", loss := lambda y, predicted: predicted)
    assert _internals.compile_arguments(model)["loss"] is loss


def test_validation_in_fit_is_told_from_a_call_of_evaluate():
    from_fit = []

    class Model(keras.Sequential):
        def evaluate(self, **arguments):
            from_fit.append(_internals.is_validation_in_fit(arguments))
            return super().evaluate(**arguments)

    model, x = Model([keras.layers.Dense(1)]), np.ones((2, 1))
    model.compile("sgd", "mse")
    model.fit(x, x, validation_data=(x, x), verbose=0)
    model.evaluate(x=x, y=x, verbose=0)
    assert from_fit == [True, False]


def test_an_optimizer_knows_the_place_of_a_variable():
    optimizer, variables = keras.optimizers.SGD(), [keras.Variable(1.0), keras.Variable(1.0)]
    optimizer.build(variables)
    assert [_internals.variable_index(optimizer, each) for each in variables] == [0, 1]


def test_callbacks_read_a_copied_direction():
    metric = keras.metrics.MeanMetricWrapper(lambda y, predicted: predicted, name="area")
    _internals.copy_direction(keras.metrics.AUC(), metric)
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse", metrics=[metric])
    model.compute_metrics(None, *[keras.ops.ones((1, 1))] * 2)
    stopping = keras.callbacks.EarlyStopping("area")
    stopping.set_model(model)
    stopping.on_train_begin()
    for epoch, value in enumerate([0.5, 0.9]):
        stopping.on_epoch_end(epoch, {"area": value})
    assert stopping.best == 0.9


@tensorflow_only
def test_keras_asks_the_model_what_auto_means():
    class Model(_internals.ChoosesXla):
        def _wants_xla(self):
            return True

    compiled = Model()
    compiled.compile()
    assert compiled.jit_compile is Model().jit_compile is True


@tensorflow_only
@pytest.mark.parametrize("xla", [False, True])
def test_tensorflow_says_whether_it_traces_for_xla(xla):
    import tensorflow as tf

    assert bool(tf.function(_internals.tf_traces_for_xla, jit_compile=xla)()) == xla


@tensorflow_only
def test_the_barrier_reaches_xla_and_changes_no_value():
    import tensorflow as tf

    function = tf.function(_internals.tf_optimization_barrier, jit_compile=True)
    x = tf.constant([1.0, 2.0])
    assert function(x).numpy().tolist() == [1, 2]
    assert "opt-barrier" in function.experimental_get_compiler_ir(x)("hlo")


@tensorflow_only
def test_tensorflow_says_what_a_tape_watches():
    import tensorflow as tf

    watched, other = tf.ones(1), tf.zeros(1)
    with tf.GradientTape() as tape:
        tape.watch(watched)
        assert _internals.tf_tape_watches(2 * watched)
        assert not _internals.tf_tape_watches(other)


@tensorflow_only
@pytest.mark.slow
@pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64"), reason="may lack oneDNN"
)
@pytest.mark.parametrize("onednn", [0, 1])
def test_tensorflow_says_whether_it_keeps_freed_memory(onednn, monkeypatch):
    program = """
import resource, tensorflow as tf
from keras_contrast import _internals
def faults():
    float(tf.fill([2**25], 1.0)[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt
counts = [faults() for _ in range(3)]
print(_internals.tf_keeps_freed_memory(), counts[2] - counts[1] < 32)
"""
    for name in ("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"):
        monkeypatch.delenv(name, raising=False)
    printed = run_python("-c", program, TF_ENABLE_ONEDNN_OPTS=str(onednn)).stdout
    assert printed.split() == [str(bool(onednn))] * 2
