import warnings
from typing import Any

import numpy as np

from keras_contrast import _checks
from keras_contrast._batches.values import complete
from keras_contrast._types import Array
from keras_contrast.solvers import _arguments, _pieces
from keras_contrast.solvers._problem import NEGLIGIBLE, Lasso, Solution, atom_lengths, code_shape
from keras_contrast.solvers._result import ConvergenceWarning, SparseCodeResult

# ADMM on images inverts a matrix over the channels at every frequency.
_MOST_ADMM_CHANNELS = 8
_FLOAT32_TOLERANCE = 1e-6
# Below this share of a sample's length, a penalty is lost in the rounding of float32's pulls.
_FLOAT32_PULL = 1e-5
_METHODS = "auto", "active_set", "admm", "fista", "ista"


def _as_images(problem: Lasso) -> Lasso:
    """Signals in time are images of one row."""
    names = [n for n in ("x", "dictionary", "mask", "start") if getattr(problem, n) is not None]
    return problem._replace(**{name: getattr(problem, name)[:, None] for name in names})


def _by_active_set(problem: Lasso) -> Solution:
    from keras_contrast.solvers import _cpu

    return _cpu.lasso(problem)


def _by_iterations(problem: Lasso, method: str) -> Solution:
    """For rows without groups, which need not settle for what float32 cannot tell from zero."""
    solution = _pieces.solve(problem, method)
    lengths, energy = atom_lengths(problem.dictionary), np.square(problem.x, dtype=float).sum(1)
    if (problem.l2 / lengths**2).min() < _FLOAT32_PULL:
        rows = np.flatnonzero((problem.l1 / lengths).min() < _FLOAT32_PULL * np.sqrt(energy))
        solution.gap[rows] = solution.objective[rows] = problem.of(rows).value(solution.codes[rows])
        solution.solved[rows] = solution.gap[rows] <= problem.tolerance * NEGLIGIBLE * energy[rows]
    return solution


def _solve(problem: Lasso, method: str) -> Solution:
    x, exact = problem.x, problem.x.ndim == 2 and problem.groups is None
    if method == "active_set" and not exact:
        raise _checks.invalid("method", method, "another, for groups or convolutions")
    if not len(x):
        return Solution.empty(problem.code_shape, x.dtype)
    if x.ndim == 3:
        solution = _solve(_as_images(problem), method)
        return solution._replace(codes=solution.codes[:, 0])
    if exact and method in ("auto", "active_set"):
        solution = _by_active_set(problem)
        if method == "auto" and problem.tolerance >= _FLOAT32_TOLERANCE:
            resumed = problem._replace(start=solution.codes)
            solution.retry(lambda rows: _by_iterations(resumed.of(rows), "admm"))
        return solution
    if method == "auto":
        method = "admm" if x.ndim == 2 or x.shape[-1] <= _MOST_ADMM_CHANNELS else "fista"
    if not exact:
        return _pieces.solve(problem, method)
    solution = _by_iterations(problem, method)
    if solution.iterations.max() < problem.max_iterations:
        # What is left was beyond float32.
        resumed, spent = problem._replace(start=solution.codes), solution.iterations.copy()
        solution.retry(lambda rows: _by_active_set(resumed.of(rows)))
        np.maximum(solution.iterations, spent, out=solution.iterations)
    return solution


def sparse_code(
    x: Any,
    dictionary: Any,
    l1: float | Array,
    *,
    method: str = "auto",
    tolerance: float = 1e-4,
    max_iterations: int = 10_000,
    mask: Any = None,
    initial_codes: Any = None,
    positive: bool = False,
    l2: float = 0.0,
    groups: Any = None,
    padding: str = "valid",
) -> SparseCodeResult:
    """Minimise `‖x − z @ dictionary‖² + l1 · ‖z‖₁ + l2 · ‖z‖²` for each sample of `x`.

    There is no factor ½, so the penalty of scikit-learn, SPAMS and SPORCO is `l1 / 2`. For
    signals and images the product is a convolution, which `decode` computes. The result holds
    NumPy arrays, with codes in float64 if `x` is and otherwise in float32. For codes that have a
    gradient, use `layers.UnrolledLISTA.from_dictionary`.

    Args:
        x: `(n, features)`, signals `(n, t, c)` or images `(n, h, w, c)`. The masked entries of a
            masked array count as not observed.
        dictionary: `(atoms, features)`, `(atoms, k, c)` or `(atoms, kh, kw, c)`. Atoms may have
            any length.
        l1: The weight of the penalty, at least 0: one number, or one for each atom.
        method: `"active_set"`, `"admm"`, `"fista"`, `"ista"`, or `"auto"` for the fastest.
        tolerance: How far each sample's objective may be above its minimum, relative to that
            minimum (or to 1e-8 · ‖x‖², if that is larger). The result's `gap` proves it. Groups
            and convolutions are solved in float32, which can prove down to about 1e-5.
        max_iterations: When to give up, with a `ConvergenceWarning`.
        mask: True where `x` is observed; broadcast to its shape. Other pixels may hold anything.
        initial_codes: Codes to start from.
        positive: Whether to forbid negative codes.
        l2: The weight of the elastic net's squared penalty.
        groups: An integer for each atom. The penalty becomes `l1 · Σ‖z_g‖₂` over the groups, at
            each position, so that the atoms of a group are used together or not at all.
        padding: `"valid"` keeps atoms inside a signal, for `t − k + 1` positions. `"full"` lets
            them overhang, for `t + k − 1`, and fits the border as well as the middle.

    Examples:
        >>> result = sparse_code([[1.0]], [[10.0]], l1=2)
        >>> round(result.codes.item(), 4), result.converged
        (0.09, True)
    """
    x, mask = _arguments.signals(x, mask)
    dictionary = complete("dictionary", dictionary).astype("float64")
    _arguments.check_shapes(x, dictionary, _checks.choice("padding", padding, ("valid", "full")))
    l1, groups = _arguments.penalties(l1, groups, len(dictionary))
    problem = Lasso(
        x=x,
        dictionary=dictionary,
        l1=l1,
        l2=_checks.number("l2", l2),
        positive=bool(positive),
        groups=groups,
        padding=padding if x.ndim > 2 else "valid",
        mask=mask,
        start=_arguments.start(initial_codes, code_shape(x, dictionary, padding)),
        tolerance=_checks.positive("tolerance", tolerance),
        max_iterations=_checks.integer("max_iterations", max_iterations),
    )
    found = _solve(problem, _checks.choice("method", method, _METHODS))
    iterations, missed = int(found.iterations.max(initial=0)), np.sum(~found.solved)
    if missed:
        advice = (
            "Raise `max_iterations` or `tolerance`, or go on from `initial_codes`"
            if iterations >= max_iterations
            else "Rounding allows no closer proof: raise `tolerance` or `l1`"
        )
        warnings.warn(
            f"sparse_code did not reach tolerance={tolerance} for {missed} of {len(x)} samples in "
            f"{iterations} iterations; the result's `gap` says how close each came. {advice}.",
            ConvergenceWarning,
            stacklevel=2,
        )
    return SparseCodeResult(found.codes, found.objective, iterations, not missed, found.gap)
