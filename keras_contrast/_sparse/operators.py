"""Dictionaries as linear maps from codes to signals, channels last and differentiable."""

import math
from typing import NamedTuple, Protocol

from keras import ops

from keras_contrast._ops import synthesis
from keras_contrast._types import Shape, Tensor

# Frequencies for each tap at which to sample a spectrum whose peak may lie between them.
_OVERSAMPLING = 16


class LinearMap(Protocol):
    """`size` is the extent of the signals along their axes of space or time."""

    def synthesize(self, codes: Tensor, size: Shape | None = None) -> Tensor:
        """The signals that `codes` stand for."""

    def analyze(self, signal: Tensor) -> Tensor:
        """The adjoint of `synthesize`."""


class Operator(LinearMap, Protocol):
    def squared_norm_bound(self, size: Shape | None = None) -> Tensor:
        """At least the largest ‖synthesize(z)‖² / ‖z‖²; without `size`, for signals of any size."""


class Matrix(NamedTuple):
    """`atoms` is `(atoms, features)`, and acts on the last axis."""

    atoms: Tensor

    def synthesize(self, codes: Tensor, size: Shape | None = None) -> Tensor:
        return synthesis.synthesize(codes, self.atoms)

    def analyze(self, signal: Tensor) -> Tensor:
        return synthesis.analyze(signal, self.atoms)

    def squared_norm_bound(self, size: Shape | None = None) -> Tensor:
        return synthesis.squared_norm_bound(self.atoms)


class Convolution(NamedTuple):
    """`atoms` is `(atoms, k, channels)` or `(atoms, height, width, channels)`.

    With `"valid"` padding the atoms lie inside the signal. With `"full"` they start `k − stride`
    before it and go on while they touch it, so the border is covered like the middle.
    """

    atoms: Tensor
    padding: str = "valid"
    strides: int | tuple[int, ...] = 1

    def code_size(self, size: Shape) -> Shape:
        """The extent of the codes of signals of this `size`; `None` stays `None`."""
        return tuple(
            None if side is None else (side + before + after - taps) // stride + 1
            for side, (taps, stride, before, after) in zip(size, self._axes(), strict=True)
        )

    def synthesize(self, codes: Tensor, size: Shape | None = None) -> Tensor:
        """A stride gives several sizes the same codes. The default has equal margins."""
        if len(self.atoms.shape) == 3:
            return self._as_image().synthesize(codes[:, None], size and (1, *size))[:, 0]
        signal = synthesis.synthesize(codes, self._folded_atoms())
        if self._strides() == (1, 1) and self.padding == "valid":
            return signal
        signal = synthesis.unfold(signal, self._strides())
        if self.padding == "valid":
            signal = _pad(signal, [(0, stride - 1) for stride in self._strides()])
        window = [slice(None)]
        for axis, (taps, stride, before, _) in enumerate(self._axes()):
            side = (ops.shape(codes)[axis + 1] - 1) * stride + taps - 2 * before
            window.append(slice(before, before + (side if size is None else size[axis])))
        return signal[tuple(window)]

    def analyze(self, signal: Tensor) -> Tensor:
        if len(self.atoms.shape) == 3:
            return self._as_image().analyze(signal[:, None])[:, 0]
        # Folding lengthens the atoms to whole strides, so the signal must grow alike.
        margins = [(before, after + -taps % stride) for taps, stride, before, after in self._axes()]
        folded = synthesis.fold(_pad(signal, margins), self._strides())
        return synthesis.analyze(folded, self._folded_atoms())

    def squared_norm_bound(self, size: Shape | None = None) -> Tensor:
        if len(self.atoms.shape) == 3:
            return self._as_image().squared_norm_bound(size and (1, *size))
        atoms = self._folded_atoms()
        degrees = [taps - 1 for taps in atoms.shape[1:3]]
        if size is not None:
            grid = [side + d for side, d in zip(self.code_size(size), degrees, strict=True)]
            if math.prod(grid) <= math.prod(_OVERSAMPLING * d or 1 for d in degrees):
                return synthesis.convolution_norm_bound(atoms, *grid)
        # A trigonometric polynomial of degree d exceeds n samples by at most 1 / cos(πd / n).
        slack = math.cos(math.pi / _OVERSAMPLING) ** sum(d > 0 for d in degrees)
        grid = [_OVERSAMPLING * d or 1 for d in degrees]
        return synthesis.convolution_norm_bound(atoms, *grid) / slack

    def _strides(self) -> tuple[int, ...]:
        rank = len(self.atoms.shape) - 2
        return (self.strides,) * rank if isinstance(self.strides, int) else tuple(self.strides)

    def _axes(self) -> list[tuple[int, int, int, int]]:
        """For each axis: the taps, the stride, and the zeros before and after the signal."""
        return [
            (taps, stride, max(taps - stride, 0), taps - 1)
            if self.padding == "full"
            else (taps, stride, 0, 0)
            for taps, stride in zip(self.atoms.shape[1:-1], self._strides(), strict=True)
        ]

    def _as_image(self) -> "Convolution":
        return Convolution(self.atoms[:, None], self.padding, (1, *self._strides()))

    def _folded_atoms(self) -> Tensor:
        """With each stride's pixels moved to the channels, the convolution has stride 1."""
        margins = [(0, -taps % stride) for taps, stride, _, _ in self._axes()]
        return synthesis.fold(_pad(self.atoms, margins), self._strides())


def _pad(images: Tensor, margins: list[tuple[int, int]]) -> Tensor:
    return ops.pad(images, [(0, 0), *margins, (0, 0)]) if any(map(any, margins)) else images


def operator_for(
    atoms: Tensor, padding: str = "valid", strides: int | tuple[int, ...] = 1
) -> Matrix | Convolution:
    """The operator that a dictionary of this rank stands for."""
    return Matrix(atoms) if len(atoms.shape) == 2 else Convolution(atoms, padding, strides)
