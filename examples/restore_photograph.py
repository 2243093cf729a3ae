"""Damage a photograph, then denoise and inpaint it with the shipped denoiser.

To denoise files of your own, use the command `keras-contrast denoise`.
"""

import argparse
import time
from pathlib import Path

import keras
import numpy as np
from skimage.metrics import peak_signal_noise_ratio

import keras_contrast as kc

SIDE, SIGMA, MISSING = 256, 0.1, 0.5

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", help="a clean picture (default: scikit-image's astronaut)")
parser.add_argument("--model", help="a saved Denoiser (default: the shipped one)")
parser.add_argument("--output", type=Path, default=time.strftime("outputs/restore-%m%d-%H%M%S"))
args = parser.parse_args()  # In a notebook, parse_args([]).
args.output.mkdir(parents=True)  # The folder must be new, so no earlier result is lost.

# Data: one picture with noise, and with pixels missing
if args.data:
    clean = kc.data.load_images(args.data, grey=True, limit=1)[0]
else:
    clean = kc.data.sample_photographs()[0]
clean = kc.data.fit_longest_side(clean, SIDE)[..., 0]
random = np.random.default_rng(0)
noisy = clean + random.normal(0, SIGMA, clean.shape)
missing = random.random(clean.shape) < MISSING

# Model. train_denoiser.py trains one on your own pictures.
model = keras.saving.load_model(args.model) if args.model else kc.models.pretrained_denoiser()

# Restore
rows = {
    "Denoising": [clean, noisy, model.denoise(noisy, SIGMA)],
    "Inpainting": [clean, clean * ~missing, model.inpaint(clean * ~missing, missing)],
}

# Evaluate
captions = {}
for task, (_, *pictures) in rows.items():
    before, after = (peak_signal_noise_ratio(clean, each, data_range=1) for each in pictures)
    captions[task] = ["original", f"{before:.1f} dB", f"{after:.1f} dB"]
    print(f"{task}: PSNR {before:.1f} dB before, {after:.1f} dB after")
shown = {task: np.clip(pictures, 0, 1) for task, pictures in rows.items()}
kc.plots.image_rows(shown, captions=captions).savefig(args.output / "restored.png")
print(f"Results are in {args.output}")
