"""Train the weights of `pretrained_denoiser` on a folder of clean photographs.

Every twentieth image is held out. The run is saved after each round, and the same command goes on
from there; `--steps` may change in between. The result is `denoiser.weights.h5` in `--output`,
which belongs in `keras_contrast/models/denoiser`.

With `--tuning`, the folder holds colour JPEGs, of which every tenth is held out. The shipped
network then stays as it is, and gets a new tuning for simulated cameras and microscopes.
"""

import argparse
import csv
import functools
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
from parts import device_training, devices
from parts.soap import SOAP
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio

import keras_contrast as kc

CROP = 40
ROUND, ROTATE_EVERY, WARM_UP = 2000, 40, 200
SIGMA = 25 / 255


class Course(NamedTuple):
    """What is trained, its batches for a number of steps and a seed, and a held-out score."""

    trainer: keras.Model
    batches: Callable[[int, int], Iterable]
    score: Callable[[], float]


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


def device_psnr(model: kc.models.Denoiser, photographs: list[np.ndarray]) -> float:
    random = np.random.default_rng(0)
    pairs = [devices.recording(photograph, 104, random) for photograph in 2 * photographs]
    restored = [(x, model.denoise(y, views=1)) for y, x in pairs]
    return np.mean([peak_signal_noise_ratio(x, y, data_range=255) for x, y in restored])


def white_course(model: kc.models.Denoiser, args: argparse.Namespace) -> Course:
    images = kc.data.load_images(args.data, grey=True)
    training = [image for i, image in enumerate(images) if i % 20]
    model.compile(SOAP(args.rate, {"log_steps": 0.1, "thresholds": 0.5}, global_clipnorm=1e-3))
    return Course(
        model,
        lambda steps, seed: np.split(crops(training, steps * args.batch, seed), steps),
        lambda: validation_psnr(model, images[::20]),
    )


def tuning_course(model: kc.models.Denoiser, args: argparse.Namespace) -> Course:
    photographs = [np.asarray(Image.open(file)) for file in sorted(args.data.glob("*.jpg"))]
    training = [photograph for i, photograph in enumerate(photographs) if i % 10]
    pictures = device_training.recordings(training, args.recordings, args.output)
    trainer = device_training.Trainer(model)
    trainer.compile(SOAP(args.rate, device_training.PACES, least_axes=2, global_clipnorm=1e-3))

    def score() -> float:
        model._tuning.set_weights(trainer.tuning.get_weights())
        return device_psnr(model, photographs[::10])

    return Course(trainer, functools.partial(device_training.batches, pictures), score)


def train_round(model: keras.Model, batches: Iterable, args: argparse.Namespace) -> float:
    """`train_on_batch` lets the optimiser rotate between steps."""
    optimizer, losses = model.optimizer, []
    first = int(optimizer.iterations.numpy())
    for step, batch in enumerate(batches, first):
        shares = (step + 1) / WARM_UP, 1, (args.steps - step) / args.steps / args.decay
        optimizer.learning_rate = args.rate * min(shares)
        losses.append(model.train_on_batch(batch, return_dict=True)["loss"])
        if step % ROTATE_EVERY == 0 or step in (3, 10, 20):
            optimizer.rotate()
    return np.mean(losses)


def main(args: argparse.Namespace) -> None:
    args.output.mkdir(parents=True, exist_ok=True)
    shipped = args.from_shipped or args.tuning
    model = (kc.models.pretrained_denoiser if shipped else kc.models.Denoiser)(seed=0)
    trainer, batches, score = (tuning_course if args.tuning else white_course)(model, args)
    trainer.optimizer.build(trainer.trainable_variables)
    checkpoint, draft = args.output / "run.npz", args.output / "draft.npz"
    state = trainer.variables + trainer.optimizer.variables
    if checkpoint.exists():
        for variable, values in zip(state, np.load(checkpoint).values(), strict=True):
            variable.assign(values)

    print(f"held-out PSNR at the start: {score():.3f}", flush=True)
    while (done := int(trainer.optimizer.iterations.numpy())) < args.steps:
        start, steps = time.process_time(), min(ROUND, args.steps - done)
        loss = train_round(trainer, batches(steps, done), args)
        row = [done + steps, loss, score(), time.process_time() - start]
        print(f"step {row[0]}: loss {loss:.5f}, held-out PSNR {row[2]:.3f}", flush=True)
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
    parser.add_argument("data", type=Path, help="a folder of images of at least 148×148 pixels")
    parser.add_argument("--output", type=Path, default=Path("outputs/denoiser"))
    parser.add_argument("--steps", type=int, default=28_000)
    parser.add_argument("--rate", type=float, default=6e-4)
    parser.add_argument("--decay", type=float, default=0.4, help="the share with a falling rate")
    parser.add_argument("--batch", type=int, default=4, help="without --tuning")
    parser.add_argument("--tuning", action="store_true", help="train for the noise of devices")
    parser.add_argument("--recordings", type=int, default=4500, help="simulated for --tuning")
    parser.add_argument("--from-shipped", action="store_true", help="start at the shipped weights")
    main(parser.parse_args())
