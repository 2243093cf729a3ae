"""Stages of features under a linear classifier."""

from keras_contrast.models.recognizer._model import Recognizer

__all__ = ["Recognizer"]
