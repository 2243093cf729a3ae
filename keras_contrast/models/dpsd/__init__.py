"""A dictionary and an encoder that predicts its sparse codes."""

from keras_contrast.models.dpsd._model import DPSD

__all__ = ["DPSD"]
