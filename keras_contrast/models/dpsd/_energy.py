"""The energy of `DPSD` for one state of its weights, and the two ways of minimising it."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from keras_contrast import _backend, _batches, _checks, _sparse, solvers
from keras_contrast._ops.shrinkage import magnitude
from keras_contrast._ops.sums import per_sample
from keras_contrast._types import Array, Config, Tensor
from keras_contrast.models.dpsd._discriminative import LabelTerm, minimize_energy
from keras_contrast.models.dpsd._layout import Layout

_TINY_ENERGY = 1e-6


def _flat(values: Tensor) -> Tensor:
    return Layout(()).to_core(values)


class Energy(NamedTuple):
    """‖x − Dz‖² + l1 · ‖z‖₁, and the label term if any. Tensors are laid out for the core."""

    layout: Layout
    on_magnitudes: bool
    atoms: Tensor
    l1: Tensor
    label_term: LabelTerm | None

    def residual(self, x: Tensor, codes: Tensor) -> Tensor:
        return _sparse.LeastSquares(self.layout.operator(self.atoms), x).residual(codes)

    def penalty(self, codes: Tensor) -> Tensor:
        return _sparse.L1(self.l1).value(codes)

    def value(self, x: Tensor, codes: Tensor) -> Tensor:
        """Each sample's energy."""
        value = per_sample(ops.square(self.residual(x, codes))) + self.penalty(codes)
        if self.label_term is None:
            return value
        return value + self.label_term.value(magnitude(codes) if self.on_magnitudes else codes)

    def encoder_loss(self, x: Tensor, predicted: Tensor, best: Tensor) -> Tensor:
        """A loss with the energy's gradient near `best`, for the `predicted` codes alone.

        Far above it grows as a logarithm, or the odd sample on which a deep encoder diverges would
        swamp its batch.
        """
        fixed = self.held_fixed()
        least = fixed.value(x, best) + _TINY_ENERGY
        return 2 * least * ops.log1p(fixed.value(x, predicted) / least)

    def held_fixed(self) -> "Energy":
        """The same energy, with its weights as constants of any gradient."""
        term = self.label_term and LabelTerm(*map(ops.stop_gradient, self.label_term))
        return self._replace(atoms=ops.stop_gradient(self.atoms), label_term=term)

    def minimize(self, x: Tensor, start: Tensor, iterations: int) -> Tensor:
        """The codes after some iterations of FISTA, as a constant of any gradient."""
        fixed = self.held_fixed()
        arrange = _flat if self.layout.is_one_patch(x) else ops.convert_to_tensor
        codes = minimize_energy(
            arrange(ops.stop_gradient(x)),
            arrange(fixed.atoms),
            arrange(ops.stop_gradient(start)),
            self.l1,
            iterations,
            fixed.label_term,
            self.on_magnitudes,
            self.layout.padding,
        )
        return ops.reshape(codes, ops.shape(start))

    def sparse_code(
        self, x: Array, *, mask: Any = None, initial_codes: Any = None, **options: Any
    ) -> Array:
        """The codes to a tolerance, from arrays that are laid out as the user has them."""
        layout = self.layout
        arrays: Config = {"x": x}
        if mask is not None:
            try:
                arrays["mask"] = np.broadcast_to(_batches.to_numpy(mask), x.shape)
            except ValueError:
                shape = np.shape(mask)
                raise _checks.invalid("mask.shape", shape, f"broadcastable to {x.shape}") from None
        if initial_codes is not None:
            arrays["initial_codes"] = _batches.to_numpy(initial_codes)
        arrays = {name: layout.to_core(values) for name, values in arrays.items()}
        arrays["dictionary"] = _batches.to_numpy(self.atoms)
        options = {"l1": float(_batches.to_numpy(self.l1)), **options}
        if not layout.is_one_patch(arrays["x"]):
            return solvers.sparse_code(**arrays, **options, padding=layout.padding).codes
        flat = {name: _flat(values) for name, values in arrays.items()}
        codes = solvers.sparse_code(**flat, **options).codes
        return codes.reshape(len(x), *[1] * len(layout.window), -1)


@functools.lru_cache(maxsize=32)
def _compiled(layout: Layout, on_magnitudes: bool, iterations: int) -> Callable[..., Tensor]:
    def minimize(x: Tensor, start: Tensor, *weights: Any) -> Tensor:
        return Energy(layout, on_magnitudes, *weights).minimize(x, start, iterations)

    return _backend.compiled(minimize)


def compiled_minimize(energy: Energy, x: Tensor, start: Tensor, iterations: int) -> Tensor:
    """`Energy.minimize`, quick even outside a compiled step."""
    layout, on_magnitudes, *weights = energy.held_fixed()
    x, start = ops.stop_gradient(x), ops.stop_gradient(start)
    return _compiled(layout, on_magnitudes, iterations)(x, start, *weights)
