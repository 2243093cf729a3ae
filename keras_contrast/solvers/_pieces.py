"""The iterative methods, a few samples at a time, so that work stays in the cache."""

import math
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
from keras import ops

from keras_contrast import _backend, _sparse
from keras_contrast._types import Array, Tensor
from keras_contrast.solvers import _iterations
from keras_contrast.solvers._iterations import Piece, State
from keras_contrast.solvers._operators import CircularConvolution, InvertibleMatrix, spectral_gram
from keras_contrast.solvers._problem import NEGLIGIBLE, Lasso, Solution, atom_lengths

_CODES_PER_PIECE = 2**20
# A piece's operations are too small to keep the cores busy, so several pieces run at once.
_PIECES_AT_ONCE = 3
_FEWEST_ROWS = 32
# A piece drops its solved samples once that makes it this many times smaller.
_SHRINKAGE = 8
_SHORTEST_ROUND = 12
_HUGE, _BARRING = 1e25, 1e9
# A sample is given up after this many rounds that change neither its objective nor its gap.
_PATIENCE, _FLAT = 4, 1e-6
# By the rank of the samples.
_FIRST_RHO = {2: 4.0, 4: 16.0}
# ρ is kept between the ratio of the pulls' length to the codes', and this many times less.
_RHO_BAND = {2: 2.0, 4: 16.0}
# On images ρ also holds the border in place, so it must not vanish with the penalty.
_RHO_RANGE = {2: (1e-4, 1e3), 4: (0.016, 1e3)}
# ADMM is sure to converge only once ρ stays put.
_ADAPTIVE_ITERATIONS = 300


def _tensor(values: Array | float | None) -> Tensor:
    return None if values is None else ops.convert_to_tensor(np.asarray(values, "float32"))


def _column(values: Array, like: Array) -> Array:
    return values.reshape(-1, *[1] * (like.ndim - 1))


class _Dictionary:
    """What all pieces share: atoms of unit length, and the penalty in those units."""

    def __init__(self, problem: Lasso) -> None:
        self.lengths = atom_lengths(problem.dictionary)
        if problem.groups is not None:
            # Scaling a group's atoms unequally would change its penalty.
            energy = np.bincount(problem.groups, self.lengths**2) / np.bincount(problem.groups)
            self.lengths = np.sqrt(energy)[problem.groups]
        self._set_penalty(problem)
        atoms = (problem.dictionary.T / self.lengths).T
        self.masked, self.rotation, self.allowed = problem.mask is not None, None, None
        self.operator: InvertibleMatrix | CircularConvolution
        if atoms.ndim == 2:
            gram, basis = np.linalg.eigh(atoms.T @ atoms)
            self.gram, self.largest = gram.clip(0), gram[-1]
            if self.masked:
                self.operator = InvertibleMatrix(_tensor(atoms), _tensor(basis), None)
            else:
                self.rotation = _tensor(basis)
                self.operator = InvertibleMatrix(_tensor(atoms @ basis), None, None)
            self.valid: tuple[slice, ...] = ()
            return
        sides = problem.x.shape[1:3]
        self.gram = spectral_gram(atoms, *sides)
        self.largest = np.linalg.eigvalsh(self.gram).max()
        self.operator = CircularConvolution(_tensor(atoms), None, None)
        self.valid = ()
        if problem.padding == "valid":
            self.valid = tuple(map(slice, _sparse.Convolution(atoms).code_size(sides)))
            allowed = np.zeros((*sides, 1))
            allowed[self.valid] = 1
            self.allowed = _tensor(allowed)

    def _set_penalty(self, problem: Lasso) -> None:
        # A weight this large bars its atom already, and a larger one would push the others out of
        # float32's range.
        barring = _BARRING * float(np.abs(problem.x).max() or 1)
        weights = np.minimum(problem.l1 / 2, barring * self.lengths) / self.lengths
        self.weight, self.typical_weight = weights.max() or 1.0, np.median(weights)
        self.norm: _sparse.Penalty = _sparse.L1(_tensor(weights / self.weight))
        if problem.groups is not None:
            members = problem.groups[:, None] == np.arange(problem.groups.max() + 1)
            weights = weights[members.argmax(0)] / self.weight
            self.norm = _sparse.GroupL2(_tensor(weights), _tensor(members))
        if problem.positive:
            self.norm = _sparse.NonNegative(self.norm)
        ridge = (problem.l2 / 2 / self.lengths**2).clip(1 / _HUGE, _HUGE)
        self.ridge = _tensor(ridge) if problem.l2 else None

    def piece(self, x: Array, mask: Array | None, scale: Array) -> Piece:
        x = _tensor(x / scale.astype(x.dtype))
        factor = _tensor(np.minimum(self.weight / scale, _HUGE))
        return Piece(
            self.operator,
            # NumPy's threads would compete with the backend's for this product.
            x if self.rotation is None else ops.matmul(x, self.rotation),
            _tensor(mask),
            _iterations.ScaledNorm(self.norm, factor, self.allowed),
            self.ridge,
            _tensor(1 / max(self.largest, 1)),
        )

    def with_rho(self, piece: Piece, rho: Array) -> Piece:
        shift, operator = rho + self.masked, self.operator
        if isinstance(operator, InvertibleMatrix):
            operator = operator._replace(gains=_tensor(1 / (self.gram + shift)))
        else:
            shifted = self.gram + shift[..., None] * np.eye(self.gram.shape[-1])
            gains = np.linalg.inv(shifted).transpose(0, 3, 4, 1, 2)
            operator = CircularConvolution(operator.atoms, _tensor(gains.real), _tensor(gains.imag))
        return piece._replace(operator=operator, step=_tensor(1 / rho))


