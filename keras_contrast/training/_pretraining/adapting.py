"""Fitting the layers that only measure their input: whitening and normalisation."""

import keras
import numpy as np

from keras_contrast import layers
from keras_contrast.training._pretraining.inputs import LayerInputs

_MOST_POSITIONS = 100_000
# A direction in which only a few pairs differ is no nuisance: it describes those very images.
_PAIRS_PER_NUISANCE = 4
_STREAMING = (layers.PatchWhitening, layers.Whitening, layers.YUVContrastNorm)


def is_adaptable(layer: object) -> bool:
    if isinstance(layer, keras.layers.Normalization):
        # One that was given its mean has no weights.
        return bool(layer.weights)
    others = layers.InvariantProjection, layers.ExemplarSimilarity, keras.layers.BatchNormalization
    return isinstance(layer, (*_STREAMING, *others))


def adapt(layer: keras.layers.Layer, inputs: LayerInputs) -> None:
    if isinstance(layer, _STREAMING):
        layer.adapt(inputs.batches())
    elif isinstance(layer, layers.InvariantProjection):
        first, second = inputs.pairs()
        layer.adapt(first, second, ridge=max(layer.ridge, _PAIRS_PER_NUISANCE / len(first)))
    elif isinstance(layer, layers.ExemplarSimilarity):
        layer.adapt(inputs.positions(layer.exemplars, -1))
    elif isinstance(layer, keras.layers.BatchNormalization):
        rows = inputs.positions(_MOST_POSITIONS, layer.axis)
        layer.moving_mean.assign(rows.mean(0, dtype="float64"))
        layer.moving_variance.assign(rows.var(0, dtype="float64"))
    else:
        _adapt_normalization(layer, inputs)


def _adapt_normalization(layer: keras.layers.Normalization, inputs: LayerInputs) -> None:
    """Keras's own `adapt` takes no images of mixed sizes."""
    kept = {axis % len(inputs.shape) for axis in layer.axis}
    axes = tuple(axis for axis in range(len(inputs.shape)) if axis not in kept)
    count, total, squares = 0, 0.0, 0.0
    for x in inputs.batches():
        x = x.astype("float64")
        count += np.prod([x.shape[axis] for axis in axes])
        total, squares = total + x.sum(axes), squares + np.square(x).sum(axes)
    layer.adapt_mean.assign(total / count)
    layer.adapt_variance.assign(np.maximum(squares / count - np.square(total / count), 0))
    layer.finalize_state()
