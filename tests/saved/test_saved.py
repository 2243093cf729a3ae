"""Files written on TensorFlow by released versions must load, whole, on every backend."""

import re
import shutil
import zipfile

import keras
import numpy as np
import pytest
from catalogue import IMAGES
from numpy.testing import assert_allclose
from saved.write import FOLDER, RUNS, state
from support import BACKEND, array, call, run_python

import keras_contrast as kc

FILES = sorted(FOLDER.glob("*.keras"))


@pytest.mark.eager
@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
@pytest.mark.on("tensorflow", "jax", "torch")
def test_loads_whole_and_trains_on(path):
    with np.load(path.with_suffix(".npz")) as arrays:
        model, expected = keras.saving.load_model(path), dict(arrays)
    outputs = keras.tree.flatten(call(model, expected["x"]))[0]
    assert_allclose(array(outputs), expected["outputs"], 1e-4, 1e-4)
    # Weights that a file predates stay at zero.
    assert_allclose(np.trim_zeros(state(model)), np.trim_zeros(expected["state"]), 1e-6)
    steps = int(array(model.optimizer.iterations))
    model.fit(expected["x"], expected.get("y"), batch_size=64, verbose=0)
    assert int(array(model.optimizer.iterations)) == steps + 1 > 1


def with_modules_moved(path, folder):
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(folder / path.name, "w") as new:
        for name in old.namelist():
            moved = re.sub(rb'"module": "keras_contrast[^"]*"', b'"module": "gone"', old.read(name))
            new.writestr(name, moved)
    return folder / path.name


@pytest.mark.on("tensorflow")
def test_the_files_cover_every_public_class_wherever_its_module_lies(tmp_path):
    moved = [with_modules_moved(path, tmp_path) for path in FILES]
    models = [keras.saving.load_model(path, compile=False) for path in moved]
    found = {type(layer).__name__ for model in models for layer in model._flatten_layers()}
    public = {name for name in kc.layers.__all__ + kc.models.__all__ if name[0].isupper()}
    # A noise model is no layer, and no file holds one.
    assert found >= public - {"NoiseModel"}


@pytest.mark.parametrize("name", RUNS)
@pytest.mark.on("tensorflow", "torch")
def test_a_checkpoint_resumes(name, tmp_path):
    model = RUNS[name](shutil.copytree(FOLDER / name, tmp_path / name))
    assert_allclose(array(model(IMAGES)), np.load(FOLDER / f"{name}.npy"), atol=1e-5)


@pytest.mark.skipif(BACKEND == "tensorflow", reason="the committed files cover this direction")
@pytest.mark.on("jax")
def test_what_this_backend_saves_loads_on_tensorflow(tmp_path):
    for path in FILES:
        keras.saving.load_model(path).save(tmp_path / path.name)
        shutil.copy(path.with_suffix(".npz"), tmp_path)
    script = """
import pathlib, keras, keras_contrast, numpy as np
for path in pathlib.Path().glob("*.keras"):
    expected = np.load(path.with_suffix(".npz"))
    outputs = keras.tree.flatten(keras.saving.load_model(path)(expected["x"]))[0]
    np.testing.assert_allclose(outputs, expected["outputs"], 1e-4, 1e-4)
"""
    run_python("-c", script, cwd=tmp_path, KERAS_BACKEND="tensorflow")
