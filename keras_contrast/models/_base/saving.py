"""Saving so that a failure leaves the earlier file whole."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras

from keras_contrast._writing import replacing


def _write(save: Callable[..., None], filepath: Any, overwrite: bool) -> None:
    # Only a local path can be renamed.
    if not isinstance(filepath, str | os.PathLike) or "://" in str(filepath):
        return save(filepath, overwrite)
    question = f"{filepath} already exists. Overwrite it? [y/n] "
    if overwrite or not Path(filepath).exists() or input(question).strip().lower() == "y":
        Path(filepath).parent.mkdir(parents=True, exist_ok=True)
        with replacing(filepath) as draft:
            save(draft, True)
    return None


class SavesWhole:
    """List it before `keras.Model` among the bases of a subclassed or a functional model."""

    def save(self, filepath: Any, overwrite: bool = True, *args: Any, **kwargs: Any) -> None:
        """As in Keras, but a failure leaves the earlier file whole."""
        save = keras.saving.save_model
        _write(lambda *where: save(self, *where, *args, **kwargs), filepath, overwrite)

    def save_weights(
        self, filepath: Any, overwrite: bool = True, *args: Any, **kwargs: Any
    ) -> None:
        """As in Keras, but a failure leaves the earlier file whole."""
        save = keras.saving.save_weights
        _write(lambda *where: save(self, *where, *args, **kwargs), filepath, overwrite)
