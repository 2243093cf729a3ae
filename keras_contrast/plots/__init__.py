"""Figures from arrays.

Each function returns a matplotlib `Figure`; call its `savefig`. New figures are not registered
with pyplot, so they need no display and no closing. Pass `ax` to draw into a figure of your own.
Titles and names appear as written, never as mathtext.
"""

from keras_contrast.plots._curves import learning_curves, nonlinearity_curve, search_curve
from keras_contrast.plots._distributions import (
    probability_histograms,
    score_boxes,
    similarity_histogram,
)
from keras_contrast.plots._filters import filter_sheet, pooled_filters
from keras_contrast.plots._heat_maps import heat_maps
from keras_contrast.plots._images import image_rows
from keras_contrast.plots._noise import noise_curves

__all__ = [
    "filter_sheet",
    "heat_maps",
    "image_rows",
    "learning_curves",
    "noise_curves",
    "nonlinearity_curve",
    "pooled_filters",
    "probability_histograms",
    "score_boxes",
    "search_curve",
    "similarity_histogram",
]
