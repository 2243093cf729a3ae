"""What differs between TensorFlow, JAX and PyTorch."""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from keras_contrast import _internals
from keras_contrast._types import Tensor

NAME: str = keras.backend.backend()

if NAME == "tensorflow":
    import tensorflow as tf
elif NAME == "jax":
    import jax
else:
    import torch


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
        return not tf.executing_eagerly() and _internals.tf_traces_for_xla()
    return NAME == "jax"


def materialize(x: Tensor) -> Tensor:
    """Make XLA store `x` as it is, instead of merging its computation into each use.

    Exporters do not know it, so it belongs in hand-written gradients.
    """
    if not (under_xla() and on_cpu()):
        return x
    if NAME == "jax":
        return jax.lax.optimization_barrier(x)
    # A second derivative passes through the barriers in the first.
    barrier = tf.custom_gradient(lambda x: (_internals.tf_optimization_barrier(x), tf.identity))
    return tf.ensure_shape(barrier(x), x.shape)


def custom_gradient(function: Callable[..., Any]) -> Callable[..., Tensor]:
    """`ops.custom_gradient`, for a gradient that takes only the result's, in the result's shape."""

    @functools.wraps(function)
    def portable(*arguments: Tensor) -> tuple[Tensor, Callable[..., Any]]:
        result, gradient = function(*arguments)
        shape = result.shape

        # PyTorch passes the arguments again, and `upstream` by name.
        def backward(*given: Tensor, upstream: Tensor = None) -> Any:
            return gradient(with_shape(given[0] if upstream is None else upstream, shape))

        return result, backward

    return ops.custom_gradient(portable)


def with_shape(gradient: Tensor, shape: Any) -> Tensor:
    """On TensorFlow, the gradient that a later layer sends back may have lost its static shape."""
    return tf.ensure_shape(gradient, shape) if NAME == "tensorflow" else gradient


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a pure function of tensors, once for each set of shapes. It has no gradient."""
    if NAME == "tensorflow":
        traced = tf.function(function, jit_compile=True, autograph=False)

        def call(*arguments: Any) -> Any:
            if tf.config.functions_run_eagerly():
                return traced(*arguments)
            # Calling `traced` itself would log a warning after a few new shapes.
            return traced.get_concrete_function(*arguments)(*arguments)

        return call
    return jax.jit(function) if NAME == "jax" else torch.no_grad()(function)


def _turn_off_tf32(undo: contextlib.ExitStack) -> None:
    if NAME == "tensorflow":
        enable = tf.config.experimental.enable_tensor_float_32_execution
        undo.callback(enable, tf.config.experimental.tensor_float_32_execution_enabled())
        enable(False)
    elif torch.cuda.is_available():
        backends: Any = torch.backends
        for options in (backends.cudnn.conv, backends.cuda.matmul):
            undo.callback(setattr, options, "fp32_precision", options.fp32_precision)
            options.fp32_precision = "ieee"


class _WithoutTf32:
    """The setting belongs to the process, so only the last thread to leave restores it."""

    def __init__(self) -> None:
        self._lock, self._inside, self._undo = threading.Lock(), 0, contextlib.ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                _turn_off_tf32(self._undo)
            self._inside += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._undo.close()


_WITHOUT_TF32 = _WithoutTf32()


def full_precision() -> contextlib.AbstractContextManager[Any]:
    """Keep a GPU from rounding this thread's float32 products to TF32's three digits."""
    return jax.default_matmul_precision("highest") if NAME == "jax" else _WITHOUT_TF32


def current_device() -> Any:
    """Where this thread's tensors go, for `keras.device` in another thread."""
    device = ops.zeros((2,)).device
    return device if NAME == "jax" else str(device)


def carries_gradient(x: Tensor) -> bool:
    """Whether a gradient may be taken through `x`, which NumPy would then cut."""
    if NAME == "tensorflow":
        return _internals.tf_tape_watches(x)
    if NAME == "jax":
        return isinstance(x, jax.core.Tracer)
    return bool(x.requires_grad and torch.is_grad_enabled())


def without_gradients() -> contextlib.AbstractContextManager[Any]:
    """Keep PyTorch from storing what a gradient would need. The others do so only when asked."""
    return torch.no_grad() if NAME == "torch" else contextlib.nullcontext()


def may_add_xla() -> bool:
    """Keras leaves XLA off on TensorFlow and a CPU. Under determinism, it refuses some kernels."""
    return NAME == "tensorflow" and on_cpu() and not _internals.tf_is_deterministic()


def should_add_xla(model: keras.Model) -> bool:
    """Whether to compile a model that Keras would not."""
    if not may_add_xla() or model.distribute_strategy.num_replicas_in_sync > 1:
        return False
    return all(layer.supports_jit for layer in _internals.parts(model))


