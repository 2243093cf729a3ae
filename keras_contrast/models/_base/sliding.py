"""Sliding copies of a model's layers over whole images, for `as_layer`."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_contrast import _checks
from keras_contrast._saving import serializable
from keras_contrast._types import Array, Shape
from keras_contrast.layers.pixels import PixelReader
from keras_contrast.models._base.saving import SavesWhole


@serializable
class Sequential(SavesWhole, PixelReader, keras.Sequential):
    """Stored weights lie under the name of the class, so it must be Keras's own."""


def built(layer: keras.layers.Layer, shape: Shape, weights: Sequence[Array]) -> Any:
    """`layer`, built for samples of `shape` and holding `weights`."""
    layer(keras.KerasTensor((None, *shape), layer.compute_dtype))
    layer.set_weights(weights)
    return layer


def copied(
    layer: keras.layers.Layer, shape: Shape, weights: Sequence[Array] = (), **changes: Any
) -> Any:
    """A layer like `layer` with a name of its own, and by default with its weights."""
    copy = type(layer).from_config({**layer.get_config(), "name": None, **changes})
    return built(copy, shape, weights or layer.get_weights())


def patch_taps(patch_shape: Shape, data_format: str | None) -> tuple[Array, str]:
    """Where each tap `(row, column, channel)` lies in a flattened patch, and the format meant."""
    data_format = keras.config.image_data_format() if data_format is None else data_format
    _checks.choice("data_format", data_format, ("channels_last", "channels_first"))
    taps = np.atleast_3d(np.arange(math.prod(patch_shape)).reshape(patch_shape))
    first = data_format == "channels_first" and len(patch_shape) == 3
    return np.moveaxis(taps, 0, 2) if first else taps, data_format


def on_patches(
    patch_shape: Shape,
    projection: Sequence[Array],
    steps: Sequence[keras.layers.Layer],
    dtype: keras.DTypePolicy,
    *,
    strides: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
    name: str | None = None,
) -> Sequential:
    """A model that gives `steps` a fixed projection of the flattened patch at each position.

    `projection` is a matrix, and perhaps an offset. Vectors have just one position.
    """
    (matrix, *offset), (taps, data_format) = projection, patch_taps(patch_shape, data_format)
    # Rounding to half precision would drown the weak components.
    exact = {"dtype": dtype.variable_dtype, "trainable": False, "use_bias": bool(offset)}
    shape: Shape
    if len(patch_shape) == 1:
        shape, project = patch_shape, keras.layers.Dense(matrix.shape[1], **exact)
    elif len(patch_shape) <= 3:
        shape, matrix = (None, None, taps.shape[2]), matrix[taps]
        project = keras.layers.Conv2D(
            matrix.shape[3], taps.shape[:2], strides, padding, "channels_last", **exact
        )
    else:
        raise _checks.invalid("x.shape[1:]", patch_shape, "that of a vector or an image patch")
    steps = [built(project, shape, [matrix, *offset]), *steps]
    if data_format == "channels_first" and len(patch_shape) > 1:
        shape = (taps.shape[2], None, None)
        to_last = keras.layers.Permute((2, 3, 1), dtype=dtype.variable_dtype)
        steps = [to_last, *steps, keras.layers.Permute((3, 1, 2), dtype=dtype)]
    return Sequential([keras.Input(shape, dtype=dtype.variable_dtype), *steps], name=name)
