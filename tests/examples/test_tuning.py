"""An untrained model is at chance in each of these: 33% accuracy, or an error of 50%."""

import keras
import numpy as np
from support import array, example_marks

from keras_contrast import data

pytestmark = example_marks


def test_lambda_l1_buys_zeros(example, printed):
    folder = example("tune_lambda_l1 --epochs 3", LAMBDAS=[0.0, 3.0])
    (plain, penalised) = printed(r": (\S+)% accuracy, (\S+)% zeros")
    assert min(plain[0], penalised[0]) > 60
    assert penalised[1] > plain[1] + 10
    x, y, _ = data.sample_textures(32, per_class=30, split="test")
    model = keras.saving.load_model(folder / "model.keras", compile=False)
    assert np.mean(array(model(x)).argmax(1) == y) > 0.6


def test_u0_says_that_its_winner_is_at_the_edge(example, pictures, capsys):
    example("tune_u0 --epochs 6 --data", pictures, U0=[1, 8], PATCHES=5000, BATCH=500)
    report = capsys.readouterr().out
    assert float(report.rpartition("u0=8: ")[2].partition("%")[0]) < 40
    assert "Best u0: 8\nThat is the edge of the range" in report


def test_l1(example, textures, printed):
    example("tune_l1 --epochs 2 --data", textures, L1=[1.0], PATCHES=2560, BATCH=128)
    assert printed(r"l1=1: (\S+)% accuracy").item() > 50
