from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.preprocessing import normalize
from sklearn.utils import check_random_state, gen_batches
from sklearn.utils.validation import check_array, validate_data

from keras_contrast import _checks
from keras_contrast._batches.values import unmasked
from keras_contrast._types import Array
from keras_contrast.estimators._coder import FLOATS, Coding, lasso, warn_unsolved

# A batch's weight in the running sums grows like its number to this power.
_FORGETTING = 10


class _Progress:
    """The running sums ZᵀZ and ZᵀX, the batches in them, and the source of random numbers."""

    def __init__(self, atoms: Array, random: np.random.RandomState) -> None:
        self.products, self.targets = np.zeros((len(atoms),) * 2), np.zeros(atoms.shape)
        self.updates, self.random = 0, random

    def add(self, codes: Array, batch: Array, keep: bool) -> None:
        self.updates += 1
        kept = (1 - 1 / self.updates) ** _FORGETTING if keep else 0
        self.products = kept * self.products + codes.T @ codes
        self.targets = kept * self.targets + codes.T @ batch


class DictionaryLearning(Coding):
    """Minimise `½‖X − ZD‖² + alpha · ‖Z‖₁` over codes and atoms of at most unit length.

    Like `sklearn.decomposition.DictionaryLearning`, it alternates between the best codes and a
    sweep over the atoms. With `batch_size` it does so for each batch, on running sums (Mairal et
    al., 2010), which is much quicker on many samples, and `partial_fit` does the same for data that
    exceed memory. The arguments that start with `transform_`, and `split_sign`,
    `positive_code` and `n_jobs`, are those of `SparseCoder`.

    Args:
        n_components: The number of atoms; by default that of the features.
        alpha: The weight of the penalty, and the default of `transform_alpha`.
        max_iter: The most passes over the samples.
        tol: Stop when a pass lowers the objective by less than this share.
        fit_algorithm: `"lars"` or `"cd"`. Both use `solvers.sparse_code`.
        code_init: Codes from which the first pass starts.
        dict_init: Atoms to start from; by default random samples.
        callback: Called after each pass with a dict of `iteration`, `dictionary` and `error`.
        verbose: Whether to print each pass's objective.
        random_state: Seeds the first atoms and the order of the samples.
        positive_dict: Whether to forbid negative values in the atoms.
        batch_size: Samples for each update of the atoms; by default all.

    Attributes:
        components_: The atoms, `(n_components, features)`.
        error_: The objective in each pass.
        n_iter_: The number of passes.

    Examples:
        >>> x = np.random.default_rng(0).normal(size=(40, 6))
        >>> DictionaryLearning(8, alpha=0.5, max_iter=5).fit_transform(x).shape
        (40, 8)
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        alpha: float = 1.0,
        max_iter: int = 1000,
        tol: float = 1e-8,
        fit_algorithm: str = "lars",
        transform_algorithm: str = "omp",
        transform_n_nonzero_coefs: int | None = None,
        transform_alpha: float | None = None,
        n_jobs: int | None = None,
        code_init: Any = None,
        dict_init: Any = None,
        callback: Callable[[dict[str, Any]], object] | None = None,
        verbose: bool = False,
        split_sign: bool = False,
        random_state: Any = None,
        positive_code: bool = False,
        positive_dict: bool = False,
        transform_max_iter: int = 1000,
        batch_size: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.alpha = alpha
        self.max_iter = max_iter
        self.tol = tol
        self.fit_algorithm = fit_algorithm
        self.transform_algorithm = transform_algorithm
        self.transform_n_nonzero_coefs = transform_n_nonzero_coefs
        self.transform_alpha = transform_alpha
        self.n_jobs = n_jobs
        self.code_init = code_init
        self.dict_init = dict_init
        self.callback = callback
        self.verbose = verbose
        self.split_sign = split_sign
        self.random_state = random_state
        self.positive_code = positive_code
        self.positive_dict = positive_dict
        self.transform_max_iter = transform_max_iter
        self.batch_size = batch_size

    def _default_alpha(self) -> float:
        return self.alpha

    def _as_atoms(self, rows: Array, random: np.random.RandomState) -> Array:
        """`rows` at unit length. A little noise tells repeated ones apart and fills empty ones."""
        atoms = normalize(rows) + 0.01 * normalize(random.standard_normal(rows.shape))
        return normalize(np.abs(atoms) if self.positive_dict else atoms)

    def _first_atoms(self, x: Array, random: np.random.RandomState) -> Array:
        count = self.n_components
        count = None if count is None else _checks.integer("n_components", count)
        if self.dict_init is None:
            return self._as_atoms(
                x[np.resize(random.permutation(len(x)), count or x.shape[1])], random
            )
        atoms = check_array(self.dict_init, dtype=np.float64, input_name="dict_init")
        if atoms.shape != (expected := (count or len(atoms), x.shape[1])):
            raise _checks.invalid("dict_init.shape", atoms.shape, str(expected))
        return self._constrained(atoms)

    def _constrained(self, atoms: Array) -> Array:
        atoms = atoms.clip(0) if self.positive_dict else atoms
        return atoms / np.sqrt(np.maximum((atoms * atoms).sum(-1, keepdims=True), 1))

    def _sweep(self, atoms: Array, products: Array, targets: Array) -> None:
        """Give each used atom in turn its best value, from the sums ZᵀZ and ZᵀX."""
        for k in np.flatnonzero(products.diagonal()):
            change = (targets[k] - products[k] @ atoms) / products[k, k]
            atoms[k] = self._constrained(atoms[k] + change)

    def _samples(self, X: Any, reset: bool) -> Array:
        self._check_coding()
        _checks.choice("fit_algorithm", self.fit_algorithm, ("lars", "cd"))
        _checks.number("alpha", self.alpha)
        x: Array = validate_data(self, unmasked("X", X), dtype=FLOATS, reset=reset)
        return x

    def _pass(self, x: Array, atoms: Array, *, start: Array | None = None, whole: bool) -> float:
        """Update `atoms` from each batch of `x`, which may be the `whole` data. Gives the error."""
        size = len(x) if self.batch_size is None else _checks.integer("batch_size", self.batch_size)
        progress, error, solved = self._progress, 0.0, True
        order = progress.random.permutation(len(x))
        for rows in gen_batches(len(x), size):
            batch, first = x[order[rows]], None if start is None else start[order[rows]]
            found = lasso(
                batch, atoms, self.alpha, positive=self.positive_code, initial_codes=first
            )
            error, solved = error + found.objective.sum() / 2, solved and found.converged
            progress.add(found.codes, batch, keep=size < len(x) or not whole)
            self._sweep(atoms, progress.products, progress.targets)
            # Atoms that nothing uses start again from the samples that cost the most.
            if len(unused := np.flatnonzero(progress.products.diagonal() == 0)[: len(batch)]):
                worst = np.argsort(-found.objective)[: len(unused)]
                atoms[unused] = self._as_atoms(batch[worst], progress.random)
        if not solved:
            warn_unsolved("alpha")
        return error

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the atoms from `X`, `(n, features)`."""
        x, tol = self._samples(X, reset=True), _checks.number("tol", self.tol)
        random = check_random_state(self.random_state)
        atoms, errors = self._first_atoms(x, random), []
        start = None if self.code_init is None else check_array(self.code_init)
        if start is not None and start.shape != (len(x), len(atoms)):
            raise _checks.invalid("code_init.shape", start.shape, str((len(x), len(atoms))))
        self._progress = _Progress(atoms, random)
        for iteration in range(_checks.integer("max_iter", self.max_iter)):
            error = self._pass(x, atoms, start=None if iteration else start, whole=True)
            errors.append(error)
            if self.verbose:
                print(f"Pass {iteration + 1}: objective {error:.6g}")
            if self.callback is not None:
                self.callback({"iteration": iteration, "dictionary": atoms.copy(), "error": error})
            if iteration and errors[-2] - error <= tol * error:
                break
        self.components_, self.error_, self.n_iter_ = atoms.astype(x.dtype), errors, len(errors)
        return self

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Go on learning with one pass over `X`, a part of the data, in batches of `batch_size`.

        It adds an entry to `error_`. `max_iter`, `tol`, `code_init`, `callback` and `verbose`
        apply only to `fit`.
        """
        fitted = hasattr(self, "components_")
        x, random = self._samples(X, reset=not fitted), check_random_state(self.random_state)
        atoms = self.components_.astype("float64") if fitted else self._first_atoms(x, random)
        # An earlier release's pickle has atoms, but no sums.
        if not (fitted and hasattr(self, "_progress")):
            self._progress = _Progress(atoms, random)
        errors = [*getattr(self, "error_", []), self._pass(x, atoms, whole=False)]
        self.components_, self.error_, self.n_iter_ = atoms.astype(x.dtype), errors, len(errors)
        return self
