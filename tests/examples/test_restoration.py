import keras
from support import example_marks

pytestmark = example_marks


def test_a_photograph_is_restored(example, pictures, printed):
    example("restore_photograph --data", pictures, SIDE=48)
    before, after = printed(r"PSNR (\S+) dB before, (\S+) dB after").T
    assert (after > before + 3).tolist() == [True, True]


def test_training_on_a_folder(example, pictures, histories):
    folder = example("train_denoiser --steps 40 --noise 0.1 0.1 --data", pictures)
    assert histories[-1]["psnr"][0] > histories[0]["psnr"][0] + 1
    assert keras.saving.load_model(folder / "denoiser.keras").noise_range == (0.1, 0.1)
