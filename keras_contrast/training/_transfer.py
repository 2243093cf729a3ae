import keras
import numpy as np

from keras_contrast import _checks
from keras_contrast.layers._encoder import Encoder
from keras_contrast.models import DPSD, ContrastiveNoise, Recognizer, Stage


def transfer_filters(
    source: ContrastiveNoise | DPSD, target: keras.layers.Layer, *, length: float | None = None
) -> keras.layers.Layer:
    """Make the filters of a trained model the kernel of a convolution, and return `target`.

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
    return target
