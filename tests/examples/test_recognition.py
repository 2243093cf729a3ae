import importlib
import inspect
import json

import keras
import numpy as np
import pytest
from support import ROOT, array, example_marks

from keras_contrast import data, layers, scripts, training
from keras_contrast._fingerprint import describe
from keras_contrast.training._protocol.notation import parse_protocol

pytestmark = example_marks
ROWS = [(table, row) for table, count in ((1, 11), (2, 11), (3, 2)) for row in range(1, count + 1)]
IMAGES = np.random.default_rng(0).random((2, 32, 32, 3), "float32"), np.arange(2)
ENCODERS = {"lista": layers.LISTAEncoder, "tanh": layers.TanhEncoder}
POOLS = {"max": layers.MaxPool, "average": layers.AvgPool, "pyramid": layers.PyramidAvgPool}


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module


@pytest.fixture
def untrained(script):
    """The network of a row as it is before training, with the row and its budget."""
    tables = script("parts.paper_tables")
    split = script("splits").Split(IMAGES, IMAGES, 2)

    def create(table, number, **changes):
        row = tables.find_row(table, number)
        budget = tables.budget(table, row, **changes)
        return tables.network(table, row, split, budget, 0, 0.4), row, budget

    return create


@pytest.mark.parametrize(
    ("table", "number", "changes"),
    [
        *((*row, {}) for row in ROWS),
        (1, 6, {"classifier": "logistic"}),
        (1, 3, {"epochs": 3, "patches": 9, "dropout": 0.2}),
        (2, 11, {"epochs": 3, "patches": 9, "dropout": 0.0, "chroma_offset": 3.0}),
    ],
    ids=str,
)
def test_the_examples_and_the_benchmark_train_a_row_alike(
    table, number, changes, untrained, script, monkeypatch
):
    model, row, budget = untrained(table, number, **changes)
    for stage in model.stages:
        assert type(stage.encoder) is ENCODERS[row.encoder]
        assert (stage.normalization is not None) == row.normalize
        assert stage.lambda_l1 == 0.4 * ("L1" in row.protocol)
    assert type(model.stages[-1].pooling) is POOLS[row.pooling]

    signature, calls = inspect.signature(training.fit_protocol), []

    def record(*args, **kwargs):
        call = signature.bind(*args, **kwargs)
        call.apply_defaults()
        given = call.arguments
        parse_protocol(given["protocol"], len(given["model"].stages))
        if isinstance(given["pretraining"], training.Pretraining):
            given["pretraining"] = [given["pretraining"]] * len(given["model"].stages)
        calls.append(describe({**given, "checkpoint_dir": None}))

    monkeypatch.setattr(training, "fit_protocol", record)
    script("parts.paper_tables").train(model, row, IMAGES, budget)

    name, flags = ("cifar10", []) if table == 2 else ("caltech101", ["--table", str(table)])
    flags += [f"--{key.replace('_', '-')}={value}" for key, value in changes.items()]
    loaded = script(name)
    parser = scripts.recognition_parser(None, name)
    parser.add_argument("--table", type=int)
    own_row = (loaded.ROWS if table == 2 else loaded.TABLES[table])[number - 1]
    loaded.train_row(own_row, IMAGES, 2, parser.parse_args([*flags, "--output", "unused"]))
    assert own_row == row
    assert calls[0] == calls[1]


@pytest.mark.parametrize(
    ("table", "number", "options"),
    [
        (1, 11, "--epochs 1 --patches 8"),
        (2, 4, "--epochs 4"),
        (2, 11, "--epochs 4 --patches 8"),
    ],
)
def test_a_row_learns_at_full_size(table, number, options, example, stripes, untrained):
    x, y, _ = data.load_labelled(stripes, size=32, limit=12)
    if table == 2:
        np.savez("tiny.npz", x_train=x[::2], y_train=y[::2], x_test=x[1::2], y_test=y[1::2])
    else:
        np.savez("tiny.npz", x_train=x, y_train=y)
    command = "cifar10" if table == 2 else "caltech101 --per-class 4"
    folder = example(f"{command} --data tiny.npz --row {number} {options}")
    assert json.loads((folder / "result.json").read_text())["accuracy"] == 100
    # Random filters would tell these classes apart too.
    trained = keras.saving.load_model(folder / "model.keras", compile=False)
    for before, after in zip(untrained(table, number)[0].stages, trained.stages, strict=True):
        assert not np.allclose(array(before.encoder.kernel), array(after.encoder.kernel))
    assert list(folder.glob("stage-1*.png"))


@pytest.mark.parametrize("name", ["cifar10", "caltech101"])
def test_the_best_recipes_learn_and_save_a_model_for_raw_pixels(example, name):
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


def test_caltech_validation_images_are_in_no_split(tmp_path, script):
    x, y, _ = data.sample_textures(16, per_class=10)
    np.savez(path := tmp_path / "tiny.npz", x_train=x, y_train=y)
    first, second = (script("splits").caltech101(str(path), 4, seed) for seed in (0, 1))
    assert np.array_equal(first.validation[0], second.validation[0])
    assert not np.array_equal(first.train[0], second.train[0])
    parts = (second.train, second.validation, second.test)
    assert [len(labels) for _, labels in parts] == [12, 6, 12]
    assert len({image.tobytes() for images, _ in parts for image in images}) == 30


def test_the_papers_classifier_is_on_offer(script):
    tables = script("parts.paper_tables")
    assert tables.budget(1, tables.find_row(1, 6), classifier="logistic", epochs=3).ridges is None
    with pytest.raises(ValueError, match="--classifier ridge does not apply"):
        tables.budget(2, tables.find_row(2, 1), classifier="ridge")
