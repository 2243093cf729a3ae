"""Exact coding of many small signals by Numba kernels. Importing this loads Numba."""

from keras_contrast.solvers._cpu.driver import lasso, omp

__all__ = ["lasso", "omp"]
