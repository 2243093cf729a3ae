"""Layers that behave like Keras's own."""

from keras_contrast.layers.abs_rectifier import AbsRectifier
from keras_contrast.layers.energy_pooling import EnergyPooling
from keras_contrast.layers.gray_contrast_norm import GrayContrastNorm
from keras_contrast.layers.learned_nonlinearity import LearnedNonlinearity
from keras_contrast.layers.lista_encoder import LISTAEncoder
from keras_contrast.layers.local_contrast_norm import LocalContrastNorm
from keras_contrast.layers.pooling import AvgPool, MaxPool
from keras_contrast.layers.pyramid_avg_pool import PyramidAvgPool
from keras_contrast.layers.smooth_shrink import SmoothShrink
from keras_contrast.layers.sparse_state import SparseState
from keras_contrast.layers.symmetric_logistic import SymmetricLogistic
from keras_contrast.layers.tanh_encoder import TanhEncoder
from keras_contrast.layers.threshold_power import ThresholdPower
from keras_contrast.layers.unrolled_lista import UnrolledLISTA
from keras_contrast.layers.whitening import Whitening
from keras_contrast.layers.yuv_contrast_norm import YUVContrastNorm

__all__ = [
    "AbsRectifier",
    "AvgPool",
    "EnergyPooling",
    "GrayContrastNorm",
    "LISTAEncoder",
    "LearnedNonlinearity",
    "LocalContrastNorm",
    "MaxPool",
    "PyramidAvgPool",
    "SmoothShrink",
    "SparseState",
    "SymmetricLogistic",
    "TanhEncoder",
    "ThresholdPower",
    "UnrolledLISTA",
    "Whitening",
    "YUVContrastNorm",
]
