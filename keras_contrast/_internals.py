"""Every use of a private part of Keras or TensorFlow, for which there is no public one.

`tests/test_internals.py` fails when one of them changes, and when another module uses one.
"""

from typing import Any

import keras
from keras.layers import Layer

from keras_contrast._types import Config, Tensor


def parts(layer: Layer) -> list[Layer]:
    """`layer` and every layer inside it."""
    return list(layer._flatten_layers())


def children(layer: Layer) -> list[Layer]:
    """The layers directly inside `layer`. Only a model lists them in public."""
    return list(layer._flatten_layers(include_self=False, recursive=False))


def infers_shapes() -> bool:
    """Whether Keras is calling layers only to build them or to learn their output's shape."""
    with keras.SymbolicScope() as probe:
        return probe.original_scope is not None


def compile_arguments(model: keras.Model) -> Config:
    """Unlike `get_compile_config`, the arguments themselves show the code of a loss function."""
    return dict(model._compile_config.config) if model.compiled else {}


def is_validation_in_fit(arguments: Config) -> bool:
    """Whether these arguments of `evaluate` come from `fit`, after an epoch."""
    return bool(arguments.get("_use_cached_eval_dataset"))


def variable_index(optimizer: keras.optimizers.Optimizer, variable: Any) -> int:
    """The place of `variable`, or of a replica's copy of it, among those given to `build`."""
    return int(optimizer._get_variable_index(variable))


def copy_direction(source: keras.Metric, target: keras.Metric) -> None:
    """Tell Keras's callbacks that `target` improves the way that `source` does."""
    if hasattr(source, "_direction"):
        target._direction = source._direction


class ChoosesXla(keras.Model):
    """A model with a say in what `jit_compile="auto"` means, before `compile` and in it."""

    def _wants_xla(self) -> bool:
        raise NotImplementedError

    def _resolve_auto_jit_compile(self) -> bool:
        return self._wants_xla() or super()._resolve_auto_jit_compile()


def tf_traces_for_xla() -> bool:
    import tensorflow as tf

    return tf.__internal__.get_enclosing_xla_context() is not None


def tf_traces_step() -> bool:
    """Whether Keras is tracing a step of `fit`, `evaluate` or `predict`, without replicas."""
    import tensorflow as tf

    if tf.executing_eagerly() or tf.distribute.has_strategy():
        return False
    name = getattr(tf.compat.v1.get_default_graph(), "name", "")
    return bool(name.startswith("one_step_on_data"))


def tf_is_deterministic() -> bool:
    from tensorflow.python.framework import config

    return bool(config.is_op_determinism_enabled())


def tf_keeps_freed_memory() -> bool:
    """With oneDNN, TensorFlow has an allocator that gives nothing back to the operating system."""
    from tensorflow.python.util import _pywrap_util_port

    return bool(_pywrap_util_port.IsMklEnabled())


def tf_optimization_barrier(x: Tensor) -> Tensor:
    from tensorflow.compiler.tf2xla.python import xla

    return xla.optimization_barrier(x)[0]


def tf_tape_watches(x: Tensor) -> bool:
    from tensorflow.python.eager import record

    return bool(record.should_record_backprop([x]))
