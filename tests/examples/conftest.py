import runpy
import shutil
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

    It runs in this process, which spares importing TensorFlow.
    """
    monkeypatch.chdir(tmp_path)

    def run(command, *more):
        name, *arguments = command.split()
        script = shutil.copy(EXAMPLES / f"{name}.py", tmp_path)
        with monkeypatch.context() as patch:
            for neighbour in [*EXAMPLES.glob("*.py"), *(ROOT / "benchmarks").glob("*.py")]:
                patch.setitem(sys.modules, neighbour.stem, None)
            patch.setattr(sys, "argv", [str(script), *arguments, *map(str, more)])
            runpy.run_path(str(script), run_name="__main__")
        return tmp_path / "outputs" / name

    return run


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
def stripes(tmp_path_factory):
    """A folder with two classes that only their orientation tells apart, of mixed sizes."""
    random, images = np.random.default_rng(0), []
    for number in range(40):
        side = random.integers(32, 40)
        wave = np.sin(np.indices((side, side))[number % 2] * 0.8 + random.uniform(0, 2 * np.pi))
        images.append(0.5 + 0.3 * wave[..., None] + random.uniform(-0.1, 0.1, (side, side, 3)))
    return save_as_users_do(
        tmp_path_factory.mktemp("my stripes é"), images, ["flat", "upright"] * 20
    )
