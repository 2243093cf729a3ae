"""How an encoder's inputs and codes map onto the sparse-coding core, which has channels last."""

import dataclasses
import functools
import math

import keras
import numpy as np
from keras import ops

from keras_contrast import _checks, _sparse
from keras_contrast._ops.precision import constant_like
from keras_contrast._types import Array, Shape, Tensor


@dataclasses.dataclass(frozen=True)
class Layout:
    """`window` is the kernel size of a convolutional encoder, and empty for a dense one."""

    window: tuple[int, ...]
    padding: str = "valid"
    channels_first: bool = False

    @classmethod
    def of(cls, encoder: keras.layers.Layer, input_ndim: int = 4) -> "Layout":
        size = getattr(encoder, "kernel_size", None) or ()
        window = (size,) * (input_ndim - 2) if isinstance(size, int) else tuple(size)
        if not window:
            return cls(())
        if len(window) > 2:
            raise _checks.invalid("encoder.kernel_size", window, "of one or two axes")
        spacing = {*np.ravel(encoder.strides), *getattr(encoder, "dilation_rate", ())}
        if encoder.padding not in ("valid", "full") or spacing != {1}:
            raise _checks.invalid(
                "encoder's padding and strides",
                (encoder.padding, encoder.strides),
                "'valid' or 'full', and 1, without dilation",
            )
        return cls(window, encoder.padding, encoder.data_format == "channels_first")

    @property
    def channel_axis(self) -> int:
        return 1 if self.channels_first else -1

    def to_core(self, x: Tensor) -> Tensor:
        """Samples, codes or atoms: flat for a dense encoder, otherwise with channels last."""
        library = np if isinstance(x, np.ndarray) else ops
        if not self.window:
            return library.reshape(x, (-1, math.prod(x.shape[1:])))
        return library.moveaxis(x, 1, -1) if self.channels_first else x

    def from_core(self, x: Tensor, dense_shape: Shape | None = None) -> Tensor:
        """The inverse of `to_core`; a dense encoder's rows stay flat without `dense_shape`."""
        library = np if isinstance(x, np.ndarray) else ops
        if not self.window:
            return x if dense_shape is None else library.reshape(x, (-1, *dense_shape))
        return library.moveaxis(x, -1, 1) if self.channels_first else x

    def operator(self, atoms: Tensor) -> _sparse.Operator:
        return _sparse.operator_for(atoms, self.padding)

    def is_one_patch(self, x: Tensor) -> bool:
        """Whether each sample has one code for each atom, so that plain matrices will do."""
        return self.padding == "valid" and tuple(x.shape)[1:-1] == self.window

    def tapered(self, x: Tensor) -> Tensor:
        """The target of training. Untapered borders would breed edge artefacts in the atoms."""
        sides = tuple(x.shape)[1:-1]
        if None in sides:
            raise _checks.invalid("x.shape", tuple(x.shape), "known, to train convolutionally")
        if not self.window or self.padding == "full":
            return x
        return x * constant_like(_coverage(sides, self.window), x)


def _coverage(sides: Shape, window: Shape) -> Array:
    """`(*sides, 1)`: how many atoms cover each pixel, relative to the best covered one."""
    counts = (
        np.convolve(np.ones(side - size + 1), np.ones(size))
        for side, size in zip(sides, window, strict=True)
    )
    return functools.reduce(np.multiply.outer, [count / count.max() for count in counts])[..., None]
