"""Solving a few samples at a time, so that work stays in the cache and shapes repeat."""

import math

import numpy as np
from keras import ops

from keras_contrast._types import Array, Tensor
from keras_contrast.solvers import _iterations, _stopping
from keras_contrast.solvers._operators import Convolution, Matrix, spectral_gram

_CODES_PER_PIECE = 2**20
# Early objectives say little about the last ones, so the first round is long.
_FIRST_ROUND, _LATER_ROUNDS = 14, 4
_FORBIDDEN = 1e25
_RHO_FACTOR = {Matrix: 4.0, Convolution: 16.0}
# The squared relative imbalance allowed for each unit of tolerance. Among few codes, a single
# slow direction can hide from the extrapolation; they are also cheap to iterate, so get less.
_MOST_IMBALANCE, _LEAST_IMBALANCE, _MANY_CODES = 6.0, 0.0005, 2**15


def _tensor(values: Array | float | None) -> Tensor:
    return None if values is None else ops.convert_to_tensor(np.asarray(values, "float32"))


class PieceSolver:
    """Holds what all pieces share. Inside, atoms and samples have unit scale."""

    def __init__(
        self, dictionary: Array, l1: float, sample_shape: tuple[int, ...], method: str, masked: bool
    ) -> None:
        self.l1, self.method, self.masked = l1, method, masked
        lengths = np.linalg.norm(dictionary.reshape(len(dictionary), -1), axis=1)
        self.lengths = np.where(lengths > 0, lengths, 1)
        atoms = (dictionary.T / self.lengths).T
        self.code_shape = (*sample_shape[:-1], len(atoms))
        self.rotation = None
        if atoms.ndim == 2:
            self.valid: tuple[slice, ...] = ()
            self.barrier = np.zeros(())
            gram, basis = np.linalg.eigh(atoms.T @ atoms)
            self.gram, self.largest = gram.clip(0), gram[-1]
            if masked:
                self.operator: Matrix | Convolution = Matrix(_tensor(atoms), _tensor(basis), None)
            else:
                self.rotation = _tensor(basis)
                self.operator = Matrix(_tensor(atoms @ basis), None, None)
        else:
            height, width = sample_shape[:2]
            self.valid = slice(height - atoms.shape[1] + 1), slice(width - atoms.shape[2] + 1)
            self.barrier = np.full((height, width, 1), _FORBIDDEN)
            self.barrier[self.valid] = 0
            self.gram = spectral_gram(atoms, height, width)
            self.largest = np.linalg.eigvalsh(self.gram).max()
            self.operator = Convolution(_tensor(atoms), None, None)
        self.size = max(1, _CODES_PER_PIECE // math.prod(self.code_shape))

    def _preconditioned(self, shift: Array) -> Matrix | Convolution:
        if isinstance(self.operator, Matrix):
            return self.operator._replace(gains=_tensor(1 / (self.gram + shift)))
        shifted = self.gram + shift[..., None] * np.eye(self.gram.shape[-1])
        gains = np.linalg.inv(shifted).transpose(0, 3, 4, 1, 2)
        return Convolution(self.operator.atoms, _tensor(gains.real), _tensor(gains.imag))

    def _start(
        self, problem: _iterations.Problem, codes: Tensor, warm: bool
    ) -> tuple[_iterations.Problem, _iterations.State]:
        if self.method == "ista":
            return problem, (codes,)
        if self.method == "fista":
            return problem, (codes, codes, ops.zeros_like(problem.sample_penalty))
        # The best ρ follows the penalty's share of the one that would zero every code.
        strongest = ops.convert_to_numpy(_iterations.strongest_pull(problem)) + 1e-20
        penalty = ops.convert_to_numpy(problem.sample_penalty) / np.median(self.lengths)
        share = (penalty / strongest).clip(1e-4, 1)
        rho = _RHO_FACTOR[type(self.operator)] * share**0.75
        problem = problem._replace(
            operator=self._preconditioned(rho + self.masked), step=_tensor(1 / rho)
        )
        if warm:
            return problem, _iterations.admm_state(problem, codes)
        return problem, (codes, ops.zeros_like(problem.x))

    def solve(
        self, x: Array, mask: Array | None, start: Array | None, tolerance: float, limit: int
    ) -> tuple[Array, Array, int, bool]:
        """The codes, their objectives, the iterations spent and whether that was enough."""
        count = len(x)
        # Repeating samples up to a round number lets calls of other sizes reuse compiled code.
        rounded = max(2 ** (count - 1).bit_length(), 32 if x.ndim == 2 else 1)
        rows = np.arange(min(rounded, self.size)) % count
        axes = tuple(range(1, x.ndim))
        x = x[rows]
        scale = np.abs(x).max(axes, keepdims=True)
        scale[scale == 0] = 1
        unit_x, scale = x / scale, scale.astype("float64")
        problem = _iterations.Problem(
            self.operator,
            # NumPy's threads would compete with the backend's for this product.
            _tensor(unit_x) if self.rotation is None else ops.matmul(unit_x, self.rotation),
            None if mask is None else _tensor(mask[rows]),
            _tensor(np.minimum(self.l1 / 2 / scale, _FORBIDDEN)),
            _tensor(1 / self.lengths),
            _tensor(self.barrier),
            _tensor(1 / max(self.largest, 1)),
        )
        codes = ops.zeros((len(rows), *self.code_shape), "float32")
        if start is not None:
            padded = np.zeros(codes.shape, "float32")
            padded[(slice(None), *self.valid)] = start[rows] * self.lengths / scale
            codes = _tensor(padded)
        problem, state = self._start(problem, codes, warm=start is not None)

        advance = getattr(_iterations, self.method)
        # What float32 cannot resolve counts as solved.
        floor = 1e-11 * np.square(unit_x).sum(axes) + 1e-30
        share = min(count * math.prod(self.code_shape) / _MANY_CODES, 1)
        allowed = max(_MOST_IMBALANCE * share**2, _LEAST_IMBALANCE) * tolerance
        history: list[Array] = []
        iterations, converged = 0, False
        while iterations < limit and not converged:
            steps = min(_LATER_ROUNDS if history else _FIRST_ROUND, limit - iterations)
            state, codes, objective = advance(problem, state, ops.convert_to_tensor(steps, "int32"))
            iterations += steps
            history.append(ops.convert_to_numpy(objective))
            if _stopping.relative_excess(history, floor / tolerance) <= tolerance:
                # A flat objective may only mean slow progress, so the forces must balance too.
                violation, force = map(ops.convert_to_numpy, _iterations.imbalance(problem, codes))
                converged = violation.sum() <= allowed * force.sum() + floor.sum()

        codes = ops.convert_to_numpy(codes)[(slice(count), *self.valid)]
        codes = codes * scale[:count].astype("float32")
        codes *= (1 / self.lengths).astype("float32")
        return codes, history[-1][:count] * scale.ravel()[:count] ** 2, iterations, bool(converged)
