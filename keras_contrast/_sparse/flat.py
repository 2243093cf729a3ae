"""A convolution with full padding, laid out for many steps on a CPU.

Each channel of a whole batch is one long row, with gaps of zeros between the lines of the images.
A shift is then a contiguous slice, and the convolution and both its gradients are plain products.
"""

import functools
from typing import Any, NamedTuple

from keras import ops

from keras_contrast._backend import custom_gradient
from keras_contrast._ops import synthesis
from keras_contrast._ops.products import batch_product, with_stored_gradient
from keras_contrast._types import Shape, Tensor


def product(matrix: Tensor, rows: Tensor) -> Tensor:
    """matrix @ rows, for rows of any length."""
    return with_stored_gradient(ops.squeeze(batch_product(matrix[None], rows[None]), 0))


class FlatGrid:
    """The layout for batches shaped like `images`, and for square atoms of a side and stride.

    A cell is a square of `stride` pixels. Signals are `(channels of a cell, lead + count)` and
    codes are `(atoms, count)`.
    """

    def __init__(self, images: Tensor, side: int, stride: int) -> None:
        batch, self._height, self._width, self._channels = ops.shape(images)
        self._stride, self._taps = stride, -(-side // stride)
        self._lines, self._line = (
            (pixels + stride - 1) // stride + self._taps - 1
            for pixels in (self._height, self._width)
        )
        self._count = batch * self._lines * self._line
        self._lead = (self._taps - 1) * (self._line + 1)
        self.inside = self.flatten(ops.ones_like(images)) > 0

    def flatten(self, images: Tensor) -> Tensor:
        below = self._lines * self._stride - self._height
        right = self._line * self._stride - self._width
        padded = ops.pad(images, [(0, 0), (0, below), (0, right), (0, 0)])
        stride, depth = self._stride, self._stride * self._channels
        cells = ops.transpose(ops.reshape(padded, (-1, stride, self._line, depth)), (1, 3, 0, 2))
        return ops.pad(ops.reshape(cells, (stride * depth, -1)), [(0, 0), (self._lead, 0)])

    def unflatten(self, signal: Tensor) -> Tensor:
        stride, depth = self._stride, self._stride * self._channels
        cells = ops.reshape(signal[:, self._lead :], (stride, depth, -1, self._line))
        shape = (-1, self._lines * stride, self._line * stride, self._channels)
        padded = ops.reshape(ops.transpose(cells, (2, 0, 3, 1)), shape)
        return padded[:, : self._height, : self._width]

    def maps(self, codes: Tensor) -> Tensor:
        """Codes as `(atoms, batch, height, width)`."""
        return ops.reshape(codes, (codes.shape[0], -1, self._lines, self._line))

    def matrices(self, atoms: Tensor) -> Tensor:
        """`(atoms, side, side, channels)` with each atom as one row, in the order of `patches`."""
        margin = (self._taps * self._stride - atoms.shape[1], 0)
        cells = synthesis.fold(
            ops.pad(atoms, [(0, 0), margin, margin, (0, 0)]), (self._stride,) * 2
        )
        return ops.reshape(cells, (atoms.shape[0], -1))

    def patches(self, signal: Tensor) -> Tensor:
        """What the atoms cover at each position, as columns."""
        return _with_adjoint(self._gather, self._scatter)(signal)

    def overlap_add(self, patches: Tensor) -> Tensor:
        """The adjoint of `patches`."""
        return _with_adjoint(self._scatter, self._gather)(patches)

    def _gather(self, signal: Tensor) -> Tensor:
        starts = [i * self._line + j for i in range(self._taps) for j in range(self._taps)]
        return ops.concatenate([signal[:, start : start + self._count] for start in starts])

    def _scatter(self, patches: Tensor) -> Tensor:
        for shift in (self._line, 1):
            parts = [
                ops.pad(part, [(0, 0), (i * shift, (self._taps - 1 - i) * shift)])
                for i, part in enumerate(ops.split(patches, self._taps))
            ]
            patches = functools.reduce(ops.add, parts)
        return patches


def _with_adjoint(linear: Any, adjoint: Any) -> Any:
    """The backends' own gradients of many slices make a full-size tensor for each."""
    return custom_gradient(lambda x: (linear(x), adjoint))


class FlatConvolution(NamedTuple):
    """`Convolution(atoms, "full", stride)` on the signals and codes of `grid`."""

    atoms: Tensor
    grid: FlatGrid

    def synthesize(self, codes: Tensor, size: Shape | None = None) -> Tensor:
        patches = product(ops.transpose(self.grid.matrices(self.atoms)), codes)
        # A product with the mask would let NaN cross from one image into the next.
        return ops.where(self.grid.inside, self.grid.overlap_add(patches), 0.0)

    def analyze(self, signal: Tensor) -> Tensor:
        return product(self.grid.matrices(self.atoms), self.grid.patches(signal))
