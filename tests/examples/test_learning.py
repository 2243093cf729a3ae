"""The short examples learn something from a user's folder, and draw it."""

import re

import keras
import numpy as np
from support import array, example_marks

from keras_contrast import data

pytestmark = example_marks


def test_drop_in_classifier(example, textures):
    folder = example("drop_in_classifier --epochs 12 --data", textures)
    x, y, _ = data.sample_textures(32, per_class=20, split="test")
    model = keras.saving.load_model(folder / "model.keras", compile=False)
    assert np.mean(array(model(x.repeat(3, -1))).argmax(1) == y) > 0.6


def test_contrastive_features(example, pictures, printed):
    example("contrastive_features --epochs 6 --data", pictures, PATCHES=5000, BATCH=500)
    assert printed(r"further patches: (\S+)%").item() < 40


def test_dpsd(example, pictures, printed):
    example("dpsd --epochs 3 --data", pictures, PATCHES=2048)
    assert printed(r"explain (\S+)%").item() > 30


def test_inversion(example, pictures, printed):
    example("inversion --data", pictures, PROTOCOL="RR", IMAGES=1, STEPS=15)
    # The starting noise gives about 0. The network with normalisation needs many more steps.
    _, without_normalization = printed(r"the input's by (\S+)")
    assert without_normalization > 0.25


def test_the_tour_does_its_three_jobs(example, capsys):
    folder = example("tour --patches 500 --epochs 12")
    assert len(list(folder.glob("tour-*.png"))) == 3
    report = capsys.readouterr().out
    before, after = map(float, re.findall(r"(\S+) dB", report))
    learned, raw = map(int, re.findall(r"(\d+)%", report))
    assert after > before + 10
    assert learned > raw + 20
    assert "stained bricks: defect found" in report
