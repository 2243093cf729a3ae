"""The splits, rows and best recipes behind the recognition results."""

import importlib

import keras
import numpy as np
import pytest
from support import ROOT, array

from keras_contrast import data, layers
from keras_contrast.training._protocol.notation import parse_protocol

pytestmark = pytest.mark.on("torch")
IMAGES = np.random.default_rng(0).random((2, 32, 32, 3), "float32"), np.arange(2)
ENCODERS = {"lista": layers.LISTAEncoder, "tanh": layers.TanhEncoder}
POOLS = {"max": layers.MaxPool, "average": layers.AvgPool, "pyramid": layers.PyramidAvgPool}


@pytest.fixture
def benchmark_module(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module


@pytest.fixture
def tables(benchmark_module):
    return benchmark_module("parts.paper_tables")


@pytest.mark.parametrize("name", ["best_recipes", "recognition"])
def test_a_script_finds_its_parts(name, benchmark_module):
    assert callable(benchmark_module(name).measure)


@pytest.mark.parametrize("table", [1, 2, 3])
def test_each_row_gets_its_network(table, tables):
    split = tables.splits.Split(IMAGES, IMAGES, 2)
    for row in tables.TABLES[table]:
        model = tables.network(table, row, split, tables.budget(table, row), 0, 0.4)
        parse_protocol(row.protocol, len(model.stages))
        for stage in model.stages:
            assert type(stage.encoder) is ENCODERS[row.encoder]
            assert (stage.normalization is not None) == row.normalize
            assert stage.lambda_l1 == 0.4 * ("L1" in row.protocol)
        assert type(model.stages[-1].pooling) is POOLS[row.pooling]


def test_a_row_learns_and_draws_its_filters(tables, tmp_path):
    x, y, _ = data.sample_textures(32, per_class=4)
    split = tables.splits.Split((x.repeat(3, -1), y), None, 3)
    row = tables.find_row(2, 5)
    budget = tables.budget(2, row, patches=8, epochs=4, dropout=0.0)
    model = tables.network(2, row, split, budget, 0, 0.0)
    tables.train(model, row, split.train, budget, verbose=0)
    assert tables.splits.score(model, split.train) > 80
    tables.draw_filters(model, tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {f"stage-1-{c}.png" for c in "YUV"}


@pytest.mark.parametrize("name", ["cifar10", "caltech101"])
def test_the_best_recipes_learn_and_save_a_model_for_raw_pixels(name, benchmark_module, tmp_path):
    if name == "cifar10":
        x, y, _ = data.sample_textures(32, per_class=16)
        x, options = x.repeat(3, -1), {"epochs": 25, "checkpoint_dir": None}
    else:
        x, y, _ = data.sample_textures(128, per_class=3)
        x, options = data.letterbox(x), {}
    model = benchmark_module(f"parts.best_{name}").train((x, y), 3, width=16, seed=0, **options)
    model.save(tmp_path / "model.keras")
    saved = keras.saving.load_model(tmp_path / "model.keras", compile=False)
    assert (array(saved(x)).argmax(1) == y).mean() > 0.6


def test_caltech_validation_images_are_in_no_split(tables, tmp_path):
    x, y, _ = data.sample_textures(16, per_class=10)
    np.savez(path := tmp_path / "tiny.npz", x_train=x, y_train=y)
    first, second = (tables.splits.caltech101(str(path), 4, seed) for seed in (0, 1))
    assert np.array_equal(first.validation[0], second.validation[0])
    assert not np.array_equal(first.train[0], second.train[0])
    parts = (second.train, second.validation, second.test)
    assert [len(labels) for _, labels in parts] == [12, 6, 12]
    assert len({image.tobytes() for images, _ in parts for image in images}) == 30


def test_the_papers_classifier_is_on_offer(tables):
    assert tables.budget(1, tables.find_row(1, 6), classifier="logistic", epochs=3).ridges is None
    with pytest.raises(ValueError, match="--classifier ridge does not apply"):
        tables.budget(2, tables.find_row(2, 1), classifier="ridge")


def test_cells_smooth_the_classifier_of_table_3(tables):
    x, y, _ = data.sample_textures(32, per_class=2)
    row = tables.find_row(3, 1)._replace(protocol="RR")
    budget = tables.budget(3, row, cells=7)
    model = tables.network(3, row, tables.splits.Split((x, y), None, 3), budget, 0, 0.0)
    tables.train(model, row, (x, y), budget, verbose=0)
    assert model.classifier.kernel.shape == (7 * 7 * 128, 3)
    assert tables.splits.score(model, (x, y)) == 100
