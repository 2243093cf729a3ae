import warnings
from typing import Any, Self

import numpy as np
from sklearn import exceptions
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.preprocessing import normalize
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from keras_contrast import _checks, solvers
from keras_contrast._batches.values import unmasked
from keras_contrast._types import Array

FLOATS = [np.float64, np.float32]
_ALGORITHMS = "lasso_lars", "lasso_cd", "omp", "threshold"


class ConvergenceWarning(exceptions.ConvergenceWarning, solvers.ConvergenceWarning):
    """A filter for scikit-learn's class catches it, and so does one for the solvers'."""


def lasso(x: Array, atoms: Array, alpha: float, **options: Any) -> solvers.SparseCodeResult:
    """`solvers.sparse_code`, whose own warning would advise arguments that estimators lack."""
    with warnings.catch_warnings(action="ignore", category=solvers.ConvergenceWarning):
        return solvers.sparse_code(x, atoms, 2 * alpha, **options)


def warn_unsolved(argument: str) -> None:
    message = f"Some codes are not proven to be the best ones. Raise `{argument}`."
    warnings.warn(message, ConvergenceWarning, stacklevel=2)


class Coding(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Transforming with the atoms that `_atoms` gives."""

    transform_algorithm: str
    transform_n_nonzero_coefs: int | None
    transform_alpha: float | None
    transform_max_iter: int
    split_sign: bool
    positive_code: bool
    components_: Array

    def _atoms(self) -> Array:
        check_is_fitted(self)
        return self.components_

    def _default_alpha(self) -> float:
        return 1.0

    def _check_coding(self) -> None:
        _checks.choice("transform_algorithm", self.transform_algorithm, _ALGORITHMS)
        _checks.integer("transform_max_iter", self.transform_max_iter)
        if self.transform_alpha is not None:
            _checks.number("transform_alpha", self.transform_alpha)
        if self.transform_n_nonzero_coefs is not None:
            _checks.integer("transform_n_nonzero_coefs", self.transform_n_nonzero_coefs)
        if self.positive_code and self.transform_algorithm == "omp":
            raise _checks.invalid("transform_algorithm", "omp", "another with `positive_code`")

    def _encode(self, x: Array, atoms: Array) -> Array:
        if self.transform_algorithm == "omp":
            nonzeros = self.transform_n_nonzero_coefs or max(x.shape[1] // 10, 1)
            return solvers.omp(x, atoms, nonzeros=nonzeros).codes
        alpha = self._default_alpha() if self.transform_alpha is None else self.transform_alpha
        if self.transform_algorithm == "threshold":
            products = x @ atoms.T.astype(x.dtype)
            return products - products.clip(None if self.positive_code else -alpha, float(alpha))
        limit = self.transform_max_iter
        found = lasso(x, atoms, alpha, positive=self.positive_code, max_iterations=limit)
        if not found.converged:
            warn_unsolved("transform_max_iter" if found.iterations >= limit else "transform_alpha")
        return found.codes

    def transform(self, X: Any) -> Array:
        """The codes of `X`, `(n, components)`, or twice as wide with `split_sign`."""
        atoms = self._atoms()
        self._check_coding()
        x = validate_data(self, unmasked("X", X), dtype=FLOATS, reset=False)
        check_width(x, atoms)
        codes = self._encode(x, atoms)
        return np.hstack([codes.clip(0), (-codes).clip(0)]) if self.split_sign else codes

    def inverse_transform(self, X: Any) -> Array:
        """The samples that the codes `X` stand for."""
        atoms, codes = self._atoms(), check_array(X, dtype=FLOATS)
        if codes.shape[1] != self._n_features_out:
            raise _checks.invalid("X.shape", codes.shape, f"(n, {self._n_features_out})")
        if self.split_sign:
            codes = codes[:, : len(atoms)] - codes[:, len(atoms) :]
        return solvers.decode(codes, atoms)

    @property
    def n_components_(self) -> int:
        return len(self._atoms())

    @property
    def _n_features_out(self) -> int:
        return self.n_components_ * (2 if self.split_sign else 1)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def check_width(x: Array, atoms: Array) -> None:
    if x.shape[1] != atoms.shape[1]:
        raise ValueError(
            f"`X` must be as wide as the dictionary. Received: X has {x.shape[1]} features, and "
            f"the atoms have {atoms.shape[1]}"
        )


class SparseCoder(Coding):
    """Codes for a fixed dictionary, like `sklearn.decomposition.SparseCoder`.

    Args:
        dictionary: `(components, features)`, which needs no `fit`. Without it, `fit` takes its
            samples, at unit length, as the atoms.
        transform_algorithm: `"omp"`; `"lasso_lars"` or `"lasso_cd"`, which both minimise
            `½‖x − z @ dictionary‖² + transform_alpha · ‖z‖₁` with `solvers.sparse_code`; or
            `"threshold"`, which shrinks the inner products by `transform_alpha`.
        transform_n_nonzero_coefs: Atoms for each sample under `"omp"`; by default a tenth of the
            features.
        transform_alpha: The penalty or threshold; 1 by default.
        split_sign: Whether to give the positive and the negative parts as separate features.
        n_jobs: Ignored. The environment's `NUMBA_NUM_THREADS` limits the threads.
        positive_code: Whether to forbid negative codes. Not for `"omp"`.
        transform_max_iter: The lasso's `max_iterations`.

    Examples:
        >>> coder = SparseCoder(np.eye(2), transform_algorithm="lasso_cd", transform_alpha=1)
        >>> coder.transform([[3.0, 0.5]]).round(6)
        array([[2., 0.]])
    """

    def __init__(
        self,
        dictionary: Any = None,
        *,
        transform_algorithm: str = "omp",
        transform_n_nonzero_coefs: int | None = None,
        transform_alpha: float | None = None,
        split_sign: bool = False,
        n_jobs: int | None = None,
        positive_code: bool = False,
        transform_max_iter: int = 1000,
    ) -> None:
        self.dictionary = dictionary
        self.transform_algorithm = transform_algorithm
        self.transform_n_nonzero_coefs = transform_n_nonzero_coefs
        self.transform_alpha = transform_alpha
        self.split_sign = split_sign
        self.n_jobs = n_jobs
        self.positive_code = positive_code
        self.transform_max_iter = transform_max_iter

    def _atoms(self) -> Array:
        if self.dictionary is None:
            return super()._atoms()
        return check_array(self.dictionary, dtype=FLOATS, input_name="dictionary")

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check `X` and the arguments, and take the atoms from `X` if there is no dictionary."""
        self._check_coding()
        x = validate_data(self, unmasked("X", X), dtype=FLOATS)
        self.components_ = normalize(x) if self.dictionary is None else self._atoms()
        check_width(x, self.components_)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = self.dictionary is None
        return tags
