"""A sparse coder that removes noise, and its trained weights."""

from keras_contrast.models.denoiser._model import Denoiser, pretrained_denoiser

__all__ = ["Denoiser", "pretrained_denoiser"]
