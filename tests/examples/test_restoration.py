import re

import keras
import numpy as np
import pytest
import tifffile
from PIL import Image
from support import example_marks, normal

from keras_contrast import data

pytestmark = example_marks


def test_the_demonstration_restores_a_photograph(example, pictures, capsys):
    folder = example("restore_photograph --size 48 --patches 8 --epochs 1 --data", pictures)
    gains = re.findall(r"PSNR (\S+) dB before, (\S+) dB after", capsys.readouterr().out)
    assert [float(after) > float(before) + 3 for before, after in gains] == [True, True]
    assert (folder / "restored.png").stat().st_size > 1000


def test_own_files_are_restored_beside_their_originals(example, tmp_path):
    clean, folder = np.tile(np.linspace(0.3, 0.7, 40), (33, 1)), tmp_path / "mine é"
    (folder / "test").mkdir(parents=True)
    (folder / "train").mkdir()
    files = {folder / "train/a.png": "uint8", folder / "test/a.tif": "uint16"}
    for file, depth in files.items():
        noisy = np.iinfo(depth).max * (clean + 0.05 * normal(33, 40))
        Image.fromarray(noisy.astype(depth)).save(file)
    originals = [file.read_bytes() for file in files]
    command = "restore_photograph --overwrite --restore", folder, "--output", folder
    example(*command)
    for file, depth in files.items():
        with Image.open(f"{file}.restored.png") as restored:
            assert np.asarray(restored).dtype == depth
        assert np.std(data.read_image(f"{file}.restored.png")[..., 0] - clean) < 0.015
    with pytest.raises(SystemExit, match="among the originals"):
        example(*command)
    assert [file.read_bytes() for file in files] == originals


def test_a_stack_of_12_bits(example, tmp_path, capsys):
    tifffile.imwrite(stack := tmp_path / "stack.tif", np.full((5, 16, 16), 2048, "uint16"))
    folder = example("restore_photograph --value-range 0 4096 --restore", stack)
    assert "has 5 pages" in capsys.readouterr().out
    assert data.read_image(folder / "stack.tif.restored.png").mean() == pytest.approx(0.5, 0.01)
    with pytest.raises(SystemExit, match="--sigma is a share"):
        example("restore_photograph --sigma 8 --restore", stack)


def test_training_on_a_folder(example, pictures, histories):
    folder = example("train_denoiser --steps 40 --noise 0.1 0.1 --data", pictures)
    assert histories[-1]["psnr"][0] > histories[0]["psnr"][0] + 1
    assert keras.saving.load_model(folder / "denoiser.keras").noise_range == (0.1, 0.1)
    with pytest.raises(SystemExit, match="earlier model"):
        example("train_denoiser")
