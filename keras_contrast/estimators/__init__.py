"""Sparse coding and dictionary learning as scikit-learn transformers.

They take scikit-learn's arguments and its `alpha`, which is half of the solvers' `l1`.
"""

from keras_contrast.estimators._coder import SparseCoder
from keras_contrast.estimators._learning import DictionaryLearning

__all__ = ["DictionaryLearning", "SparseCoder"]
