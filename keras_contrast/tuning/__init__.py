"""Searches for λ_L1, u0 and DPSD's penalties with keras-tuner."""

from keras_contrast.tuning._hypermodels import (
    ContrastiveNoiseHyperModel,
    DPSDHyperModel,
    RecognizerHyperModel,
)
from keras_contrast.tuning._search import search, trial_scores

__all__ = [
    "ContrastiveNoiseHyperModel",
    "DPSDHyperModel",
    "RecognizerHyperModel",
    "search",
    "trial_scores",
]
