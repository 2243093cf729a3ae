"""Copying the encoder of a `DPSD` into a layer that slides over whole images."""

import math
from typing import Any

import keras
import numpy as np

from keras_contrast import _batches, _checks
from keras_contrast._types import Config, Shape
from keras_contrast.layers._encoder import Encoder

OPTIONS = ("strides", "padding", "data_format", "name", "trainable")


def _copy(encoder: keras.layers.Layer, atom_shape: Shape, changes: Config) -> keras.layers.Layer:
    """A layer of the same kind with a name of its own, built for inputs of any extent."""
    config = {**encoder.get_config(), "name": None, **changes}
    layer = type(encoder).from_config(config)
    *window, channels = atom_shape
    sides = [None] * len(window)
    first = config.get("kernel_size") and config["data_format"] == "channels_first"
    shape = (None, channels, *sides) if first else (None, *sides, channels)
    layer(keras.KerasTensor(shape, layer.compute_dtype))
    return layer


def copy_of_convolution(
    encoder: keras.layers.Layer, atom_shape: Shape, options: Config
) -> keras.layers.Layer:
    layer = _copy(encoder, atom_shape, options)
    layer.set_weights(encoder.get_weights())
    return layer


def convolution_of_dense(
    encoder: keras.layers.Layer, sample_shape: Shape, patch_shape: Any, options: Config
) -> keras.layers.Layer:
    """The layer that applies a dense `encoder` to the flattened patch at each position."""
    shape, size = tuple(patch_shape or sample_shape), math.prod(sample_shape)
    if len(shape) not in (2, 3) or math.prod(shape) != size:
        raise _checks.invalid(
            "patch_shape",
            patch_shape,
            f"the (height, width, channels) of samples that came as {sample_shape}",
        )
    window, channels = shape[:2], size // math.prod(shape[:2])
    if not isinstance(encoder, Encoder):
        return _after_cutting_patches(encoder, window, channels, options)
    # These were written for a flat kernel, which the copy holds with its zeros in place.
    flat_only = dict.fromkeys(("connections", "kernel_initializer", "kernel_constraint"))
    changes = {**flat_only, "kernel_size": window, "strides": 1, "padding": "valid", **options}
    layer = _copy(encoder, (*window, channels), changes)
    kernel = _batches.to_numpy(encoder.kernel).reshape(*window, channels, -1)
    layer.set_weights([kernel, *encoder.get_weights()[1:]])
    layer.set_kernel(kernel)
    return layer


def _after_cutting_patches(
    encoder: keras.layers.Layer, window: Shape, channels: int, options: Config
) -> keras.Sequential:
    size = math.prod(window) * channels
    own = {key: options[key] for key in ("name", "trainable") if key in options}
    geometry = {key: value for key, value in options.items() if key not in own}
    if geometry.setdefault("data_format", "channels_last") != "channels_last":
        raise _checks.invalid("data_format", geometry["data_format"], "'channels_last' here")
    cut = keras.layers.Conv2D(size, window, use_bias=False, **geometry)
    cut.build((None, None, None, channels))
    cut.set_weights([np.eye(size).reshape(*window, channels, size)])
    copy = _copy(encoder, (*window, size), {})
    copy.set_weights(encoder.get_weights())
    layer = keras.Sequential([keras.Input((None, None, channels)), cut, copy], name=own.get("name"))
    copy.trainable, cut.trainable = own.get("trainable", encoder.trainable), False
    return layer
