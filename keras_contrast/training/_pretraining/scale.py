"""Making a model remember the scale of the pixels that it was pre-trained on."""

import collections
from collections.abc import Iterator

import keras

from keras_contrast import layers
from keras_contrast._internals import parts
from keras_contrast.layers.pixels import PixelReader
from keras_contrast.models import Stage
from keras_contrast.training._feeds import in_batches
from keras_contrast.training._pretraining.pool import ImagePool
from keras_contrast.training._structure import Place, inference, places

_MEASURED_IMAGES = 256


def _first_readers(model: keras.Model) -> Iterator[Place]:
    """The package's layers that get the pixels before any other of them, and before any weight."""
    # A stage compiles its encoder, which then cannot raise.
    stages = {id(part.encoder): part for part in parts(model) if isinstance(part, Stage)}
    for layer, below in places(model):
        earlier = [part for step in below for part in parts(step)]
        is_first = not any(isinstance(p, PixelReader) or p.trainable_weights for p in earlier)
        # `GrayContrastNorm` gives the same output on any scale.
        reads = isinstance(layer, PixelReader) and not isinstance(layer, layers.GrayContrastNorm)
        # Converting would drop a mask that came from below.
        if is_first and reads and not (below and layer.supports_masking):
            yield Place(stages.get(id(layer), layer), below)


def forget_scales(model: keras.Layer) -> None:
    """A frozen layer, and a model from `as_layer`, go on converting to the scale they know."""
    for part in parts(model):
        if isinstance(part, PixelReader) and part.trainable and not isinstance(part, keras.Model):
            part.forget_scale()


def remember_scale(model: keras.Model, pool: ImagePool) -> None:
    for layer, below in _first_readers(model):
        if not layer.knows_scale:
            batches = (
                x for x, _ in in_batches(pool.sample(_MEASURED_IMAGES).pairs, pool.batch_size)
            )
            inputs = map(inference(below, pool.shape), batches) if below else batches
            collections.deque(layer.learning_scale(inputs), 0)
