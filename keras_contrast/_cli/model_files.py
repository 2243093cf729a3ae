"""Reading and writing `.keras` files."""

import zipfile
from pathlib import Path

import keras

import keras_contrast.models  # noqa: F401 (it registers the classes)
from keras_contrast._cli.problems import InputError
from keras_contrast._writing import replacing


def save(model: keras.Model, path: Path) -> None:
    with replacing(path) as draft:
        model.save(draft)
    print(f"Wrote {path}")


def load(path: Path) -> keras.Model:
    if path.suffix != ".keras" or not zipfile.is_zipfile(path):
        raise InputError(f"--model {path} is not a whole .keras file.")
    try:
        return keras.saving.load_model(path, compile=False)
    except Exception as error:  # Keras raises what it likes on a damaged or foreign file.
        cause = str(error).partition("\n")[0][:200]
        raise InputError(f"Cannot load --model {path}: {cause}") from error
