"""The training procedures of the two papers."""

from keras_contrast.training._callbacks import ParameterChangeStopping
from keras_contrast.training._pretraining import Pretraining
from keras_contrast.training._protocol import fit_protocol
from keras_contrast.training._ridge import fit_ridge_classifier
from keras_contrast.training._transfer import transfer_filters

__all__ = [
    "ParameterChangeStopping",
    "Pretraining",
    "fit_protocol",
    "fit_ridge_classifier",
    "transfer_filters",
]
