"""Denoise your own pictures into new files, or show denoising and inpainting on a photograph."""

import argparse
from pathlib import Path

import imagecodecs
import keras
import numpy as np
import tifffile
from skimage.metrics import peak_signal_noise_ratio

import keras_contrast as kc
from keras_contrast import scripts

CROP = 32


def restore_files(model: kc.models.Denoiser, args: argparse.Namespace) -> None:
    """Write a PNG for each file, in the same subfolders, with 16 bits if 8 would lose any."""
    files = kc.data.list_images(args.restore, split="all", pattern=args.pattern)
    root = args.restore if args.restore.is_dir() else args.restore.parent
    targets = [args.output / f"{file.relative_to(root)}.restored.png" for file in files]
    if clashes := {path.resolve() for path in targets} & {path.resolve() for path in files}:
        raise ValueError(f"{min(clashes)} is among the originals; choose another --output.")
    if args.sigma is not None and args.sigma > 1:
        raise ValueError(
            f"--sigma is a share of white, such as 0.1 for 25 of 255; got {args.sigma}."
        )
    for file, target in zip(files, targets, strict=True):
        if args.resume and target.exists():
            continue
        image = kc.data.read_image(file, value_range=args.value_range)
        if file.suffix.lower() in (".tif", ".tiff"):
            with tifffile.TiffFile(file) as stack:
                if len(stack.pages) > 1:
                    print(f"warning: {file} has {len(stack.pages)} pages; restoring only the first")
        depth = "uint8" if np.abs(255 * image - np.rint(255 * image)).max() < 1e-3 else "uint16"
        restored = np.rint(np.iinfo(depth).max * model.denoise(image, args.sigma)).astype(depth)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(imagecodecs.png_encode(restored))
        print(f"{file} -> {target}")


def demonstrate(model: kc.models.Denoiser, args: argparse.Namespace) -> None:
    clean, *others = scripts.photographs(args)
    if args.epochs:
        if not others:
            raise ValueError(
                "--epochs needs two pictures or more: the first is the one to restore."
            )
        model.compile(keras.optimizers.Adam(2e-5, global_clipnorm=0.05))
        crops = kc.data.extract_patches(others, CROP, args.patches, args.seed)
        model.fit(crops, batch_size=8, epochs=args.epochs)

    clean = kc.data.fit_longest_side(clean, args.size)[..., 0]
    random = np.random.default_rng(args.seed)
    noisy = clean + random.normal(0, args.noise, clean.shape)
    missing = random.random(clean.shape) < args.missing
    rows = {
        "Denoising": [clean, noisy, model.denoise(noisy, args.noise)],
        "Inpainting": [clean, clean * ~missing, model.inpaint(clean * ~missing, missing)],
    }
    captions = {}
    for task, (_, *pictures) in rows.items():
        before, after = (peak_signal_noise_ratio(clean, p, data_range=1) for p in pictures)
        captions[task] = ["original", f"{before:.1f} dB", f"{after:.1f} dB"]
        print(f"{task}: PSNR {before:.1f} dB before, {after:.1f} dB after")
    shown = {task: np.clip(pictures, 0, 1) for task, pictures in rows.items()}
    kc.plots.image_rows(shown, captions=captions).savefig(args.output / "restored.png")


def main(args: argparse.Namespace) -> None:
    model = keras.saving.load_model(args.model) if args.model else kc.models.pretrained_denoiser()
    if not isinstance(model, kc.models.Denoiser):
        raise ValueError(f"--model must hold a Denoiser, and {args.model} does not.")
    (restore_files if args.restore else demonstrate)(model, args)


if __name__ == "__main__":
    parser = scripts.parser(__doc__, epochs=None, data="scikit-image's photographs")
    parser.add_argument("--model", help="a saved Denoiser (default: the pretrained one)")
    own = parser.add_argument_group("your own pictures")
    own.add_argument("--restore", type=Path, help="a noisy picture, or a folder of them")
    own.add_argument("--sigma", type=float, help="their noise; white is 1 (default: estimated)")
    demo = parser.add_argument_group(
        "the demonstration",
        "It damages and restores the first picture of --data. With --epochs, the model first "
        "trains further on the others.",
    )
    demo.add_argument("--patches", type=scripts.positive, default=2000, help="crops to train on")
    demo.add_argument("--size", type=scripts.positive, default=256, help="longest side")
    demo.add_argument("--noise", type=float, default=0.1, help="its deviation; white is 1")
    demo.add_argument("--missing", type=float, default=0.5, help="share of pixels to hide")
    scripts.run(main, parser)
