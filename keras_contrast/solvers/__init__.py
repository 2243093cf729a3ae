"""Sparse coding of patches, signals and images with a given dictionary."""

from keras_contrast.solvers._decode import decode
from keras_contrast.solvers._omp import omp
from keras_contrast.solvers._result import ConvergenceWarning, SparseCodeResult
from keras_contrast.solvers._sparse_code import sparse_code

__all__ = ["ConvergenceWarning", "SparseCodeResult", "decode", "omp", "sparse_code"]
