"""Decides when a layer compiles itself and runs in pieces, in a TensorFlow step on a CPU."""

import math
from collections.abc import Callable

import keras
from keras import ops

from keras_contrast import _backend, _internals
from keras_contrast._fusion.pieces import Piecewise
from keras_contrast._types import Shape, Tensor

_PIECE_VALUES = 2**19
# Each piece pays anew for the weights and their gradients.
_VALUES_PER_WEIGHT = 16
# In one image's maps. Smaller ones gain too little to pay for seconds of compiling.
_FEWEST_VALUES, _FEWEST_STAGE_VALUES = 2**19, 2**13
_INNER_RATIO, _MOST_IMAGES = 4, 32
# In the maps of a batch. Past this, pieces save more memory than they cost time.
_MOST_KEPT_VALUES = 2**26


def _is_as_shipped(layer: keras.layers.Layer) -> bool:
    """A subclass may keep state or draw random numbers, and a forced path means hands off."""
    return (
        type(layer).__module__.startswith("keras_contrast.")
        and layer.dtype_policy.name == "float32"
        and getattr(layer, "implementation", "auto") == "auto"
    )


def _may_compile(layer: keras.layers.Layer, maps: Shape) -> bool:
    return (
        _backend.may_add_xla()
        and None not in maps[1:]
        and all(map(_is_as_shipped, _internals.parts(layer)))
        # Exporters trace other functions, and must not meet a compiled one.
        and _internals.tf_traces_step()
    )


def _images_per_piece(layer: keras.layers.Layer, maps: Shape) -> int:
    """A power of two, which divides the usual batch sizes."""
    values = max(_PIECE_VALUES, _VALUES_PER_WEIGHT * layer.count_params())
    return 1 << max(0, math.ceil(math.log2(values / math.prod(maps[1:]))))


def _keeps_maps(maps: Shape) -> bool:
    """Whether a gradient should keep the maps of the whole batch, and not compute them again."""
    fits = maps[0] is not None and math.prod(maps) <= _MOST_KEPT_VALUES
    return fits and _internals.tf_keeps_freed_memory()


def _has_strided_filters(layer: keras.layers.Layer) -> bool:
    """XLA's gradient of such a convolution is slower than TensorFlow's own."""
    parts = _internals.parts(layer)
    return any(hasattr(part, "kernel") and max(part.strides) > 1 for part in parts)


def _pays(layer: keras.layers.Layer, shape: Shape, maps: Shape, many_passes: bool) -> bool:
    values = math.prod(maps[1:])
    if not _backend.under_xla():
        fewest = _FEWEST_STAGE_VALUES if many_passes else _FEWEST_VALUES
        return values >= fewest and not _has_strided_filters(layer)
    # The step is compiled anyway, so the only gain is in large maps that never leave the layer.
    outer = max(math.prod(each[1:]) for each in (shape, layer.compute_output_shape(shape)))
    return values >= _INNER_RATIO * outer and _images_per_piece(layer, maps) <= _MOST_IMAGES


def fused(
    layer: keras.layers.Layer,
    call: Callable[[Tensor], Tensor],
    x: Tensor,
    maps: Shape | None = None,
    *,
    many_passes: bool = False,
) -> Tensor:
    """`call(x)`, which must depend on nothing but each image of `x` and the weights of `layer`.

    `maps` is the shape of the largest maps that it works on, if those are not `x`. With
    `many_passes` over them for the compiler to merge, smaller maps are worth compiling.
    """
    shape = tuple(x.shape)
    maps = maps or shape
    if not (_may_compile(layer, maps) and _pays(layer, shape, maps, many_passes)):
        return call(x)

    def pure(x: Tensor, *values: Tensor) -> list[Tensor]:
        with keras.StatelessScope(list(zip(layer.weights, values, strict=True))):
            return [call(x)]

    arguments = [ops.cast(tensor, "float32") for tensor in (x, *layer.weights)]
    batched = [True] + [False] * len(layer.weights)
    whole = _keeps_maps(maps) and any(map(_backend.carries_gradient, arguments))
    if whole and _backend.under_xla():
        return call(x)
    piecewise = Piecewise(pure, batched, [True], None if whole else _images_per_piece(layer, maps))
    return piecewise.differentiable(arguments, orders=1)[0]
