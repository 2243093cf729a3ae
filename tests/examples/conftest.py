import re
import runpy
import sys

import keras
import numpy as np
import pytest
from PIL import Image
from support import ROOT

from keras_contrast import data

EXAMPLES = ROOT / "examples"


@pytest.fixture
def example(monkeypatch, tmp_path):
    """Runs a copy of an example, alone in its folder, and gives the folder of its results.

    Keywords replace the constants at its top. It runs in this process, which spares importing
    TensorFlow, and must draw a figure.
    """
    monkeypatch.chdir(tmp_path)

    def run(command, *more, **constants):
        name, *arguments = command.split()
        source = (EXAMPLES / f"{name}.py").read_text("utf-8")
        assert all(re.search(rf"^[A-Z_0-9, ]*\b{key}\b.* = ", source, re.M) for key in constants)
        changes = "".join(f"{key} = {value!r}\n" for key, value in constants.items())
        script = tmp_path / f"{name}.py"
        script.write_text(source.replace("\nparser = ", f"\n{changes}parser = "), "utf-8")
        monkeypatch.setattr(sys, "argv", [str(script), *arguments, *map(str, more)])
        try:
            runpy.run_path(str(script), run_name="__main__")
        except SystemExit as stop:
            if stop.code:
                raise
        (folder,) = (tmp_path / "outputs").iterdir()
        drawn = [np.std(data.read_image(figure)) > 0.04 for figure in folder.glob("*.png")]
        assert set(drawn) == {True}
        return folder

    return run


@pytest.fixture
def printed(capsys):
    """The numbers that a pattern finds in what was printed."""
    return lambda pattern: np.array(re.findall(pattern, capsys.readouterr().out), float)


@pytest.fixture
def histories(monkeypatch):
    """The logs of every call to `fit`, in order."""
    logs, begin = [], keras.callbacks.History.on_train_begin

    def record(callback, *arguments):
        begin(callback, *arguments)
        logs.append(callback.history)

    monkeypatch.setattr(keras.callbacks.History, "on_train_begin", record)
    return logs


def save_as_users_do(folder, images, classes):
    """Class folders of JPEGs in mixed modes, with a stray file."""
    for number, (image, name) in enumerate(zip(images, classes, strict=True)):
        (folder / name).mkdir(exist_ok=True)
        picture = Image.fromarray(np.uint8(255 * image)).convert(["RGB", "L", "CMYK"][number % 3])
        picture.save(folder / name / f"{number}.JPG", quality=95)
    (folder / name / ".DS_Store").write_text("")
    return folder


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    """A folder with two classes of photographs, of mixed sizes."""
    images = [data.fit_longest_side(image, 192) for image in data.sample_photographs(grey=False)]
    return save_as_users_do(tmp_path_factory.mktemp("my pictures é"), images, "ababab")


@pytest.fixture(scope="session")
def textures(tmp_path_factory):
    """A folder with three classes."""
    x, y, names = data.sample_textures(32, per_class=30)
    classes = [names[label] for label in y]
    return save_as_users_do(tmp_path_factory.mktemp("my textures é"), x[..., 0], classes)
