"""Registration for `.keras` files."""

from typing import Any, TypeVar

import keras

from keras_contrast._types import Config

T = TypeVar("T")


def serializable(target: T) -> T:
    """Let saved models load without `custom_objects`. The package name is part of the format."""
    return keras.saving.register_keras_serializable(package="keras_contrast")(target)


def serialized(value: Any) -> Any:
    return keras.saving.serialize_keras_object(value)


def deserialized(config: Config, *keys: str) -> Config:
    """`config` with the objects under `keys` rebuilt."""
    return {**config, **{key: keras.saving.deserialize_keras_object(config[key]) for key in keys}}
