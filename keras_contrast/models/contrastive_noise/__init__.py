"""Features learned by telling natural images from noise."""

from keras_contrast.models.contrastive_noise._model import ContrastiveNoise

__all__ = ["ContrastiveNoise"]
