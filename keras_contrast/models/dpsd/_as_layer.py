"""Copying the encoder of a `DPSD` into a layer that slides over whole images."""

import math
from typing import Any

import keras
import numpy as np

from keras_contrast import _batches, _checks
from keras_contrast._types import Array, Config, Shape
from keras_contrast.layers.encoder import Encoder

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
            f"the shape as a patch of samples that came as {sample_shape}",
        )
    data_format = options.get("data_format") or keras.config.image_data_format()
    options = {**options, "data_format": data_format}
    # Where each tap of the convolution lies in a flattened patch.
    taps = np.atleast_3d(np.arange(size).reshape(shape))
    if data_format == "channels_first" and len(shape) == 3:
        taps = np.moveaxis(taps, 0, 2)
    if not isinstance(encoder, Encoder):
        return _after_cutting_patches(encoder, taps, options)
    # These were written for a flat kernel, which the copy holds with its zeros in place.
    flat_only = dict.fromkeys(("connections", "kernel_initializer", "kernel_constraint"))
    geometry = {"kernel_size": taps.shape[:2], "strides": 1, "padding": "valid"}
    layer = _copy(encoder, taps.shape, flat_only | geometry | options)
    kernel = _batches.to_numpy(encoder.kernel)[taps]
    layer.set_weights([kernel, *encoder.get_weights()[1:]])
    layer.set_kernel(kernel)
    return layer


def _after_cutting_patches(
    encoder: keras.layers.Layer, taps: Array, options: Config
) -> keras.Sequential:
    geometry = {key: options[key] for key in ("strides", "padding") if key in options}
    cut = keras.layers.Conv2D(
        taps.size, taps.shape[:2], data_format="channels_last", use_bias=False, **geometry
    )
    shape: Shape = (None, None, taps.shape[2])
    cut.build((None, *shape))
    cut.set_weights([np.eye(taps.size)[taps]])
    copy = _copy(encoder, (None, None, taps.size), {})
    copy.set_weights(encoder.get_weights())
    cut.trainable, copy.trainable = False, options.get("trainable", encoder.trainable)
    steps = [cut, copy]
    if options["data_format"] == "channels_first":
        shape = (shape[2], None, None)
        steps = [keras.layers.Permute((2, 3, 1)), *steps, keras.layers.Permute((3, 1, 2))]
    return keras.Sequential([keras.Input(shape), *steps], name=options.get("name"))
