import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from keras_contrast import _batches, _checks
from keras_contrast._ops.synthesis import synthesize
from keras_contrast._types import Array
from keras_contrast.solvers._pieces import PieceSolver

# ADMM on images inverts a matrix over the channels at every frequency.
_MOST_ADMM_CHANNELS = 8
_PIECES_AT_ONCE = 3


class ConvergenceWarning(UserWarning):
    """`sparse_code` ran out of iterations before it reached its tolerance."""


class SparseCodeResult(NamedTuple):
    """What `sparse_code` found.

    Attributes:
        codes: `(n, atoms)`, or `(n, h − kh + 1, w − kw + 1, atoms)` for images.
        objective: `(n,)`, the objective of each sample at `codes`.
        iterations: The most iterations that any sample took.
        converged: Whether the tolerance was reached.
    """

    codes: Array
    objective: Array
    iterations: int
    converged: bool


def _finite(name: str, values: Array) -> Array:
    if not np.isfinite(values).all():
        raise ValueError(f"`{name}` must be finite. Received: NaN or infinite values")
    return values


def _code_shape(x: Array, dictionary: Array) -> tuple[int, ...]:
    if x.ndim in (2, 4) and x.ndim == dictionary.ndim and dictionary.size:
        sides = np.subtract(x.shape[1:-1], dictionary.shape[1:-1]).astype(int) + 1
        if x.shape[-1] == dictionary.shape[-1] and (sides > 0).all():
            return (len(x), *sides.tolist(), len(dictionary))
    raise ValueError(
        "`x` and `dictionary` must be (n, features) and (atoms, features), or (n, h, w, c) and "
        "(atoms, kh, kw, c) with atoms no larger than the images. "
        f"Received: x.shape={x.shape}, dictionary.shape={dictionary.shape}"
    )


def _observed(mask: Any, shape: tuple[int, ...]) -> Array:
    mask = _batches.to_numpy(mask)
    if not np.isin(mask, (0, 1)).all():
        raise ValueError("`mask` must be boolean. Received: values other than 0 and 1")
    try:
        return np.broadcast_to(mask.astype(bool), shape)
    except ValueError:
        raise _checks.invalid("mask.shape", mask.shape, f"broadcastable to {shape}") from None


def sparse_code(
    x: Any,
    dictionary: Any,
    l1: float,
    *,
    method: str = "auto",
    tolerance: float = 1e-4,
    max_iterations: int = 1000,
    mask: Any = None,
    initial_codes: Any = None,
) -> SparseCodeResult:
    """Minimise `‖x − z @ dictionary‖² + l1 · ‖z‖₁` for each sample of `x`.

    There is no factor ½, so the penalty of scikit-learn, SPAMS and SPORCO is `l1 / 2`. For
    images, the codes have the size of a valid convolution and `decode` is its transpose.

    Args:
        x: `(n, features)`, or images `(n, h, w, c)`.
        dictionary: `(atoms, features)`, or `(atoms, kh, kw, c)`. Atoms may have any length.
        l1: The weight of the penalty, at least 0.
        method: `"admm"`, `"fista"`, `"ista"`, or `"auto"` for the fastest.
        tolerance: The excess of the objective over its minimum, relative to the objective, at
            which to stop. It holds for the total and on average over samples. The excess is
            extrapolated from the objective's progress; float32 resolves it down to about 1e-6.
        max_iterations: When to give up, with a `ConvergenceWarning`.
        mask: True where `x` is observed; broadcast to its shape. Other pixels may hold anything.
        initial_codes: Codes to start from.

    Examples:
        >>> result = sparse_code([[1.0]], [[10.0]], l1=2)
        >>> round(result.codes.item(), 4), result.converged
        (0.09, True)
    """
    x = _batches.to_numpy(x).astype("float32", copy=False)
    dictionary = _finite("dictionary", _batches.to_numpy(dictionary).astype("float64"))
    l1, tolerance = _checks.number("l1", l1), _checks.positive("tolerance", tolerance)
    max_iterations = _checks.integer("max_iterations", max_iterations)
    shape = _code_shape(x, dictionary)
    if _checks.choice("method", method, ("auto", "admm", "fista", "ista")) == "auto":
        method = "admm" if x.ndim == 2 or x.shape[-1] <= _MOST_ADMM_CHANNELS else "fista"
    if mask is not None:
        mask = _observed(mask, x.shape)
        x = np.where(mask, x, 0)
    _finite("x", x)
    if initial_codes is not None:
        initial_codes = _finite("initial_codes", _batches.to_numpy(initial_codes))
        if initial_codes.shape != shape:
            raise _checks.invalid("initial_codes.shape", initial_codes.shape, str(shape))

    solver = PieceSolver(dictionary, l1, x.shape[1:], method, masked=mask is not None)
    codes, objective = np.empty(shape, "float32"), np.empty(len(x))

    def solve(first: int) -> tuple[int, bool]:
        rows = slice(first, first + solver.size)
        codes[rows], objective[rows], spent, enough = solver.solve(
            x[rows],
            None if mask is None else mask[rows],
            None if initial_codes is None else initial_codes[rows],
            tolerance,
            max_iterations,
        )
        return spent, enough

    # A piece's operations are too small to keep the cores busy, so several pieces run at once.
    with ThreadPoolExecutor(_PIECES_AT_ONCE) as pool:
        outcomes = list(pool.map(solve, range(0, len(x), solver.size)))
    iterations = max((spent for spent, _ in outcomes), default=0)
    converged = all(enough for _, enough in outcomes)
    if not converged:
        warnings.warn(
            f"sparse_code did not reach tolerance={tolerance} in {max_iterations} iterations of "
            f"{method}. Raise `max_iterations` or `tolerance`, or go on from `initial_codes`.",
            ConvergenceWarning,
            stacklevel=2,
        )
    return SparseCodeResult(codes, objective, iterations, converged)


def decode(codes: Any, dictionary: Any) -> Array:
    """The signals that `codes` stand for: `codes @ dictionary`, or its convolutional form.

    Examples:
        >>> decode(np.ones((1, 4, 4, 2)), np.ones((2, 3, 3, 1))).shape
        (1, 6, 6, 1)
    """
    codes, dictionary = (_batches.to_numpy(a).astype("float32") for a in (codes, dictionary))
    if (
        codes.ndim != dictionary.ndim
        or codes.ndim not in (2, 4)
        or codes.shape[-1] != len(dictionary)
    ):
        raise _checks.invalid("codes.shape", codes.shape, f"of codes for {dictionary.shape} atoms")
    return _batches.to_numpy(synthesize(*map(ops.convert_to_tensor, (codes, dictionary))))
