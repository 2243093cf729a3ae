"""Pre-training without labels, classifiers in closed form, and the papers' procedures."""

from keras_contrast._callbacks import ParameterChangeStopping
from keras_contrast.training._pretraining.clustering import kmeans_filters
from keras_contrast.training._pretraining.layerwise import pretrain
from keras_contrast.training._pretraining.sparse import Pretraining
from keras_contrast.training._protocol.fitting import fit_protocol
from keras_contrast.training._ridge.choice import FeatureChoice, choose_features
from keras_contrast.training._ridge.classifier import fit_ridge_classifier
from keras_contrast.training._transfer import transfer_filters

__all__ = [
    "FeatureChoice",
    "ParameterChangeStopping",
    "Pretraining",
    "choose_features",
    "fit_protocol",
    "fit_ridge_classifier",
    "kmeans_filters",
    "pretrain",
    "transfer_filters",
]
