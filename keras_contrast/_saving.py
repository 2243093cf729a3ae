"""Registration for `.keras` files."""

from typing import TypeVar

import keras

T = TypeVar("T")


def serializable(target: T) -> T:
    """Let saved models load without `custom_objects`. The package name is part of the format."""
    return keras.saving.register_keras_serializable(package="keras_contrast")(target)
