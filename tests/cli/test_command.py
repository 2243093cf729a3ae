import csv
import itertools
import shutil
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from support import run_python

import keras_contrast as kc
from keras_contrast._cli import main

pytestmark = pytest.mark.on("torch")
CLASSES = ["007", "=cmd", "grüß, dich"]


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(line):
    return main(line.split())


def write(name, image):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.rint(255 * np.squeeze(image).clip(0, 1)).astype("uint8")).save(name)


def read(name):
    with Image.open(name) as image:
        return np.asarray(image)


def results():
    with Path("out/results.csv").open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def noisy(name, seed=0):
    write(name, np.random.default_rng(seed).normal(0.5, 0.1, (32, 32)))


@pytest.mark.parametrize("arguments", ["--help", "denoise nowhere --output out", "predict --mdoel"])
@pytest.mark.parametrize("as_script", [False, True])
def test_help_and_mistakes_need_no_keras(arguments, as_script):
    Path("keras-contrast").write_text("from keras_contrast._cli import main\nexit(main())")
    start = ["keras-contrast"] if as_script else ["-m", "keras_contrast"]
    result = run_python("-X", "importtime", *start, *arguments.split(), check=False)
    imports = {line.split()[-1] for line in result.stderr.splitlines() if "import time" in line}
    assert "argparse" in imports
    assert not imports & {"keras", "numpy"}
    errors = [line for line in result.stderr.splitlines() if "import time" not in line]
    assert (result.returncode, len(errors)) == ((0, 0) if arguments == "--help" else (2, 1))


def test_another_module_is_not_taken_for_the_command(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["-m", "keras_contrast"])
    monkeypatch.setattr(sys, "orig_argv", ["python", "-m", "mine", "keras_contrast"])
    assert not kc._is_the_command()


def test_denoises_a_folder_and_skips_what_is_damaged_or_finished(capsys):
    noisy("sub/a.png")
    noisy("b.jpg")
    Path("bad.png").write_text("not a picture")
    assert command("denoise . --output out") == 3
    assert "skipped: Cannot read bad.png" in capsys.readouterr().err
    assert read("out/sub/a.png").std() < read("sub/a.png").std() / 3
    first = {file: file.stat().st_mtime_ns for file in Path("out").rglob("*.png")}
    assert sorted(first) == [Path("out/b.jpg.png"), Path("out/sub/a.png")]

    Path("bad.png").unlink()
    noisy("b.jpg", seed=1)
    assert command("denoise . --output out") == 0
    changed = [f for f in Path("out").rglob("*.png") if f.stat().st_mtime_ns != first.get(f)]
    assert changed == [Path("out/b.jpg.png")]
    assert command("denoise sub/a.png --output out/sub --sigma 1") == 3  # Not in that journal.
    assert command("denoise . --output out --sigma 1") == 0
    assert read("out/sub/a.png").std() > read("sub/a.png").std() / 2


@pytest.mark.parametrize("output", ["in", "link"])
def test_never_writes_over_an_input(output, capsys):
    noisy("in/a.png")
    Path("link").symlink_to("in")
    before = Path("in/a.png").read_bytes()
    assert command(f"denoise in/a.png --output {output}") == 2
    assert capsys.readouterr().err.startswith("error: A result would replace in/a.png")
    assert Path("in/a.png").read_bytes() == before


def test_equal_names_in_two_inputs_stay_apart():
    noisy("x/a.png")
    noisy("y/a.png")
    assert command("denoise x y --output out --sigma 25") == 0
    assert sorted(Path("out").rglob("*.png")) == [Path("out/x/a.png"), Path("out/y/a.png")]


