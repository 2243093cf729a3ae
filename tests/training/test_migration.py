"""Runs and searches that a release left halfway go on, and others are still refused."""

import contextlib
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from saved import interrupted
from saved.interrupted import FLAGS, FOLDER, RUNS, X
from support import array

from keras_contrast import tuning

pytestmark = pytest.mark.eager
same_python = pytest.mark.skipif(
    sys.version_info[:2] != interrupted.PYTHON, reason="functions are known by their bytecode"
)
MARKS = {
    "functions": [pytest.mark.on("tensorflow"), same_python],
    "augmented": [pytest.mark.on("tensorflow")],
}
CASES = [
    pytest.param(path.with_suffix(""), marks=MARKS.get(path.stem, pytest.mark.on("torch")))
    for path in sorted(FOLDER.glob("*/*.npy"))
]


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def record(folder):
    return json.loads((folder / "progress.json").read_bytes())


@pytest.mark.parametrize("saved", CASES, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_run_goes_on_as_its_release_would_have(saved, tmp_path):
    run, folder = RUNS[saved.name][0], shutil.copytree(saved, tmp_path / "run")
    before = files(folder)
    with pytest.raises(ValueError, match=r"differs in (data|x|unlabelled)"):
        run(folder, X / 2)
    assert files(folder) == before
    unchecked = pytest.warns(UserWarning, match="cannot be checked for changes in data")
    with unchecked if saved.name == "augmented" else contextlib.nullcontext():
        outputs, again = (array(run(folder)(X)) for _ in range(2))
    assert_allclose(again, outputs, atol=1e-6)
    assert record(folder)["format"] == 3
    if (saved.parent.name, saved.name) == ("2", "connected"):
        # That release learned atoms without the table, so the last encoder has started again.
        assert len(record(folder)["phases"]["pretraining_2"]["history"]["loss"]) == 2
        assert record(folder)["phases"]["pretraining_1"] == record(saved)["phases"]["pretraining_1"]
    else:
        assert_allclose(outputs, np.load(saved.with_suffix(".npy")), atol=2e-4)


@pytest.mark.on("torch")
def test_the_directory_of_another_kind_of_run_is_refused(tmp_path):
    runs = {"1/plain": interrupted.layerwise, "2/layerwise": interrupted.plain}
    for name, run in runs.items():
        with pytest.raises(ValueError, match="differs in"):
            run(shutil.copytree(FOLDER / name, tmp_path / name))


@pytest.mark.on("torch")
@pytest.mark.parametrize("version", "12")
def test_a_kill_during_the_migration_loses_nothing(version, tmp_path, monkeypatch):
    def die(path, text, encoding):
        path.write_bytes(b"torn")
        raise KeyboardInterrupt

    folder = shutil.copytree(FOLDER / version / "plain", tmp_path / "run")
    before = files(folder)
    monkeypatch.setattr(Path, "write_text", die)
    with pytest.raises(KeyboardInterrupt):
        interrupted.plain(folder)
    assert files(folder) == before


@same_python
@pytest.mark.on("tensorflow")
@pytest.mark.parametrize("version", "23")
def test_a_changed_variable_of_a_function_is_refused(version, tmp_path, monkeypatch):
    monkeypatch.setattr(FLAGS, "gain", 3.0)
    with pytest.raises(ValueError, match=r"model.functions\[0\].reads.FLAGS.gain \(was 2.0"):
        interrupted.functions(shutil.copytree(FOLDER / version / "functions", tmp_path / "run"))
    with pytest.raises(ValueError, match=r"score.reads.FLAGS.gain \(was 2.0"):
        interrupted.search(shutil.copytree(FOLDER / version / "search", tmp_path / "search"), 2)


@same_python
@pytest.mark.on("tensorflow")
@pytest.mark.parametrize("version", "23")
def test_a_search_with_functions_and_a_data_set_goes_on(version, tmp_path):
    folder = shutil.copytree(FOLDER / version / "search", tmp_path / "search")
    first, record = folder / "trials/trial_0/trial.json", folder / "search.json"
    finished, old_record = first.read_bytes(), record.read_bytes()
    # Format 2 kept the definition of a data set, and not its samples.
    unchecked = pytest.warns(UserWarning, match="cannot be checked for changes in x")
    for _ in range(2):
        # The second time is as after a kill between the trials' records and the search's.
        record.write_bytes(old_record)
        with unchecked if version == "2" else contextlib.nullcontext():
            tuner = interrupted.search(folder, 2)
    assert tuning.trial_scores(tuner, "lambda_l1")[0].tolist() == [1, 2]
    assert first.read_bytes() == finished
    with pytest.raises(ValueError, match=r"differs in x\.samples"):
        interrupted.search(folder, 2, X / 2)
