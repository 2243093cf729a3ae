"""Telling whether a user's classifier outputs probabilities or logits."""

import itertools
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from keras_contrast import _batches
from keras_contrast._types import Array


def ends_in_softmax(layer: keras.layers.Layer) -> bool:
    if isinstance(layer, keras.Model):
        return bool(layer.layers) and ends_in_softmax(layer.layers[-1])
    activation = getattr(layer, "activation", None)
    return isinstance(layer, keras.layers.Softmax) or activation is keras.activations.softmax


def are_probabilities(outputs: Array) -> bool:
    return bool((outputs >= 0).all()) and np.allclose(outputs.sum(-1), 1, atol=0.01)


def first_inputs(x: Any) -> tuple[Any, Any]:
    """`x` to go on with, and a batch of the model's inputs."""
    if all(map(_batches.is_array, keras.tree.flatten(x))):
        return x, keras.tree.map_structure(lambda part: _batches.to_numpy(part[:8]), x)
    first = next(iter(_batches.iterable(x)))
    if isinstance(x, Iterator):
        x = (batch for batch in itertools.chain([first], x))
    inputs = keras.utils.unpack_x_y_sample_weight(first)[0]
    return x, keras.tree.map_structure(_batches.to_numpy, inputs)
