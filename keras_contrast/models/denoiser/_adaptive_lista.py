"""The network inside `Denoiser`."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from keras_contrast import _backend, _batches
from keras_contrast._backend import custom_gradient
from keras_contrast._ops.shrinkage import magnitude, soft_threshold
from keras_contrast._sparse.flat import FlatConvolution, FlatGrid, product
from keras_contrast._types import Array, Shape, Tensor
from keras_contrast._weights import add_constant_weight
from keras_contrast.layers.unrolled_lista import UnrolledLISTA
from keras_contrast.models.denoiser._planes import Network
from keras_contrast.models.denoiser._tuning import Context, DeviceTuning
from keras_contrast.models.denoiser._windows import cosines

# The couplings and momenta must move further than the atoms. Saved weights depend on this.
_PACE = 4.0


def _cosine_atoms(shape: Shape, stride: int, seed: int | None) -> Tensor:
    """The DCT from its lowest frequency up, as a tight frame; then noise, if units remain."""
    side, _, _, units = shape
    waves = cosines(side)
    order = np.argsort(np.hypot(*np.indices((side, side))), axis=None, kind="stable")
    noise = np.random.default_rng(seed).normal(0, 0.5 / side, (units, side * side))
    atoms = np.concatenate([np.kron(waves, waves)[order], noise])[:units]
    return atoms.T.reshape(shape) * stride / side


@custom_gradient
def _shrink(values: Tensor, thresholds: Tensor) -> Any:
    """`soft_threshold` for arguments of one shape, whose gradient needs only the result."""
    codes = soft_threshold(values, thresholds)

    def gradient(upstream: Tensor) -> tuple[Tensor, Tensor]:
        return ops.where(codes == 0, 0.0, upstream), -upstream * ops.sign(codes)

    return codes, gradient


class _Step(NamedTuple):
    """The weights of one step, or of all in a stack. The first has no coupling and no gain."""

    synthesis: Tensor
    analysis: Tensor
    threshold: Tensor
    coupling: Tensor
    gain: Tensor


class _Hints(NamedTuple):
    """What a `DeviceTuning` sets the thresholds by: a clean twin of each plane, and its traits."""

    guides: Tensor
    traits: Tensor
    context: Context


def _tuned(steps: _Step, tuning: DeviceTuning) -> tuple[_Step, Context]:
    offsets, context = tuning.values()
    pairs = zip(steps, offsets, strict=True)
    steps = _Step(*(plain + ops.reshape(offset, plain.shape) for plain, offset in pairs))
    return steps._replace(threshold=magnitude(steps.threshold)), context


def _reconstruct(
    images: Tensor, steps: _Step, stride: int, hints: _Hints | None = None, inside: Tensor = None
) -> Tensor:
    """With a mask of the pixels `inside` a tile, the loop compiles sooner, but has no gradient."""
    grid = FlatGrid(images, steps.synthesis.shape[2], stride)
    if inside is not None:
        grid.inside = grid.flatten(inside) > 0
    x = grid.flatten(images)
    first, *rest = map(_Step._make, zip(*map(ops.unstack, steps), strict=True))
    analyze = FlatConvolution(first.analysis, grid).analyze
    responses, scales = analyze(x), 1.0
    if hints is not None:
        guides = analyze(grid.flatten(hints.guides))
        scales = hints.context.threshold_scales(responses, guides, hints.traits, grid)

    def advance(codes: Tensor, step: _Step) -> Tensor:
        residual = x - FlatConvolution(step.synthesis, grid).synthesize(codes)
        descent = FlatConvolution(step.analysis, grid).analyze(residual)
        relief = scales / (1 + magnitude(product(step.coupling, magnitude(codes))))
        return _shrink(step.gain * codes + descent, step.threshold * relief)

    def advance_to(index: Tensor, codes: Tensor) -> Tensor:
        return advance(codes, _Step(*(stack[index] for stack in steps)))

    codes = soft_threshold(responses, first.threshold * scales)
    if inside is not None:
        codes = ops.fori_loop(1, len(rest) + 1, advance_to, codes)
    else:
        codes = functools.reduce(advance, rest, codes)
    return grid.unflatten(FlatConvolution(first.synthesis, grid).synthesize(codes))


@functools.cache
def _compiled(stride: int) -> Callable[[Tensor, _Step, _Hints | None, Tensor], Tensor]:
    return _backend.compiled(lambda x, steps, *more: _reconstruct(x, steps, stride, *more))


class AdaptiveLISTA(UnrolledLISTA):
    """From grey images with noise of unit deviation to their reconstructions.

    Each step after the first adds momentum, and divides its thresholds by `1 + |Wₖ·|z||`. As in
    reweighted L1, an atom is shrunk less where it or its relatives are already active.
    """

    def __init__(
        self, units: int, side: int, steps: int, stride: int, seed: int | None, **kwargs: Any
    ) -> None:
        # An initializer draws its seed the way `keras.utils.set_random_seed` expects.
        seed = keras.initializers.RandomNormal(seed=seed).seed
        super().__init__(
            units,
            side,
            steps=steps,
            strides=stride,
            padding="full",
            threshold=0.45 * stride / side,
            kernel_initializer=lambda shape, dtype: _cosine_atoms(shape, stride, seed),
            data_format="channels_last",
            **kwargs,
        )
        self._stride = stride

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        shape, start = (self.steps - 1, self.units), 0.5 * np.eye(self.units) + 0.02
        self._couplings = add_constant_weight(
            self, "couplings", start / _PACE, (*shape, self.units)
        )
        self._momenta = add_constant_weight(self, "momenta", 0.0, shape)

    def new_tuning(self, **kwargs: Any) -> DeviceTuning:
        each, area = (self.steps, self.units), math.prod(self._kernels.shape[1:-1])
        shapes = _Step((*each, area), (*each, area), each, (*each, self.units), each)
        return DeviceTuning(shapes._asdict(), dtype=self.variable_dtype, **kwargs)

    def reconstruct(self, images: Tensor) -> Tensor:
        return _reconstruct(images, self._all_steps(), self._stride)

    def reconstruct_tuned(
        self, tuning: DeviceTuning, images: Tensor, guides: Tensor, traits: Tensor
    ) -> Tensor:
        steps, context = _tuned(self._all_steps(), tuning)
        return _reconstruct(images, steps, self._stride, _Hints(guides, traits, context))

    def for_tiles(self, tuning: DeviceTuning) -> Network:
        """The present weights as a function that is compiled for each shape of tile."""
        with _backend.without_gradients():
            plain = self._all_steps()
            tuned, context = _tuned(plain, tuning)

        def reconstruct(layers: Array, traits: Array | None) -> Array:
            tensor = functools.partial(ops.convert_to_tensor, dtype=self.variable_dtype)
            tile, guide, inside = (tensor(layer[None, :, :, None]) for layer in layers)
            hints = None if traits is None else _Hints(guide, tensor(traits[None]), context)
            clean = _compiled(self._stride)(tile, tuned if hints else plain, hints, inside)
            return _batches.to_numpy(clean)[0, :, :, 0]

        return reconstruct

    def _all_steps(self) -> _Step:
        synthesis, analysis, sizes = map(ops.stack, zip(*self._stages(), strict=True))
        return _Step(
            synthesis,
            analysis * ops.reshape(sizes, (-1, 1, 1, 1, 1)),
            (self.thresholds * sizes[:, None])[..., None],
            ops.pad(_PACE * self._couplings, [(1, 0), (0, 0), (0, 0)]),
            ops.pad(1 + _PACE * self._momenta[..., None], [(1, 0), (0, 0), (0, 0)]),
        )
