"""All the code that differs between TensorFlow, JAX and PyTorch."""

import functools

import keras
from keras import ops

from keras_contrast._types import Tensor

NAME: str = keras.backend.backend()

if NAME == "tensorflow":
    import tensorflow as tf
elif NAME == "jax":
    import jax
elif NAME == "torch":
    pass


@functools.cache
def on_cpu() -> bool:
    if NAME == "tensorflow":
        return all(device.device_type == "CPU" for device in tf.config.get_visible_devices())
    if NAME == "jax":
        return bool(jax.default_backend() == "cpu")
    return bool(ops.zeros(()).device.type == "cpu")


def under_xla() -> bool:
    """Whether the operations being recorded will be compiled by XLA."""
    if NAME == "tensorflow":
        return not tf.executing_eagerly() and (
            tf.__internal__.get_enclosing_xla_context() is not None
        )
    return NAME == "jax"


def materialize(x: Tensor) -> Tensor:
    """Make XLA store `x` as it is, instead of merging its computation into each use.

    Only for hand-written gradients: it has no derivative, and exporters do not know it.
    """
    if not (under_xla() and on_cpu()):
        return x
    if NAME == "jax":
        return jax.lax.optimization_barrier(x)
    from tensorflow.compiler.tf2xla.python import xla

    return tf.ensure_shape(xla.optimization_barrier(x)[0], x.shape)
