"""Keras 3 layers and models that learn image features."""

__version__ = "0.1.0"
