"""Running the kernels on threads: in the input's precision, then in float64 where that failed."""

import functools
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import numpy as np

from keras_contrast._types import Array
from keras_contrast.solvers._cpu import active_set, factor, pursuit
from keras_contrast.solvers._cpu.primitives import BLOCK
from keras_contrast.solvers._problem import NEGLIGIBLE, Lasso, Solution, atom_lengths

_MOST_GRAM_ATOMS = 4096
_MOST_ACTIVE = 2048
# Rounding can let a few more atoms join than there are features.
_SPARE_SLOTS = 4
_SAMPLES_PER_TASK = 32, 256
_CACHE_LINE = 64


def _zeros(shape: tuple[int, ...], dtype: Any) -> Array:
    """Zeros that start on a cache line, so that no vector straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + _CACHE_LINE, "uint8")
    return memory[-memory.ctypes.data % _CACHE_LINE :][:size].view(dtype).reshape(shape)


def _padded(count: int) -> int:
    return -(-count // BLOCK) * BLOCK


def _spread_zeros(count: int, width: int, dtype: Any) -> Array:
    """Rows of a spare cache line more, so that one block of them all can be cached at once."""
    return _zeros((count, width + _CACHE_LINE // np.dtype(dtype).itemsize), dtype)


def _plain(values: Array | None, dtype: Any) -> Array:
    """One kind of array, since Numba would compile again for each other layout."""
    return np.require(np.zeros((0, 0)) if values is None else values, dtype, ["C", "A", "W", "E"])


def _atoms(dictionary: Array, l2: float, dtype: Any, with_gram: bool) -> factor.Atoms:
    (count, features), lengths = dictionary.shape, atom_lengths(dictionary)
    exact = _plain(dictionary / lengths[:, None], "float64")
    columns = _spread_zeros(features, _padded(count), dtype)
    columns[:, :count] = exact.T
    gram = _zeros((count if with_gram and count <= _MOST_GRAM_ATOMS else 0, _padded(count)), dtype)
    ridge = np.minimum(l2 / lengths / lengths, 1e30)
    atoms = factor.Atoms(exact, columns, gram, ridge, lengths, _padded(count))
    # NumPy's product would leave its threads spinning on the cores that the kernel needs.
    factor.fill_gram(atoms, np.ones(features), np.empty(features, dtype))
    return atoms


def _active(atoms: factor.Atoms, slots: int) -> factor.Active:
    features, width, dtype = len(atoms.columns), atoms.width, atoms.columns.dtype
    return factor.Active(
        rows=_spread_zeros(slots + 1, width + _padded(slots + 1), dtype),
        members=np.zeros(slots, np.intp),
        values=_zeros((_padded(slots + 1),), dtype),
        signs=_zeros((_padded(slots + 1),), dtype),
        pull=_zeros((width,), dtype),
        hurdle=_zeros((width,), dtype),
        signal=np.zeros(features),
        seen=np.ones(features),
        residual=np.zeros(features),
        scratch=np.zeros(max(slots, features), dtype),
        sines=np.zeros(slots, dtype),
        scales=np.ones(factor.BATCH),
        negatives=np.zeros((factor.BATCH, features), dtype),
        first_pulls=_zeros((factor.BATCH, width), dtype),
    )


def _low_bits(atoms: factor.Atoms) -> int:
    return int(2 ** (atoms.width - 1).bit_length() - 1)


def _in_threads(make_task: Callable[[], Callable[..., None]], *arrays: Array) -> None:
    """Each thread makes a task with memory of its own, and calls it on pieces of `arrays`."""
    count, threads = len(arrays[0]), numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
    size = int(np.clip(count // (4 * threads), *_SAMPLES_PER_TASK))
    firsts = list(range(0, count, size))
    waiting = iter(firsts)

    def work() -> None:
        try:
            task = make_task()
            for first in waiting:
                task(*(array[first : first + size] for array in arrays))
        finally:
            # After an error or Ctrl-C, the other threads stop too.
            firsts.clear()

    with ThreadPoolExecutor(threads) as pool:
        others = [pool.submit(work) for _ in range(min(threads, len(firsts)) - 1)]
        work()
        for other in others:
            other.result()


def _lasso(problem: Lasso, dtype: Any) -> Solution:
    x, (count, features) = problem.x, problem.dictionary.shape
    atoms = _atoms(problem.dictionary, problem.l2, dtype, problem.mask is None and len(x) > 8)
    slots = min(count + 1, _MOST_ACTIVE, count + 1 if problem.l2 else features + _SPARE_SLOTS)
    penalties = np.full(atoms.width, np.inf)
    penalties[:count] = problem.l1 / 2 / atoms.lengths
    settings = active_set.Settings(
        0.0 if problem.positive else -1.0,
        problem.tolerance,
        NEGLIGIBLE,
        min(problem.max_iterations, 2**62),
        float(np.finfo(dtype).eps),
        _low_bits(atoms),
        np.dtype(dtype) == np.float64,
    )

    def make_task() -> Callable[..., None]:
        active, weights = _active(atoms, slots), np.empty(len(penalties), dtype)
        return functools.partial(active_set.solve, atoms, active, settings, penalties, weights)

    codes, report = np.empty((len(x), count), dtype), np.empty((len(x), 4))
    inputs = _plain(x, dtype), _plain(problem.mask, bool), _plain(problem.start, dtype)
    _in_threads(make_task, *inputs, codes, report)
    objective, gap, steps, solved = report.T.copy()
    return Solution(codes, objective, gap, steps.astype(int), solved.astype(bool))


def _rounded_lasso(problem: Lasso) -> Solution:
    """A float64 solution, rounded to float32, with what that adds to its objective."""
    found = _lasso(problem, "float64")
    exact, found = found.codes, found._replace(codes=found.codes.astype("float32"))
    seen, change = 1 if problem.mask is None else problem.mask, found.codes - exact
    residual = (problem.x - exact @ problem.dictionary) * seen
    shift = change @ problem.dictionary * seen
    rise = (shift * (shift - 2 * residual)).sum(1)
    rise += (change * (np.sign(exact) * problem.l1 + problem.l2 * (2 * exact + change))).sum(1)
    found.objective[:] += rise
    found.gap[:] += rise.clip(0)
    floor = NEGLIGIBLE * np.square(problem.x, dtype="float64").sum(1)
    found.solved[:] = found.gap <= problem.tolerance * np.maximum(
        found.objective - found.gap, floor
    )
    return found


def lasso(problem: Lasso) -> Solution:
    solution = _lasso(problem, problem.x.dtype)
    if problem.x.dtype == "float32":
        solution.retry(lambda rows: _rounded_lasso(problem.of(rows)))
    return solution


def _omp(
    x: Array, mask: Array | None, dictionary: Array, nonzeros: int, error: float, dtype: Any
) -> Solution:
    atoms = _atoms(dictionary, 0.0, dtype, mask is None and len(x) * nonzeros > len(dictionary))
    epsilon = float(np.finfo(dtype).eps)
    # Closer atoms would get huge codes, which no longer cancel once rounded to the type of `x`.
    parallel = max(epsilon ** (2 / 3), float(np.finfo(x.dtype).eps))
    # Float32 cannot rank the gains of atoms that are nearly parallel, as uncentred patches are.
    near = math.sqrt(epsilon) if np.dtype(dtype) == np.float32 else -math.inf
    settings = error, epsilon, parallel, near

    def make_task() -> Callable[..., None]:
        active, gains = _active(atoms, nonzeros), _zeros((atoms.width,), dtype)
        ranks = gains.view(f"i{gains.itemsize}")
        return functools.partial(pursuit.solve, atoms, active, *settings, gains, ranks)

    codes, report = np.empty((len(x), len(dictionary)), dtype), np.empty((len(x), 3))
    _in_threads(make_task, _plain(x, dtype), _plain(mask, bool), codes, report)
    objective, steps, sound = report.T.copy()
    return Solution(codes, objective, objective.copy(), steps.astype(int), sound.astype(bool))


def omp(x: Array, dictionary: Array, mask: Array | None, nonzeros: int, error: float) -> Solution:
    solve = functools.partial(_omp, dictionary=dictionary, nonzeros=nonzeros, error=error)
    solution = solve(x, mask, dtype=x.dtype)
    if x.dtype == "float32":
        solution.retry(
            lambda rows: solve(x[rows], None if mask is None else mask[rows], dtype="float64")
        )
    return solution
