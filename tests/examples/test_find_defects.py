import csv
import shutil

import keras
import pytest
from support import example_marks

pytestmark = example_marks


def table(folder):
    with (folder / "scores.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_the_damaged_textures_come_first(example):
    folder = example("find_defects --steps 400")
    rows = table(folder)
    assert sum("good" in row["file"] for row in rows[:8]) <= 1
    assert (folder / "heat_maps.png").exists()
    threshold = keras.saving.load_model(folder / "model.keras").threshold
    assert all(int(row["novel"]) == (float(row["score"]) > threshold) for row in rows)


@pytest.mark.eager
def test_file_names_stay_text_and_results_are_kept(example, stripes, tmp_path):
    names = ["=1+1.jpg", "-é, 2.jpg", "$x$.jpg"]
    (tmp_path / "new").mkdir()
    for name in names:
        shutil.copy(stripes / "flat" / "0.JPG", tmp_path / "new" / name)
    command = ["find_defects --size 16 --steps 1 --test new --data", stripes]
    assert {row["file"] for row in table(example(*command))} == {f"./{name}" for name in names}
    with pytest.raises(SystemExit):
        example(*command)
    with pytest.raises(SystemExit, match="needs 99 good images"):
        example(*command, "--overwrite", "--false-alarm-rate", 0.01)
