"""Layers that behave like Keras's own."""

from keras_contrast.layers.abs_rectifier import AbsRectifier
from keras_contrast.layers.bounded_resizing import BoundedResizing
from keras_contrast.layers.classifier_head import ClassifierHead
from keras_contrast.layers.energy_pooling import EnergyPooling
from keras_contrast.layers.exemplar_similarity import ExemplarSimilarity
from keras_contrast.layers.gaussian_pool import GaussianPool
from keras_contrast.layers.gray_contrast_norm import GrayContrastNorm
from keras_contrast.layers.invariant_projection import InvariantProjection
from keras_contrast.layers.learned_nonlinearity import LearnedNonlinearity
from keras_contrast.layers.linear_encoder import LinearEncoder
from keras_contrast.layers.lista_encoder import LISTAEncoder
from keras_contrast.layers.local_contrast_norm import LocalContrastNorm
from keras_contrast.layers.orientation_pool import OrientationPool
from keras_contrast.layers.oriented_encoder import OrientedEncoder
from keras_contrast.layers.patch_whitening import PatchWhitening
from keras_contrast.layers.pooling import AvgPool, MaxPool
from keras_contrast.layers.power_norm import PowerNorm
from keras_contrast.layers.pyramid_avg_pool import PyramidAvgPool
from keras_contrast.layers.pyramid_max_pool import PyramidMaxPool
from keras_contrast.layers.random_shift import RandomShift
from keras_contrast.layers.smooth_shrink import SmoothShrink
from keras_contrast.layers.sparse_state import SparseState
from keras_contrast.layers.symmetric_logistic import SymmetricLogistic
from keras_contrast.layers.tanh_encoder import TanhEncoder
from keras_contrast.layers.threshold_power import ThresholdPower
from keras_contrast.layers.two_sided_rectifier import TwoSidedRectifier
from keras_contrast.layers.unrolled_lista import UnrolledLISTA
from keras_contrast.layers.whitening import Whitening
from keras_contrast.layers.yuv_contrast_norm import YUVContrastNorm

__all__ = [
    "AbsRectifier",
    "AvgPool",
    "BoundedResizing",
    "ClassifierHead",
    "EnergyPooling",
    "ExemplarSimilarity",
    "GaussianPool",
    "GrayContrastNorm",
    "InvariantProjection",
    "LISTAEncoder",
    "LearnedNonlinearity",
    "LinearEncoder",
    "LocalContrastNorm",
    "MaxPool",
    "OrientationPool",
    "OrientedEncoder",
    "PatchWhitening",
    "PowerNorm",
    "PyramidAvgPool",
    "PyramidMaxPool",
    "RandomShift",
    "SmoothShrink",
    "SparseState",
    "SymmetricLogistic",
    "TanhEncoder",
    "ThresholdPower",
    "TwoSidedRectifier",
    "UnrolledLISTA",
    "Whitening",
    "YUVContrastNorm",
]
