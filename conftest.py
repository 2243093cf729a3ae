"""Shared by the tests and by the examples in docstrings.

Most tests take a few steps on tiny arrays, so their time goes into tracing and compiling.
"""

import gc
import os

import hypothesis
import keras
import numpy as np
import pytest

import keras_contrast
from keras_contrast import _backend, _internals

# XLA reads this when it first compiles. The last flag halves JAX's cost for a single operation.
_QUICK_XLA = "--xla_backend_optimization_level=0 --xla_cpu_opt_preset=FAST_COMPILE"
_QUICK_XLA += " --xla_cpu_use_fusion_emitters=false" * (_backend.NAME == "jax")
os.environ.setdefault("XLA_FLAGS", _QUICK_XLA)
gc.set_threshold(20_000)
# JAX compiles again for each example's shapes.
_EXAMPLES = 3 if _backend.NAME == "jax" else 12
hypothesis.settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=_EXAMPLES
)
hypothesis.settings.load_profile("quick")

# Devices must be set up before the first tensor exists. Only distributed models use the second.
if _backend.NAME == "tensorflow":
    import tensorflow as tf

    halves = [tf.config.LogicalDeviceConfiguration()] * 2
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], halves)

    class _Untuned(tf.data.Options):
        """At the end of an epoch, Keras waits for tf.data's autotuner to wake up and stop."""

        def __init__(self):
            super().__init__()
            self.autotune.enabled = False

elif _backend.NAME == "jax":
    import jax

    jax.config.update("jax_num_cpu_devices", 2)


def pytest_configure(config):
    if _backend.NAME == "jax":
        # Many tests compile the same program. JAX's writes are not atomic, so workers don't share.
        worker = os.environ.get("PYTEST_XDIST_WORKER", "main")
        cache = config.rootpath / ".jax_cache" / worker
        jax.config.update("jax_compilation_cache_dir", str(cache))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def pytest_addoption(parser):
    parser.addoption("--any-backend", action="store_true", help="ignore the `on` marks")


def _backends_of(item):
    named = {name for mark in item.iter_markers("on") for name in mark.args}
    assert named <= {"tensorflow", "jax", "torch"}, item.nodeid
    if isinstance(item, pytest.DoctestItem) or item.get_closest_marker("slow"):
        return named or {"tensorflow"}
    return named or {"tensorflow", "torch"}


def pytest_collection_modifyitems(config, items):
    if not config.getoption("any_backend"):
        others = [item for item in items if _backend.NAME not in _backends_of(item)]
        config.hook.pytest_deselected(items=others)
        items[:] = [item for item in items if _backend.NAME in _backends_of(item)]


def pytest_runtest_setup():
    # Imports and traced graphs leave millions of objects for good. Each full collection would walk
    # them all, and keras-tuner asks for several in each trial.
    gc.collect()
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Sets how TensorFlow runs a test and its fixtures. The markers are in pyproject.toml."""
    with pytest.MonkeyPatch.context() as patch:
        if _backend.NAME == "tensorflow":
            patch.setattr(tf.data, "Options", _Untuned)
            compiled = item.get_closest_marker("compiled") is not None
            tf.config.run_functions_eagerly(not compiled and bool(item.get_closest_marker("eager")))
            tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": not compiled})
            if not compiled:
                patch.setattr(_backend, "should_add_xla", lambda model: False)
                patch.setattr(_internals, "tf_traces_step", lambda: False)
        return (yield)


@pytest.fixture(autouse=True)
def _seeded_with_imports(doctest_namespace):
    keras.utils.set_random_seed(0)
    doctest_namespace.update(np=np, keras=keras, ops=keras.ops, kc=keras_contrast)
