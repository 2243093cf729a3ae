"""The units of a `ContrastiveNoise`, rebuilt from stock layers to slide over an image."""

from typing import Any

import keras
import numpy as np

from keras_contrast import _checks
from keras_contrast._types import Array, Shape


def _with_weights(layer: keras.layers.Layer, inputs: Shape, weights: list[Array]) -> Any:
    layer.build(inputs)
    layer.set_weights(weights)
    return layer


def _copied(layer: keras.layers.Layer, width: int) -> keras.layers.Layer:
    if not layer.weights:
        return layer
    copy = type(layer).from_config(layer.get_config())
    return _with_weights(copy, (None, width), layer.get_weights())


def sliding_units(
    sample_shape: Shape,
    whitening: tuple[Array, Array],
    rank: int | None,
    units: list[keras.layers.Layer],
    *,
    strides: Any,
    padding: str,
    data_format: str | None,
    dtype: keras.DTypePolicy,
    name: str | None,
) -> keras.Sequential:
    """A model that whitens the patch at each position, scales it, and applies copies of `units`.

    Args:
        sample_shape: The shape of a patch.
        whitening: The matrix and the offset of the whitening of a flat patch.
        rank: The squared length to scale to, or `None` for no scaling.
        units: A `Dense` and the layer after it.
    """
    matrix, offset = whitening
    width = matrix.shape[1]
    data_format = keras.config.image_data_format() if data_format is None else data_format
    _checks.choice("data_format", data_format, ("channels_last", "channels_first"))
    first = data_format == "channels_first" and len(sample_shape) > 1
    # Rounding to half precision would drown the weak components.
    exact = {"dtype": dtype.variable_dtype, "trainable": False}
    kernel = matrix.reshape(*sample_shape, width)
    shape: Shape
    if len(sample_shape) == 1:
        shape, whiten = (None, *sample_shape), keras.layers.Dense(width, **exact)
    elif len(sample_shape) <= 3:
        if len(sample_shape) == 2:
            kernel = kernel[:, :, None]
        elif first:
            kernel = np.moveaxis(kernel, 0, 2)
        shape = (None, None, None, kernel.shape[2])
        whiten = keras.layers.Conv2D(
            width, kernel.shape[:2], strides, padding, "channels_last", **exact
        )
    else:
        raise _checks.invalid("x.shape[1:]", sample_shape, "that of a vector or an image patch")
    steps = [_with_weights(whiten, shape, [kernel, offset])]
    if rank is not None:
        scale = keras.layers.RMSNormalization(epsilon=1e-12, **exact)
        steps.append(_with_weights(scale, (None, width), [np.full(width, (rank / width) ** 0.5)]))
    dense, after = units
    steps += [_copied(dense, width), _copied(after, dense.units)]
    if first:
        shape = (None, kernel.shape[2], None, None)
        steps = [
            keras.layers.Permute((2, 3, 1), dtype=dtype.variable_dtype),
            *steps,
            keras.layers.Permute((3, 1, 2), dtype=dtype),
        ]
    inputs = keras.Input(batch_shape=shape, dtype=dtype.variable_dtype)
    return keras.Sequential([inputs, *steps], name=name)