def test_a_bug_keeps_its_traceback(monkeypatch):
    noisy("a.png")
    monkeypatch.setattr(kc.models.Denoiser, "denoise", lambda *args, **kwargs: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        command("denoise a.png --output out")


@pytest.mark.parametrize("option", ["", "--value-range -20 300"])
def test_a_classifier_goes_from_raw_pixels_to_named_classes(option, capsys, monkeypatch):
    pretrain = kc.training.pretrain
    quick = {"method": "kmeans", "patches": 1000}
    monkeypatch.setattr(kc.training, "pretrain", lambda *a, **k: pretrain(*a, **k | quick))
    random, (down, across) = np.random.default_rng(0), np.indices((24, 30))
    for folder, i in itertools.product(["in", "new"], range(18)):
        stripes = np.sin([down, across, down / 3][i % 3] + random.uniform(0, 7))
        write(f"{folder}/{CLASSES[i % 3]}/{i}.png", random.normal(0.5 + stripes / 4, 0.05))
    Path("in/007/bad.png").touch()
    assert command(f"fit-classifier in --model m/a.keras --unlabelled new --size 16 {option}") == 3
    printed = capsys.readouterr().out
    assert "Chosen features: " in printed
    assert "Cross-validated, texture + small: " in printed
    assert "Expected accuracy" in printed
    assert command("predict new --model m/a.keras --output out") == 0

    rows, model = results(), keras.saving.load_model("m/a.keras")
    assert model.layers[-1].class_names == tuple(CLASSES)
    assert {row["class"] for row in rows} == {"007", "'=cmd", "grüß, dich"}
    assert not any(row["file"].startswith("=") for row in rows)
    right = [Path(row["file"]).parent.name == row["class"].lstrip("'") for row in rows]
    assert right == [True] * 18
    raw = np.stack([read(Path("new", row["file"]))[..., None] for row in rows])
    probabilities = [float(row["probability"]) for row in rows]
    assert_allclose(model.predict(raw, verbose=0).max(1), probabilities, atol=2e-3)


def test_repeated_specimens_get_no_flattering_accuracy(capsys, monkeypatch):
    pretrain = kc.training.pretrain
    quick = {"method": "kmeans", "patches": 1000}
    monkeypatch.setattr(kc.training, "pretrain", lambda *a, **k: pretrain(*a, **k | quick))
    random = np.random.default_rng(0)
    for specimen, scene in enumerate(random.uniform(0.2, 0.8, (12, 16, 16))):
        for view in range(4):
            write(f"in/{specimen % 2}/{specimen}-{view}.png", random.normal(scene, 0.04))
    with pytest.warns(UserWarning, match="look alike"):
        assert command("fit-classifier in --model a.keras") == 0
    printed = capsys.readouterr().out
    assert "Expected accuracy: unknown" in printed
    assert "%" not in printed


def test_plain_colours_are_classified_without_texture(capsys, monkeypatch):
    pretrain = kc.training.pretrain
    quick = {"method": "kmeans", "patches": 1000}
    monkeypatch.setattr(kc.training, "pretrain", lambda *a, **k: pretrain(*a, **k | quick))
    for i in range(8):
        write(f"in/{i % 2}/{i}.png", np.ones((16, 16, 1)) * np.roll([0.9, 0.1, i / 20], i % 2))
    assert command("fit-classifier in --model a.keras") == 0
    assert 'no "texture" features' in capsys.readouterr().out


def test_a_detector_ranks_stains_first(capsys):
    random = np.random.default_rng(0)
    part = random.uniform(0.3, 0.7, (8, 12)).repeat(5, 0).repeat(5, 1)
    for i in range(20):
        image = random.normal(part, 0.02)
        image[12:22, 12:22] *= 0.5 if i >= 17 else 1
        for name in (f"good/{i}", f"good/copy{i}") if i < 12 else [f"new/${i}$"]:
            write(f"{name}.png", image)
    fit = "fit-detector good --model a.keras --size 32 --value-range 0 250"
    assert command(fit) == 2
    assert "24 images, of which 12 are distinct" in capsys.readouterr().err
    assert command(f"{fit} --false-alarm-rate 0.2 --steps 2") == 0
    assert "Learning from 16 pictures, at 48×32" in capsys.readouterr().out
    assert command("predict new --model a.keras --output out") == 0

    rows, model = results(), keras.saving.load_model("a.keras")
    assert {(row["file"], row["novel"]) for row in rows[:3]} == {
        (f"${i}$.png", "1") for i in (17, 18, 19)
    }
    raw = np.stack([read(Path("new", row["file"])) for row in rows])
    scores = [float(row["score"]) for row in rows]
    assert_allclose(model.predict(raw, verbose=0)["score"], scores, 0.01, 0.02)
    assert read("out/heat_maps.png").std() > 0

    Path("new/$19$.png").rename("new/caf\udce9.png")
    Path("new/gone.png").symlink_to("nowhere")
    assert command("predict new --model a.keras --output out") == 3
    assert len(results()) == 8

    before = Path("out/results.csv").read_bytes()
    assert command("predict out/heat_maps.png --model a.keras --output out") == 2
    Path("bad.png").touch()
    assert command("predict bad.png --model a.keras --output out") == 2
    assert Path("out/results.csv").read_bytes() == before


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("predict in --model junk.keras --output out", "not a whole .keras file"),
        ("predict in --model dpsd.keras --output out", "must come from fit-classifier"),
        ("denoise in --model dpsd.keras --output out", "must hold a Denoiser"),
        ("denoise in --output in", "would mix"),
        ("denoise empty --output out", "empty"),
        ("fit-classifier in --model a.keras", "two or more classes"),
    ],
)
def test_a_mistake_takes_one_line(line, message, capsys):
    noisy("in/only/a.png")
    Path("empty").mkdir()
    Path("junk.keras").write_text("junk")
    shutil.copy(Path(__file__).parents[1] / "saved" / "dpsd.keras", ".")
    assert command(line) == 2
    (error,) = capsys.readouterr().err.splitlines()
    assert message in error
