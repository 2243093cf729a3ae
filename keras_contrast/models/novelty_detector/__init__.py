"""Defects found after seeing good images alone."""

from keras_contrast.models.novelty_detector._model import NoveltyDetector

__all__ = ["NoveltyDetector"]
