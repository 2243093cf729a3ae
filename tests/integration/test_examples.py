import json
import re
import runpy
import sys

import keras
import numpy as np
import pytest
from PIL import Image
from support import ROOT, run_python, tensorflow_only

from keras_contrast import _backend, data

pytestmark = [tensorflow_only, pytest.mark.slow]
EXAMPLES = ROOT / "examples"


@pytest.fixture
def example(monkeypatch, tmp_path):
    """Runs an example in this process, which spares importing TensorFlow each time."""
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.chdir(tmp_path)

    def run(command, *more):
        name, *arguments = command.split()
        monkeypatch.setattr(sys, "argv", [f"{name}.py", *arguments, *map(str, more)])
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        return tmp_path / "outputs" / name

    return run


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    """Two classes of pictures in mixed sizes and modes, with a stray file."""
    folder = tmp_path_factory.mktemp("my pictures é")
    for number, image in enumerate(data.sample_photographs(grey=False)):
        (folder / "ab"[number % 2]).mkdir(exist_ok=True)
        picture = Image.fromarray(np.uint8(255 * image)).reduce(3)
        picture.convert(["RGB", "L", "CMYK"][number % 3]).save(
            folder / "ab"[number % 2] / f"{number}.JPG"
        )
    (folder / "a" / ".DS_Store").write_text("")
    return folder


@pytest.mark.parametrize(
    ("command", "figure"),
    [
        ("demo --patches 2000", "filters.png"),
        ("drop_in_classifier --size 16", "accuracy.png"),
        ("contrastive_features --patches 2000 --pooled --colour", "pools.png"),
        ("dpsd --patches 512 --labelled", "dictionary.png"),
        ("tune_u0 --patches 1250 --trials 2", "search.png"),
        ("tune_lambda_l1 --size 12 --trials 2 --tuner random", "search.png"),
        ("restore_photograph --patches 512 --size 32", "restored.png"),
        ("inversion --patches 64 --images 2 --steps 2", "inversion.png"),
    ],
)
def test_runs_on_a_users_folder(example, pictures, command, figure):
    assert (example(command, "--epochs", 1, "--data", pictures) / figure).stat().st_size > 1000


def test_earlier_results_are_kept(example):
    command = "drop_in_classifier --size 8 --epochs 1"
    model = example(command) / "model.keras"
    before = model.read_bytes()
    with pytest.raises(SystemExit, match=r"holds earlier results; pass --overwrite"):
        example(command, "--output", model.parent)
    example(command)
    assert model.read_bytes() == before
    assert (model.parent.with_name("drop_in_classifier-2") / "model.keras").exists()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("demo --data no/such/folder", "no/such/folder"),
        ("drop_in_classifier --size 4", r"kernel_size=\(7, 7\)"),
        ("dpsd --l1 -1", "l1=-1"),
        ("cifar10 --row 12", "has 11 rows"),
        ("cifar10 --recipe best --row 2", "--row does not apply"),
        ("cifar10 --row 3 --patches 8", "--patches does not apply"),
        ("cifar10 --row 3 --lambda-l1 1", "--lambda-l1 does not apply"),
        ("caltech101 --row 6 --chroma-offset 3", "--chroma-offset does not apply"),
        ("caltech101 --row 6 --epochs 2", "--epochs does not apply"),
        ("caltech101 --recipe best --epochs 2", "--epochs does not apply"),
    ],
)
def test_a_mistake_ends_with_one_line(example, command, message):
    with pytest.raises(SystemExit, match=message) as stop:
        example(command)
    assert "\n" not in str(stop.value)


ROWS = [(table, row) for table, count in ((1, 11), (2, 11), (3, 2)) for row in range(1, count + 1)]


@pytest.mark.parametrize(("table", "row"), ROWS)
def test_every_row_of_the_tables_runs(example, pictures, table, row, monkeypatch):
    # Compiling 24 networks for one step each would take most of the suite's time.
    monkeypatch.setattr(_backend, "should_add_xla", lambda model: False)
    if table == 2:
        x, y, _ = data.sample_textures(32, per_class=1)
        np.savez("tiny.npz", x_train=x, y_train=y, x_test=x, y_test=y)
        command = ["cifar10 --data tiny.npz"]
    else:
        command = [f"caltech101 --table {table} --per-class 1 --data", pictures]
    protocol = runpy.run_path(str(EXAMPLES / "paper_tables.py"))["find_row"](table, row).protocol
    command += ["--epochs", 1] * (table == 2 or "+" in protocol)
    command += ["--patches", 8] * (protocol[0] != "R")
    folder = example(*command, "--row", row)
    assert 0 <= json.loads((folder / "result.json").read_text())["accuracy"] <= 100
    assert list(folder.glob("stage-1*.png"))


@pytest.mark.parametrize("name", ["cifar10", "caltech101"])
def test_the_best_recipes_learn_and_save_a_model_for_raw_pixels(example, name, monkeypatch):
    monkeypatch.setattr(_backend, "should_add_xla", lambda model: False)
    if name == "cifar10":
        x, y, _ = data.sample_textures(32, per_class=32)
        np.savez("tiny.npz", x_train=x, y_train=y, x_test=x, y_test=y)
        options = "--epochs 25"
    else:
        x, y, _ = data.sample_textures(128, per_class=7)
        np.savez("tiny.npz", x_train=x, y_train=y)
        options = "--per-class 3"
    folder = example(f"{name} --recipe best --data tiny.npz --width 16 {options}")
    assert json.loads((folder / "result.json").read_text())["accuracy"] > 60
    raw = x.repeat(3, -1) if name == "cifar10" else data.letterbox(x)
    model = keras.saving.load_model(folder / "model.keras")
    assert (model.predict_on_batch(raw).argmax(1) == y).mean() > 0.6


def test_caltech_validation_images_are_in_no_split(example):
    x, y, _ = data.sample_textures(16, per_class=10)
    np.savez("tiny.npz", x_train=x, y_train=y)
    load = runpy.run_path(str(EXAMPLES / "splits.py"))["caltech101"]
    first, second = (load("tiny.npz", 4, seed) for seed in (0, 1))
    assert np.array_equal(first.validation[0], second.validation[0])
    assert not np.array_equal(first.train[0], second.train[0])
    parts = (second.train, second.validation, second.test)
    assert [len(labels) for _, labels in parts] == [12, 6, 12]
    assert len({image.tobytes() for images, _ in parts for image in images}) == 30


def test_two_workers_end_with_the_same_dictionary(tmp_path):
    options = ["--patches", 512, "--epochs", 1, "--output", tmp_path]
    output = run_python(EXAMPLES / "multi_worker_dpsd.py", *options).stdout
    first, second = re.findall(r"dictionary: (\d+\.\d{4})", output)
    assert first == second
    assert (tmp_path / "dictionary.png").exists()


def test_a_chief_and_two_workers_share_a_search(tmp_path):
    options = ["--patches", 1250, "--epochs", 1, "--trials", 3, "--output", tmp_path]
    run_python(EXAMPLES / "distributed_search.py", *options)
    assert len(json.loads((tmp_path / "errors.json").read_text())) == 3
