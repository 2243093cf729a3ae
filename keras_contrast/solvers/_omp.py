import warnings
from typing import Any

import numpy as np

from keras_contrast import _checks
from keras_contrast._batches.values import complete
from keras_contrast.solvers import _arguments
from keras_contrast.solvers._problem import NEGLIGIBLE
from keras_contrast.solvers._result import ConvergenceWarning, SparseCodeResult


def omp(
    x: Any,
    dictionary: Any,
    *,
    nonzeros: int | None = None,
    error: float | None = None,
    mask: Any = None,
) -> SparseCodeResult:
    """Code each row of `x` greedily, by orthogonal matching pursuit.

    Each step adds the atom that leaves the smallest residual once all the codes are fitted again.
    A row stops at `nonzeros` atoms or within `error`, whichever comes first, or when no atom helps.

    Args:
        x: `(n, features)`. The masked entries of a masked array count as not observed.
        dictionary: `(atoms, features)`. Atoms may have any length.
        nonzeros: The most atoms for a row.
        error: The squared residual `‖x − z @ dictionary‖²` that is small enough.
        mask: True where `x` is observed; broadcast to its shape.

    Returns:
        The `objective` is the squared residual. A greedy choice proves nothing about the best
        one, so `gap` equals it. `converged` is false, with a warning, if a row ran out of useful
        atoms before it reached either limit.

    Examples:
        >>> omp([[3.0, 0.1, -2.0]], np.eye(3), nonzeros=2).codes
        array([[ 3.,  0., -2.]])
    """
    x, mask = _arguments.signals(x, mask)
    dictionary = complete("dictionary", dictionary).astype("float64")
    if x.ndim != 2 or dictionary.shape[1:] != x.shape[1:] or not dictionary.size:
        raise ValueError(
            "`x` and `dictionary` must be (n, features) and (atoms, features). "
            f"Received: x.shape={x.shape}, dictionary.shape={dictionary.shape}"
        )
    if nonzeros is None and error is None:
        raise ValueError("`omp` needs `nonzeros` or `error`. Received: neither")
    most = np.inf if nonzeros is None else _checks.integer("nonzeros", nonzeros)
    goal = 0.0 if error is None else _checks.number("error", error)

    from keras_contrast.solvers import _cpu

    found = _cpu.omp(x, dictionary, mask, int(min(most, *dictionary.shape)), goal)
    missed = 0
    if error is not None:
        short = np.flatnonzero((found.objective > goal) & (found.iterations < most))
        energy = np.square(x[short], dtype="float64").sum(1)
        missed = int(np.sum(found.objective[short] > NEGLIGIBLE * energy))
    if missed:
        warnings.warn(
            f"omp did not reach error={error} for {missed} of {len(x)} samples, as the atoms do "
            "not span them. Raise `error`, or add atoms.",
            ConvergenceWarning,
            stacklevel=2,
        )
    iterations = int(found.iterations.max(initial=0))
    return SparseCodeResult(found.codes, found.objective, iterations, not missed, found.gap)
