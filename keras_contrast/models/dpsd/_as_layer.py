"""Copying the encoder of a `DPSD` into a layer that slides over whole images."""

import math
from typing import Any

import keras
import numpy as np

from keras_contrast import _batches, _checks
from keras_contrast._types import Config, Shape
from keras_contrast.layers.encoder import Encoder
from keras_contrast.models._base import sliding

OPTIONS = ("strides", "padding", "data_format", "name", "trainable")


def _any_extent(atom_shape: Shape, data_format: str) -> Shape:
    sides, channels = [None] * (len(atom_shape) - 1), atom_shape[-1]
    return (channels, *sides) if data_format == "channels_first" else (*sides, channels)


def copy_of_convolution(encoder: Any, atom_shape: Shape, options: Config) -> keras.layers.Layer:
    shape = _any_extent(atom_shape, options.get("data_format") or encoder.data_format)
    return sliding.copied(encoder, shape, **options)


def convolution_of_dense(
    encoder: keras.layers.Layer, sample_shape: Shape, patch_shape: Any, options: Config
) -> keras.layers.Layer:
    """The layer that applies a dense `encoder` to the flattened patch at each position."""
    shape, size = tuple(patch_shape or sample_shape), math.prod(sample_shape)
    if len(shape) not in (2, 3) or math.prod(shape) != size:
        expected = f"the shape as a patch of samples that came as {sample_shape}"
        raise _checks.invalid("patch_shape", patch_shape, expected)
    if not isinstance(encoder, Encoder):
        copy = sliding.copied(encoder, (None, None, size))
        copy.trainable = options.pop("trainable", encoder.trainable)
        return sliding.on_patches(shape, [np.eye(size)], [copy], encoder.dtype_policy, **options)
    taps, options["data_format"] = sliding.patch_taps(shape, options.get("data_format"))
    # These were written for a flat kernel, which the copy holds with its zeros in place.
    changes = dict.fromkeys(("connections", "kernel_initializer", "kernel_constraint"))
    changes |= {"kernel_size": taps.shape[:2], "strides": 1, "padding": "valid", **options}
    kernel = _batches.to_numpy(encoder.kernel)[taps]
    weights = [kernel, *encoder.get_weights()[1:]]
    shape = _any_extent(taps.shape, options["data_format"])
    layer = sliding.copied(encoder, shape, weights, **changes)
    layer.set_kernel(kernel)
    return layer
