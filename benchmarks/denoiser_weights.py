"""Train the weights of `pretrained_denoiser` on a folder of clean grey photographs.

Every twentieth image is held out. The run is saved after each round, and the same command goes on
from there; `--steps` may change in between. The result is `denoiser.weights.h5` in `--output`,
which belongs in `keras_contrast/models`.
"""

import argparse
import csv
import time
from pathlib import Path

import keras
import numpy as np
from parts.soap import SOAP
from skimage.metrics import peak_signal_noise_ratio

import keras_contrast as kc

CROP = 40
ROUND, ROTATE_EVERY, WARM_UP = 2000, 40, 200
SIGMA = 25 / 255


def split(folder: str) -> tuple[list[np.ndarray], list[np.ndarray]]:
    images = kc.data.load_images(folder, grey=True)
    return [image for i, image in enumerate(images) if i % 20], images[::20]


def crops(images: list[np.ndarray], count: int, seed: int) -> np.ndarray:
    """Random crops, each turned and mirrored at random."""
    patches = kc.data.extract_patches(images, CROP, count, seed)
    flips = np.random.default_rng(seed).random((3, count, 1, 1, 1)) < 0.5
    patches = np.where(flips[0], patches[:, ::-1], patches)
    patches = np.where(flips[1], patches[:, :, ::-1], patches)
    return np.where(flips[2], patches.swapaxes(1, 2), patches)


def validation_psnr(model: kc.models.Denoiser, images: list[np.ndarray]) -> float:
    clean = np.stack([image[20:148, 20:148] for image in images[:12]])
    noisy = clean + SIGMA * np.random.default_rng(1).standard_normal(clean.shape, "float32")
    restored = [model.predict_on_batch([y[None], np.array([SIGMA])])[0] for y in noisy]
    pairs = zip(clean, restored, strict=True)
    return np.mean([peak_signal_noise_ratio(x, y, data_range=1) for x, y in pairs])


def train_round(model: kc.models.Denoiser, x: np.ndarray, args: argparse.Namespace) -> float:
    """`train_on_batch` lets the optimiser rotate between steps."""
    optimizer, losses = model.optimizer, []
    first = int(optimizer.iterations.numpy())
    for step, batch in enumerate(np.split(x, len(x) // args.batch), first):
        shares = (step + 1) / WARM_UP, 1, (args.steps - step) / args.steps / args.decay
        optimizer.learning_rate = args.rate * min(shares)
        losses.append(model.train_on_batch(batch, return_dict=True)["loss"])
        if step % ROTATE_EVERY == 0 or step in (3, 10, 20):
            optimizer.rotate()
    return np.mean(losses)


def main(args: argparse.Namespace) -> None:
    training, held_out = split(args.data)
    model = (kc.models.pretrained_denoiser if args.from_shipped else kc.models.Denoiser)(seed=0)
    model.compile(SOAP(args.rate, {"log_steps": 0.1, "thresholds": 0.5}, global_clipnorm=1e-3))
    model.optimizer.build(model.trainable_variables)
    args.output.mkdir(parents=True, exist_ok=True)
    checkpoint, draft = args.output / "run.npz", args.output / "draft.npz"
    state = model.variables + model.optimizer.variables
    if checkpoint.exists():
        for variable, values in zip(state, np.load(checkpoint).values(), strict=True):
            variable.assign(values)

    while (done := int(model.optimizer.iterations.numpy())) < args.steps:
        start, steps = time.process_time(), min(ROUND, args.steps - done)
        loss = train_round(model, crops(training, steps * args.batch, done), args)
        row = [done + steps, loss, validation_psnr(model, held_out), time.process_time() - start]
        print("step {}: loss {:.5f}, held-out PSNR {:.3f} dB, {:.0f} CPU s".format(*row))
        if not np.isfinite(loss):
            raise SystemExit("The run diverged. Lower --rate, and go on from the last round.")
        np.savez(draft, *map(keras.ops.convert_to_numpy, state))
        draft.replace(checkpoint)
        with (args.output / "log.csv").open("a", newline="") as log:
            csv.writer(log).writerow(row)

    # A model that was never compiled saves no optimiser.
    bare = kc.models.Denoiser()
    bare.set_weights(model.get_weights())
    bare.save_weights(args.output / "denoiser.weights.h5")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a folder of images of at least 148×148 pixels")
    parser.add_argument("--output", type=Path, default=Path("outputs/denoiser"))
    parser.add_argument("--steps", type=int, default=28_000)
    parser.add_argument("--rate", type=float, default=6e-4)
    parser.add_argument("--decay", type=float, default=0.4, help="the share with a falling rate")
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--from-shipped", action="store_true", help="start at the shipped weights")
    main(parser.parse_args())
