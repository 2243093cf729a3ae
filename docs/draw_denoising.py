"""Draw the figures of the guide to denoising: python docs/draw_denoising.py"""

from pathlib import Path

import numpy as np
from scipy import ndimage

import keras_contrast as kc

FIGURES = Path(__file__).parent / "figures"

model, random = kc.models.pretrained_denoiser(), np.random.default_rng(0)
clean = kc.data.sample_photographs(grey=False)[0][50:178, 160:288]
noisy = clean + random.normal(0, 0.1, clean.shape)
missing = random.random(clean.shape[:2]) < 0.5
holed = clean * ~missing[..., None]
rows = {
    "Denoising": [clean, noisy.clip(0, 1), model.denoise(noisy).clip(0, 1)],
    "Inpainting": [clean, holed, model.inpaint(holed, missing)],
}
captions = {
    task: ["original", *(f"{-10 * np.log10(np.mean((p - clean) ** 2)):.1f} dB" for p in row[1:])]
    for task, row in rows.items()
}
kc.plots.image_rows(rows, captions=captions).savefig(FIGURES / "restored.png")
kc.plots.filter_sheet(model.dictionary).savefig(FIGURES / "denoiser-dictionary.png")

photograph = 255 * kc.data.sample_photographs(grey=False)[0]
grain = ndimage.gaussian_filter(random.normal(size=photograph.shape), 0.6, axes=(0, 1))
noisy = photograph + [0.9, 0.6, 1.2] * np.sqrt(photograph + 10) * grain / grain.std()
kc.plots.noise_curves(kc.models.estimate_noise(noisy)).savefig(FIGURES / "noise-model.png")
