"""A sparse coder that removes noise, its trained weights, and the measurement of noise."""

from keras_contrast.models.denoiser._estimation import estimate_noise
from keras_contrast.models.denoiser._model import Denoiser, pretrained_denoiser
from keras_contrast.models.denoiser._noise_model import NoiseModel

__all__ = ["Denoiser", "NoiseModel", "estimate_noise", "pretrained_denoiser"]
