import warnings

import keras
import numpy as np

from keras_contrast import _checks
from keras_contrast.layers import LISTAEncoder
from keras_contrast.layers.encoder import Encoder
from keras_contrast.models import DPSD, ContrastiveNoise, Recognizer, Stage


def _other_weights(layer: keras.layers.Layer) -> list[keras.Variable]:
    return [weight for weight in layer.weights if weight.name != "kernel"]


def _alike(encoder: keras.layers.Layer, target: keras.layers.Layer) -> bool:
    """Whether the two give the same codes once they hold the same weights."""
    if isinstance(encoder, LISTAEncoder) and isinstance(target, LISTAEncoder):
        return (encoder.steps, encoder.self_inhibition) == (target.steps, target.self_inhibition)
    return type(encoder) is type(target)


def _transfer_the_rest(
    source: ContrastiveNoise | DPSD, target: keras.layers.Layer, rescaled: bool
) -> None:
    if isinstance(source, DPSD):
        rest = _other_weights(source.encoder)
        stock = {type(source.encoder), type(target)} <= {keras.layers.Dense, keras.layers.Conv2D}
        slots = _other_weights(target)
        if not rescaled and (stock or _alike(source.encoder, target)) and len(rest) == len(slots):
            for weight, slot in zip(rest, slots, strict=True):
                slot.assign(weight)
            return
    else:
        rest = [weight for weight in _other_weights(source.scorer) if weight.name != "offset"]
    if rest:
        names = ", ".join(sorted({weight.name for weight in rest}))
        warnings.warn(
            f"Only the filters of {source.name} were transferred; its other weights ({names}) "
            "stay behind. Its `as_layer()` keeps everything.",
            stacklevel=3,
        )


def transfer_filters(
    source: ContrastiveNoise | DPSD, target: keras.layers.Layer, *, length: float | None = None
) -> keras.layers.Layer:
    """Make the filters of a trained model the kernel of a convolution, and return `target`.

    From a `DPSD` to an encoder of the same class and steps, the thresholds, inhibition, biases and
    gains come along, unless `length` is given. Learned weights that stay behind cause a warning.

    Args:
        source: A `ContrastiveNoise` trained on `(h, w, c)` patches, which gives its `filters`,
            or a `DPSD`, which gives its encoder's kernel.
        target: A `Conv2D`, a convolutional encoder, a `Stage`, or a `Recognizer` for its first
            stage. It needs as many units as `source`, and a kernel the size of the patches.
        length: Scale each filter to this Euclidean length; by default they stay as learned.

    Examples:
        >>> source = kc.models.ContrastiveNoise(8)
        >>> source.build((None, 5, 5, 1))
        >>> tuple(transfer_filters(source, keras.layers.Conv2D(8, 5)).kernel.shape)
        (5, 5, 1, 8)
    """
    if isinstance(source, ContrastiveNoise):
        kernel = np.moveaxis(source.filters, 0, -1)
    elif isinstance(source, DPSD):
        atoms, kernel = source.dictionary, keras.ops.convert_to_numpy(source.encoder.kernel)
        kernel = kernel.reshape(*atoms.shape[1:], -1) if kernel.ndim == 2 else kernel
    else:
        raise _checks.invalid("source", source, "a ContrastiveNoise or DPSD model")
    layer = target.stages[0] if isinstance(target, Recognizer) else target
    layer = layer.encoder if isinstance(layer, Stage) else layer
    if not isinstance(layer, Encoder | keras.layers.Conv2D) or not layer.kernel_size:
        raise _checks.invalid("target", target, "a convolution, or a stage that starts with one")
    kernel = kernel[:, :, None] if kernel.ndim == 3 else kernel
    if not layer.built and kernel.ndim == 4:
        shape = (None, None, kernel.shape[2])
        layer.build((None, *(shape[::-1] if layer.data_format == "channels_first" else shape)))
    if not layer.built or tuple(layer.kernel.shape) != kernel.shape:
        raise ValueError(
            "`target` must have a kernel shaped (height, width, channels, units) like the filters "
            f"of `source`, {kernel.shape}. Received: {layer.built and tuple(layer.kernel.shape)}"
        )
    if length is not None:
        kernel = kernel * getattr(layer, "connection_table", 1)
        lengths = np.sqrt(np.square(kernel).sum((0, 1, 2)))
        kernel = kernel * (_checks.positive("length", length) / np.maximum(lengths, 1e-20))
    (layer.set_kernel if isinstance(layer, Encoder) else layer.kernel.assign)(kernel)
    _transfer_the_rest(source, layer, rescaled=length is not None)
    return target