def variable_scope(model: keras.Model) -> contextlib.AbstractContextManager[Any]:
    """The scope in which a distributed model must create its variables."""
    if NAME == "tensorflow" and model.distribute_strategy is not tf.distribute.get_strategy():
        return model.distribute_strategy.scope()
    return contextlib.nullcontext()


def outside_trace() -> contextlib.AbstractContextManager[Any]:
    """Run eagerly, even while a step is being traced."""
    if NAME == "jax":
        return jax.ensure_compile_time_eval()
    return tf.init_scope() if NAME == "tensorflow" else contextlib.nullcontext()


def exports_open_sizes(format: str) -> bool:
    """Whether `Model.export` can leave the sides of an image open."""
    return NAME == "tensorflow" and format in ("tf_saved_model", "onnx")


def is_set(flag: keras.Variable) -> bool | None:
    """Whether a variable holds anything but zeros, or `None` while JAX is tracing it."""
    if NAME == "jax" and isinstance(flag.value, jax.core.Tracer):
        return None
    with outside_trace():
        return bool(flag.numpy().any())


def refused_if(wrong: Tensor, x: Tensor, message: str) -> Tensor:
    """`x`, or an error if the scalar `wrong` is true. Compiled code cannot raise, and gives NaN.

    A callback could raise on JAX, but Keras would then have lost the model's weights.
    """
    if NAME == "tensorflow":
        is_traced = not tf.executing_eagerly()
        if is_traced and not under_xla():
            tf.debugging.Assert(tf.logical_not(wrong), [message])
    elif NAME == "jax":
        is_traced = isinstance(wrong, jax.core.Tracer)
    else:
        jit: Any = torch.jit
        is_traced = torch.compiler.is_compiling() or jit.is_tracing()
    if is_traced:
        return x + ops.cast(ops.where(wrong, float("nan"), 0.0), x.dtype)
    if wrong:
        raise ValueError(message)
    return x


def is_foreign_graph_tensor(x: Any) -> bool:
    """Whether `tf.data` is tracing `x` while Keras runs on another backend."""
    tensorflow = sys.modules.get("tensorflow")
    return bool(NAME != "tensorflow" and tensorflow and tensorflow.is_symbolic_tensor(x))


def in_foreign_graph(layer: keras.layers.Layer, x: Tensor, shape: Any) -> Tensor:
    """`layer(x)`, which has `shape`, as a step of such a pipeline."""
    tensorflow = sys.modules["tensorflow"]
    y = tensorflow.numpy_function(
        lambda x: ops.convert_to_numpy(layer(x.astype("float32"))).astype("float32"), [x], "float32"
    )
    return tensorflow.ensure_shape(y, shape)


def without_autotuning(batches: keras.utils.PyDataset, size: int | None = None) -> Any:
    """`batches` for Keras, with the `size` that they all have, if any.

    At the end of a pass, TensorFlow can wait up to a minute for its autotuner to wake.
    """
    if NAME != "tensorflow":
        return batches
    signature = keras.tree.map_structure(
        lambda part: tf.TensorSpec((size, *part.shape[1:]), part.dtype), batches[0]
    )
    stream = tf.data.Dataset.from_generator(batches.__iter__, output_signature=signature)
    stream = stream.apply(tf.data.experimental.assert_cardinality(len(batches)))
    options = tf.data.Options()
    # A warm start would read ahead before a callback has shuffled the batches.
    options.autotune.enabled = options.experimental_warm_start = False
    return stream.prefetch(2).with_options(options)


class ReplicaSeedGenerator(keras.random.SeedGenerator):
    """Seeds that differ between replicas. JAX needs no help: it draws for the whole batch."""

    def next(self, ordered: bool = True) -> Tensor:
        seed = super().next(ordered)
        if NAME != "tensorflow" or not tf.distribute.has_strategy():
            return seed
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group
        return seed + tf.cast(tf.stack([0, replica * 2**24]), seed.dtype)


def standard_normal(shape: Any, dtype: str, seeds: keras.random.SeedGenerator) -> Tensor:
    if NAME != "tensorflow":
        return keras.random.normal(shape, dtype=dtype, seed=seeds)
    # Under XLA on a CPU, the generator that TensorFlow picks by itself is three times slower.
    return tf.random.stateless_normal(shape, seeds.next(), dtype=dtype, alg="philox")


def prepare_step(model: keras.Model, prepare: Callable[[Any], Any], arguments: Any) -> Any:
    """Replace the batch among the arguments of `train_step` or `test_step` by `prepare(batch)`."""
    if NAME != "jax":
        with without_gradients():
            return (prepare(*arguments),)
    (trainable, other, *rest), batch = arguments
    variables = model.trainable_variables + model.non_trainable_variables
    with keras.StatelessScope(list(zip(variables, [*trainable, *other], strict=True))) as scope:
        batch = prepare(batch)
    other = [scope.get_current_value(variable) for variable in model.non_trainable_variables]
    return (trainable, other, *rest), batch
