import errno

import keras
import numpy as np
import pytest
from catalogue import MODELS, PATCHES

from keras_contrast.models._base.saving import SavesWhole
from keras_contrast.models._base.sliding import Sequential
from keras_contrast.models.features import Functional

pytestmark = pytest.mark.on("torch")


def built(name="Recognizer"):
    model = MODELS[name][0]()
    model.build(PATCHES.shape)
    return model


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def fill_the_disk(monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(keras.layers.Layer, "save_own_variables", full)


@pytest.mark.parametrize(
    ("method", "name", "options"),
    [
        ("save", "model.keras", {}),
        ("save", "folder", {"zipped": False}),
        ("save_weights", "model.weights.h5", {}),
        ("save_weights", "model.weights.json", {"max_shard_size": 1}),
    ],
)
def test_a_save_replaces_the_earlier_one_or_leaves_it_whole(
    method, name, options, tmp_path, monkeypatch
):
    first, second = built(), built()
    for model in (first, second):
        getattr(model, method)(tmp_path / name, **options)
    if method == "save":
        first = keras.saving.load_model(tmp_path / name)
    else:
        first.load_weights(tmp_path / name)
    np.testing.assert_array_equal(first.get_weights()[0], second.get_weights()[0])
    before = contents(tmp_path)
    fill_the_disk(monkeypatch)
    with pytest.raises(OSError, match="No space"):
        getattr(built(), method)(tmp_path / name, **options)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", MODELS)
def test_every_model_saves_whole(name):
    assert isinstance(MODELS[name][0](), SavesWhole)


@pytest.mark.parametrize("answer", ["y", "n"])
def test_without_overwrite_the_user_decides(answer, tmp_path, monkeypatch):
    (path := tmp_path / "model.keras").write_bytes(b"earlier")
    monkeypatch.setattr("builtins.input", lambda question: answer)
    built().save(path, overwrite=False)
    assert (path.read_bytes() == b"earlier") == (answer == "n")


@pytest.mark.parametrize("twins", [(keras.Model, Functional), (keras.Sequential, Sequential)])
def test_weights_saved_from_a_stock_model_load_into_its_safe_twin(twins, tmp_path):
    def holder(kind):
        inputs, dense = keras.Input((2,)), keras.layers.Dense(2)
        arguments = [[dense]] if issubclass(kind, keras.Sequential) else [inputs, dense(inputs)]
        return keras.Sequential([keras.Input((2,)), kind(*arguments)])

    stock, ours = map(holder, twins)
    stock.save_weights(tmp_path / "model.weights.h5")
    ours.load_weights(tmp_path / "model.weights.h5")
    np.testing.assert_array_equal(ours.get_weights()[0], stock.get_weights()[0])
    assert isinstance(ours.layers[0], SavesWhole)