class _Run:
    """One method's progress on some `rows` of a problem."""

    def __init__(self, problem: Lasso, dictionary: _Dictionary, method: str, rows: Array) -> None:
        self.problem, self.dictionary, self.method = problem, dictionary, method
        self.iterations = 0
        self._select(rows)
        codes = np.zeros((len(rows), *problem.x.shape[1:-1], len(dictionary.lengths)), "float32")
        if problem.start is not None:
            codes[:, *dictionary.valid] = problem.start[rows] * dictionary.lengths / self.scale
        self.state: State = (_tensor(codes),)
        if method == "fista":
            self.state = _sparse.FistaState.at(self.state[0])
        elif method == "admm":
            self._start_admm()

    def _select(self, rows: Array) -> None:
        part = self.problem._replace(start=None).of(rows)
        peaks = np.abs(part.x).reshape(len(rows), -1).max(1).astype("float64")
        self.rows, self.scale = rows, _column(np.where(peaks > 0, peaks, 1), part.x)
        self.piece = self.dictionary.piece(part.x, part.mask, self.scale)
        self.floor = NEGLIGIBLE / 2 * np.square(part.x / self.scale).reshape(len(rows), -1).sum(1)
        self.objective = self.gap = self.least_gap = np.full(len(rows), np.inf)
        self.idle_rounds = np.zeros(len(rows), int)

    def _set_rho(self, rho: Array) -> None:
        self.rho = rho.clip(*_RHO_RANGE[self.scale.ndim])
        self.piece = self.dictionary.with_rho(self.piece, _column(self.rho, self.scale))

    def _start_admm(self) -> None:
        self.method, self.least_gap = "admm", np.full(len(self.rows), np.inf)
        self.state, strongest = _iterations.admm_start(self.piece, self.state[0])
        # A good ρ follows the penalty's share of the one that would zero every code.
        strongest = ops.convert_to_numpy(strongest) * self.scale.ravel() + 1e-300
        share = (np.minimum(self.dictionary.typical_weight, strongest) / strongest).clip(1e-4)
        self._set_rho(_FIRST_RHO[self.scale.ndim] * share**0.75)

    @property
    def solved(self) -> Array:
        minimum = np.maximum(self.objective - self.gap, self.floor)
        return self.gap <= self.problem.tolerance * minimum

    @property
    def pending(self) -> Array:
        """The samples that are neither solved nor as close as float32 can get."""
        return ~self.solved & ((self.idle_rounds < _PATIENCE) | (self.method != "admm"))

    def advance(self) -> None:
        steps = max(_SHORTEST_ROUND, self.iterations // 6)
        steps = min(steps, self.problem.max_iterations - self.iterations)
        count = ops.convert_to_tensor(steps, "int32")
        self.state, figures = getattr(_iterations, self.method)(self.piece, self.state, count)
        objective, gap, *balance = (ops.convert_to_numpy(f).astype("float64") for f in figures)
        share = _FLAT if self.method == "admm" else max(_FLAT, self.problem.tolerance / 100)
        flat = np.abs(objective - self.objective) <= share * np.maximum(objective, self.floor)
        idle = flat & (gap > 0.8 * self.least_gap)
        self.idle_rounds = np.where(idle, self.idle_rounds + 1, 0)
        self.objective, self.gap, self.least_gap = objective, gap, np.minimum(gap, self.least_gap)
        self.iterations += steps
        if self.solved.all():
            return
        if self.method != "admm":
            # Gradient steps can stall before the gap closes, in float32. ADMM's go further.
            if (idle | self.solved).all():
                self._start_admm()
        elif self.iterations <= _ADAPTIVE_ITERATIONS:
            wanted = self.rho.clip(balance[0] / _RHO_BAND[self.scale.ndim], balance[0])
            change = (wanted / self.rho).clip(1 / 4, 4)
            if (far := ~self.solved & ((change > 1.5) | (change < 1 / 1.5))).any():
                self._set_rho(self.rho * np.where(far, change, 1))

    def shrink(self, count: int) -> None:
        """Go on with the pending samples, repeated to make `count`."""
        kept = np.resize(np.flatnonzero(self.pending), count)
        self.state = keras.tree.map_structure(lambda part: ops.take(part, kept, 0), self.state)
        self._select(self.rows[kept])
        if self.method == "admm":
            self._set_rho(self.rho[kept])

    def record(self, solution: Solution) -> None:
        codes = ops.convert_to_numpy(self.state[0])[:, *self.dictionary.valid]
        codes = codes * self.scale.astype(solution.codes.dtype)
        codes *= (1 / self.dictionary.lengths).astype(codes.dtype)
        units = 2 * self.scale.ravel() ** 2
        found = codes, self.objective * units, self.gap * units, self.iterations, self.solved
        for field, values in zip(solution, found, strict=True):
            field[self.rows] = values


def _with_hidden_margin(problem: Lasso) -> Lasso:
    """Full padding is circular convolution with an unobserved margin, where atoms wrap around."""
    margins = [(0, 0), *((taps - 1, 0) for taps in problem.dictionary.shape[1:3]), (0, 0)]
    mask = np.ones(problem.x.shape, bool) if problem.mask is None else problem.mask
    return problem._replace(x=np.pad(problem.x, margins), mask=np.pad(mask, margins))


def solve(problem: Lasso, method: str) -> Solution:
    solution = Solution.empty(problem.code_shape, problem.x.dtype)
    if problem.padding == "full":
        problem = _with_hidden_margin(problem)
    dictionary, total = _Dictionary(problem), len(problem.x)
    size = max(1, _CODES_PER_PIECE // math.prod(solution.codes.shape[1:]))
    fewest = _FEWEST_ROWS if problem.x.ndim == 2 else 1

    def solve_piece(first: int) -> None:
        rows = np.arange(first, min(first + size, total))
        # Repeating samples up to a round number lets calls of other sizes reuse compiled code.
        count = min(max(2 ** (len(rows) - 1).bit_length(), fewest), size)
        run = _Run(problem, dictionary, method, np.resize(rows, count))
        run.advance()
        while run.pending.any() and run.iterations < problem.max_iterations:
            if max(run.pending.sum(), _FEWEST_ROWS) <= len(run.rows) // _SHRINKAGE:
                run.record(solution)
                run.shrink(len(run.rows) // _SHRINKAGE)
            run.advance()
        run.record(solution)

    def in_thread(first: int) -> None:
        # A new thread has neither scope. The gap is a proof only with all of float32's digits.
        with keras.device(device), _backend.full_precision():
            solve_piece(first)

    device = _backend.current_device()
    with ThreadPoolExecutor(_PIECES_AT_ONCE) as pool:
        list(pool.map(in_thread, range(0, total, size)))
    return solution
