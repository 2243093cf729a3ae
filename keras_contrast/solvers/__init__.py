"""Sparse coding of patches and images with a given dictionary."""

from keras_contrast.solvers._sparse_code import (
    ConvergenceWarning,
    SparseCodeResult,
    decode,
    sparse_code,
)

__all__ = ["ConvergenceWarning", "SparseCodeResult", "decode", "sparse_code"]
