"""The core's operators with what ADMM needs besides: a quick (DᵀD + shift)⁻¹."""

from typing import NamedTuple

import numpy as np
from keras import ops

from keras_contrast._ops.synthesis import analyze, synthesize
from keras_contrast._types import Array, Shape, Tensor


class InvertibleMatrix(NamedTuple):
    """`basis` holds the eigenvectors of DᵀD, or is `None` if the features are those already."""

    atoms: Tensor
    basis: Tensor
    gains: Tensor

    def synthesize(self, codes: Tensor, size: Shape | None = None) -> Tensor:
        return synthesize(codes, self.atoms)

    def analyze(self, signal: Tensor) -> Tensor:
        return analyze(signal, self.atoms)

    def precondition(self, signal: Tensor) -> Tensor:
        """Apply (DᵀD + shift)⁻¹, with a shift of its own for each sample."""
        if self.basis is None:
            return signal * self.gains
        return ops.matmul(ops.matmul(signal, self.basis) * self.gains, ops.transpose(self.basis))


class CircularConvolution(NamedTuple):
    """Circular convolution: the linear one, as long as the codes that wrap around are zero."""

    atoms: Tensor
    real_gains: Tensor
    imaginary_gains: Tensor

    def synthesize(self, codes: Tensor, size: Shape | None = None) -> Tensor:
        full = synthesize(codes, self.atoms)
        height, width = codes.shape[1:3]
        for axis, side in ((1, height), (2, width)):
            if full.shape[axis] > side:
                inside, beyond = ops.split(full, [side], axis)
                margins = [(0, side - beyond.shape[axis] if a == axis else 0) for a in range(4)]
                full = inside + ops.pad(beyond, margins)
        return full

    def analyze(self, signal: Tensor) -> Tensor:
        signal = ops.concatenate([signal, signal[:, : self.atoms.shape[1] - 1]], 1)
        signal = ops.concatenate([signal, signal[:, :, : self.atoms.shape[2] - 1]], 2)
        return analyze(signal, self.atoms)

    def precondition(self, signal: Tensor) -> Tensor:
        planes = ops.transpose(signal, (0, 3, 1, 2))
        real, imaginary = (part[:, None] for part in ops.fft2((planes, ops.zeros_like(planes))))
        spectrum = (
            ops.sum(self.real_gains * real - self.imaginary_gains * imaginary, 2),
            ops.sum(self.real_gains * imaginary + self.imaginary_gains * real, 2),
        )
        return ops.transpose(ops.ifft2(spectrum)[0], (0, 2, 3, 1))


def spectral_gram(atoms: Array, height: int, width: int) -> Array:
    """DᵀD of a circular convolution at each frequency: (height, width, channels, channels)."""
    # The atoms' correlations fit on a small grid, which spares a large transform of each atom.
    grid = [2 * side - 1 for side in atoms.shape[1:3]]
    spectra = np.fft.fft2(atoms, grid, (1, 2))
    correlations = np.fft.ifft2(np.einsum("khwc,khwd->hwcd", spectra, spectra.conj()), axes=(0, 1))
    down, across = (np.rint(np.fft.fftfreq(side) * side).astype(int) for side in grid)
    wrapped = np.zeros((height, width, *correlations.shape[2:]))
    np.add.at(wrapped, (down[:, None] % height, across % width), correlations.real)
    return np.fft.fft2(wrapped, axes=(0, 1))
