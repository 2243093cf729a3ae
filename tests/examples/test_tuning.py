import re

import keras
import numpy as np
import pytest
from PIL import Image
from support import example_marks

from keras_contrast import data

pytestmark = [*example_marks, pytest.mark.filterwarnings("ignore:The search's .* left out")]


def percentages(capsys):
    lines = re.findall(r"^\w+=([\d.]+): ([\d.]+)%$", capsys.readouterr().out, re.MULTILINE)
    return {float(value): float(score) for value, score in lines}


def accuracy_on(folder, stripes, size):
    x, y, _ = data.load_labelled(stripes, size=size)
    model = keras.saving.load_model(folder / "model.keras")
    return np.mean(model.predict_on_batch(x).argmax(1) == y)


def test_u0_is_scored_by_a_few_labels_and_resumes(example, stripes, capsys, histories):
    command = "tune_u0 --patches 2000 --epochs 1 --trials 2 --per-class 5 --size 20 --data"
    folder = example(command, stripes)
    scores = percentages(capsys)
    assert list(scores) == [1, 16]
    assert max(scores.values()) > 85
    fits = len(histories)
    example(command, stripes, "--output", folder, "--resume")
    assert (percentages(capsys), len(histories)) == (scores, fits)
    with pytest.raises(SystemExit, match=r"differs in hypermodel\.score\.reads\.few"):
        example(command, stripes, "--output", folder, "--resume", "--per-class", 4)


def test_u0_is_scored_by_the_error_rate_without_labels(example, tmp_path, capsys):
    (tmp_path / "unsorted").mkdir()
    for number, image in enumerate(data.sample_photographs()[:2]):
        Image.fromarray(np.uint8(255 * image[..., 0])).save(tmp_path / "unsorted" / f"{number}.png")
    example("tune_u0 --patches 5000 --epochs 8 --trials 1 --data unsorted")
    assert percentages(capsys)[4] < 45


def test_l1_saves_a_classifier_of_raw_images(example, stripes, capsys):
    command = "tune_l1 --patches 512 --epochs 1 --trials 2 --per-class 5 --size 20 --data"
    folder = example(command, stripes, "--resize", "pad", "--value-range", 0, 255)
    assert list(percentages(capsys)) == [0.25, 4]
    assert accuracy_on(folder, stripes, 20) > 0.85


def test_lambda_l1_saves_the_classifier_that_was_scored(example, stripes, capsys):
    command = "tune_lambda_l1 --epochs 1 --trials 2 --per-class 5 --size 20 --data"
    folder = example(command, stripes)
    assert list(percentages(capsys)) == [0, 10]
    assert accuracy_on(folder, stripes, 20) > 0.85


@pytest.mark.parametrize(
    ("command", "flag"),
    [("tune_u0 --patches 2000", "--error-rate"), ("tune_lambda_l1 --size 12", "--all-labels")],
)
def test_a_resumed_search_keeps_its_way_of_scoring(command, flag, example, stripes, capsys):
    command += " --epochs 1 --trials 1 --data"
    folder = example(command, stripes, flag)
    scores = percentages(capsys)
    example(command, stripes, "--output", folder, "--resume")
    assert percentages(capsys) == scores != {}
