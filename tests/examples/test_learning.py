"""The short examples learn something from a user's folder, and draw it."""

import re

import keras
import numpy as np
import pytest
from PIL import Image
from support import array, example_marks

from keras_contrast import data

pytestmark = example_marks


def assert_drawn(path):
    with Image.open(path) as figure:
        assert np.std(figure.convert("L")) > 10


def saved(folder):
    return keras.saving.load_model(folder / "model.keras", compile=False)


def printed(pattern, capsys):
    return np.array(re.findall(pattern, capsys.readouterr().out), float)


@pytest.mark.compiled
def test_demo(example, pictures, histories):
    assert_drawn(example("demo --patches 5000 --epochs 3 --data", pictures) / "filters.png")
    contrastive, sparse = histories
    assert contrastive["val_error_rate"][-1] < 0.42
    assert sparse["reconstruction"][-1] < 0.9 * sparse["reconstruction"][0]


def test_drop_in_classifier(example, stripes):
    folder = example("drop_in_classifier --size 16 --epochs 20 --data", stripes)
    assert_drawn(folder / "accuracy.png")
    x, y, _ = data.load_labelled(stripes, size=16)
    assert np.mean(array(saved(folder)(x)).argmax(1) == y) > 0.9


def test_contrastive_features(example, pictures, histories):
    command = "contrastive_features --patches 5000 --epochs 6 --pooled --colour --data"
    folder = example(command, pictures)
    assert_drawn(folder / "pools.png")
    assert saved(folder).features.shape[1:] == (14, 14, 3)
    assert histories[0]["val_error_rate"][-1] < 0.42


def test_dpsd_with_labels(example, stripes, capsys):
    folder = example("dpsd --patches 2048 --epochs 3 --labelled --data", stripes)
    assert_drawn(folder / "dictionary.png")
    assert printed(r"held-out patches: ([\d.]+)%", capsys).item() > 85


def test_inversion(example, pictures, capsys):
    folder = example("inversion --protocol RR --images 1 --steps 15 --data", pictures)
    assert_drawn(folder / "inversion.png")
    # The starting noise gives about 0. The network with normalisation needs many more steps.
    _, without_normalization = printed(r"the input's by (-?[\d.]+)", capsys)
    assert without_normalization > 0.25


def test_the_tour_does_its_three_jobs(example, capsys):
    folder = example("tour --patches 500 --epochs 12")
    for job in ("denoising", "features", "defects"):
        assert_drawn(folder / f"tour-{job}.png")
    report = capsys.readouterr().out
    before, after = map(float, re.findall(r"(\S+) dB", report))
    learned, raw = map(int, re.findall(r"(\d+)%", report))
    assert after > before + 10
    assert learned > raw + 20
    assert "stained bricks: defect found" in report
