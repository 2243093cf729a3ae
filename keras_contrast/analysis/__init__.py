"""What learned features keep of their input, and what they look like."""

from keras_contrast.analysis.gabors import GaborFits, fit_gabors
from keras_contrast.analysis.inversion import invert

__all__ = ["GaborFits", "fit_gabors", "invert"]
