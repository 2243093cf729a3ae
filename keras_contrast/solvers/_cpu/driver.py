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
_SAMPLES_PER_TASK = 32, 512
_CACHE_LINE = 64


def _zeros(shape: tuple[int, ...], dtype: Any) -> Array:
    """Zeros that start on a cache line, so that no vector straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + _CACHE_LINE, "uint8")
    return memory[-memory.ctypes.data % _CACHE_LINE :][:size].view(dtype).reshape(shape)


def _padded(count: int) -> int:
    return -(-count // BLOCK) * BLOCK


def _plain(values: Array | None, dtype: Any) -> Array:
    """One kind of array, since Numba would compile again for each other layout."""
    return np.require(np.zeros((0, 0)) if values is None else values, dtype, ["C", "A", "W", "E"])


def _atoms(dictionary: Array, l2: float, dtype: Any, with_gram: bool) -> factor.Atoms:
    (count, features), lengths = dictionary.shape, atom_lengths(dictionary)
    exact = _plain(dictionary / lengths[:, None], "float64")
    columns = _zeros((features, _padded(count)), dtype)
    columns[:, :count] = exact.T
    gram = _zeros((count if with_gram and count <= _MOST_GRAM_ATOMS else 0, _padded(count)), dtype)
    # NumPy's product would leave its threads spinning on the cores that the kernel needs.
    factor.fill_gram(gram, exact, columns, np.ones(features), np.empty(features, dtype))
    return factor.Atoms(exact, columns, gram, np.minimum(l2 / lengths / lengths, 1e30), lengths)


def _active(atoms: factor.Atoms, slots: int) -> factor.Active:
    (features, width), dtype = atoms.columns.shape, atoms.columns.dtype
    return factor.Active(
        rows=_zeros((slots + 1, width + _padded(slots + 1)), dtype),
        members=np.zeros(slots, np.intp),
        values=_zeros((_padded(slots + 1),), dtype),
        signs=_zeros((_padded(slots + 1),), dtype),
        pull=_zeros((width,), dtype),
        first_pull=_zeros((width,), dtype),
        hurdle=_zeros((width,), dtype),
        signal=np.zeros(features),
        seen=np.ones(features),
        residual=np.zeros(features),
        scratch=np.zeros(max(slots, features), dtype),
    )


def _low_bits(atoms: factor.Atoms) -> int:
    return int(2 ** (atoms.columns.shape[1] - 1).bit_length() - 1)


def _in_threads(task: Callable[..., None], *arrays: Array) -> None:
    """Call `task` on matching pieces of `arrays`."""
    count, threads = len(arrays[0]), numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
    size = int(np.clip(count // (4 * threads), *_SAMPLES_PER_TASK))
    pieces = [[array[first : first + size] for array in arrays] for first in range(0, count, size)]
    with ThreadPoolExecutor(threads) as pool:
        list((pool.map if len(pieces) > 1 else map)(lambda piece: task(*piece), pieces))


def _lasso(problem: Lasso, dtype: Any) -> Solution:
    x, (count, features) = problem.x, problem.dictionary.shape
    atoms = _atoms(problem.dictionary, problem.l2, dtype, problem.mask is None and len(x) > 8)
    slots = min(count + 1, _MOST_ACTIVE, count + 1 if problem.l2 else features + _SPARE_SLOTS)
    penalties = np.ones(atoms.columns.shape[1])
    penalties[:count] = problem.l1 / 2 / atoms.lengths
    settings = active_set.Settings(
        0.0 if problem.positive else -1.0,
        problem.tolerance,
        NEGLIGIBLE,
        min(problem.max_iterations, 2**62),
        float(np.finfo(dtype).eps),
        _low_bits(atoms),
    )

    def task(*pieces: Array) -> None:
        weights = np.empty(len(penalties), dtype)
        active_set.solve(atoms, _active(atoms, slots), settings, penalties, weights, *pieces)

    codes, report = np.zeros((len(x), count), dtype), np.empty((len(x), 4))
    inputs = _plain(x, dtype), _plain(problem.mask, bool), _plain(problem.start, dtype)
    _in_threads(task, *inputs, codes, report)
    objective, gap, steps, solved = report.T.copy()
    return Solution(codes, objective, gap, steps.astype(int), solved.astype(bool))


def _rounded_lasso(problem: Lasso) -> Solution:
    """A float64 solution, allowing for what its codes will lose in float32."""
    found = _lasso(problem, "float64")
    sizes = np.abs(found.codes) * 2.0**-24
    found.gap[:] += np.square((sizes * atom_lengths(problem.dictionary)).sum(1))
    found.gap[:] += problem.l2 * np.square(sizes).sum(1)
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
    settings = error, float(np.finfo(dtype).eps), _low_bits(atoms)

    def task(*pieces: Array) -> None:
        pursuit.solve(atoms, _active(atoms, nonzeros), *settings, *pieces)

    codes, report = np.zeros((len(x), len(dictionary)), dtype), np.empty((len(x), 3))
    _in_threads(task, _plain(x, dtype), _plain(mask, bool), codes, report)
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
