"""Denoise and inpaint a photograph with a dictionary learned from the others."""

import argparse

import common
import dpsd
import numpy as np
from skimage.metrics import peak_signal_noise_ratio
from sklearn.feature_extraction.image import extract_patches_2d, reconstruct_from_patches_2d

import keras_contrast as kc

SIZE = 8


def restore(image: np.ndarray, seen: np.ndarray, atoms: np.ndarray, l1: float) -> np.ndarray:
    """Code every patch about its own mean, and average the overlapping reconstructions."""
    x, mask = (extract_patches_2d(a, (SIZE, SIZE)).reshape(-1, SIZE**2) for a in (image, seen))
    means = (x * mask).sum(1, keepdims=True) / mask.sum(1, keepdims=True).clip(1)
    codes = kc.solvers.sparse_code(x - means, atoms, l1, mask=mask, tolerance=1e-2).codes
    patches = (codes @ atoms + means).reshape(-1, SIZE, SIZE)
    return reconstruct_from_patches_2d(patches, image.shape)


def main(args: argparse.Namespace) -> None:
    clean, *others = common.photographs(args.data)
    if not others:
        raise ValueError("--data needs two pictures or more: the first is the one to restore.")
    patches = kc.data.extract_patches(others, SIZE, args.patches, args.seed).reshape(-1, SIZE**2)
    patches -= patches.mean(1, keepdims=True)
    atoms = dpsd.learn(patches / patches.std(), None, args.epochs, args.seed, l1=1.0).dictionary

    clean = kc.data.fit_longest_side(clean, args.size)[..., 0]
    random = np.random.default_rng(args.seed)
    noisy = clean + random.normal(0, args.noise, clean.shape)
    seen = random.random(clean.shape) >= args.missing
    rows = {
        "Denoising": [clean, noisy, restore(noisy, np.ones_like(seen), atoms, 3 * args.noise)],
        "Inpainting": [clean, clean * seen, restore(clean * seen, seen, atoms, 0.02)],
    }
    captions = {}
    for task, (_, *pictures) in rows.items():
        before, after = (peak_signal_noise_ratio(clean, p, data_range=1) for p in pictures)
        captions[task] = ["original", f"{before:.1f} dB", f"{after:.1f} dB"]
        print(f"{task}: PSNR {before:.1f} dB before, {after:.1f} dB after")
    shown = {task: np.clip(pictures, 0, 1) for task, pictures in rows.items()}
    kc.plots.image_rows(shown, captions=captions).savefig(args.output / "restored.png")


if __name__ == "__main__":
    parser = common.parser(__doc__, epochs=4, data="scikit-image's photographs")
    parser.add_argument("--patches", type=common.positive, default=60_000)
    parser.add_argument("--size", type=common.positive, default=256, help="longest side")
    parser.add_argument("--noise", type=float, default=0.1, help="its deviation; white is 1")
    parser.add_argument("--missing", type=float, default=0.5, help="share of pixels to hide")
    common.run(main, parser)
