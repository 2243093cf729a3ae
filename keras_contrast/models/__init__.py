"""Models that train through plain `compile` and `fit`."""

from keras_contrast.models.contrastive_noise import ContrastiveNoise
from keras_contrast.models.denoiser import Denoiser, NoiseModel, estimate_noise, pretrained_denoiser
from keras_contrast.models.dpsd import DPSD
from keras_contrast.models.features import feature_network
from keras_contrast.models.networks import caltech101_network, cifar10_network, inversion_network
from keras_contrast.models.novelty_detector import NoveltyDetector
from keras_contrast.models.pooled_scorer import PooledScorer
from keras_contrast.models.recognizer import Recognizer
from keras_contrast.models.stage import Stage

__all__ = [
    "DPSD",
    "ContrastiveNoise",
    "Denoiser",
    "NoiseModel",
    "NoveltyDetector",
    "PooledScorer",
    "Recognizer",
    "Stage",
    "caltech101_network",
    "cifar10_network",
    "estimate_noise",
    "feature_network",
    "inversion_network",
    "pretrained_denoiser",
]
