"""Compiles a layer by itself, inside a step that Keras does not compile: TensorFlow's, on a CPU."""

import math
from collections.abc import Callable, Sequence

import keras
from keras import ops

from keras_contrast import _backend, _internals
from keras_contrast._types import Shape, Tensor

Function = Callable[..., Sequence[Tensor]]
# Smaller maps gain little, and each new batch size takes seconds to compile.
_FEWEST_VALUES = 2**19


def _is_as_shipped(layer: keras.layers.Layer) -> bool:
    """A subclass may keep state or draw random numbers, and a forced path means hands off."""
    return (
        type(layer).__module__.startswith("keras_contrast.")
        and layer.dtype_policy.name == "float32"
        and getattr(layer, "implementation", "auto") == "auto"
    )


def _pays(layer: keras.layers.Layer, maps: Shape) -> bool:
    return (
        _backend.NAME == "tensorflow"
        and _backend.on_cpu()
        and None not in maps[1:]
        and math.prod(maps[1:]) >= _FEWEST_VALUES
        and all(map(_is_as_shipped, _internals.parts(layer)))
        # Exporters trace other functions, and must not meet a compiled one.
        and _internals.tf_traces_plain_step()
    )


def _pullback(function: Function, wanted: Sequence[bool]) -> Function:
    """From the arguments of `function` and its outputs' gradients, to the `wanted` gradients."""
    import tensorflow as tf

    def pullback(*tensors: Tensor) -> Sequence[Tensor]:
        arguments, upstream = tensors[: len(wanted)], tensors[len(wanted) :]
        sources = [argument for argument, wants in zip(arguments, wanted, strict=True) if wants]
        if not sources:
            return []
        with tf.GradientTape() as tape:
            tape.watch(sources)
            outputs = function(*arguments)
        return list(tape.gradient(outputs, sources, list(upstream), unconnected_gradients="zero"))

    return pullback


def _recomputed(function: Function, arguments: Sequence[Tensor], orders: int) -> Sequence[Tensor]:
    """`function(*arguments)`, compiled, as are its first `orders` derivatives.

    A derivative runs `function` again. TensorFlow's own would store every intermediate map, which
    is slower than no compiling at all.
    """
    import tensorflow as tf

    wanted = list(map(_backend.carries_gradient, arguments))
    wanted = wanted if any(wanted) else [True] * len(arguments)
    others = [not wants for wants in wanted]

    def run(*tensors: Tensor) -> tuple[Sequence[Tensor], Function]:
        def gradient(*upstream: Tensor) -> Sequence[Tensor]:
            given = [*tensors, *map(tf.convert_to_tensor, upstream)]
            back = _pullback(function, wanted)
            slopes = iter(_recomputed(back, given, orders - 1) if orders else back(*given))
            # No tape watches these, so they are pruned from the graph unless `tf.gradients` asks.
            spare = iter(_pullback(function, others)(*given))
            return [next(slopes if wants else spare) for wants in wanted]

        return tf.function(function, jit_compile=True, autograph=False)(*tensors), gradient

    return list(tf.custom_gradient(run)(*arguments))


def fused(
    layer: keras.layers.Layer,
    call: Callable[[Tensor], Tensor],
    x: Tensor,
    maps: Shape | None = None,
) -> Tensor:
    """`call(x)`, which must depend on nothing but `x` and the weights of `layer`.

    `maps` is the shape of the largest maps that it works on, if those are not `x`.
    """
    if not _pays(layer, maps or tuple(x.shape)):
        return call(x)

    def pure(x: Tensor, *values: Tensor) -> list[Tensor]:
        with keras.StatelessScope(list(zip(layer.weights, values, strict=True))):
            return [call(x)]

    return _recomputed(pure, [ops.cast(t, "float32") for t in (x, *layer.weights)], orders=1)[0]
