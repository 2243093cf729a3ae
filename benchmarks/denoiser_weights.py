"""Train the weights of `pretrained_denoiser` on a folder of clean grey photographs.

Every twentieth image is held out. The run is saved after each round, and the same command goes on
from there; `--steps` may change in between. The result is `denoiser.weights.h5` in `--output`,
which belongs in `keras_contrast/models/denoiser`. With `--devices`, half of each batch comes from
colour photographs as simulated cameras and microscopes record them.
"""

import argparse
import csv
import time
from pathlib import Path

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


def device_psnr(model: kc.models.Denoiser, photographs: list[np.ndarray]) -> float:
    random = np.random.default_rng(0)
    pairs = [devices.recording(photograph, 104, random) for photograph in photographs]
    restored = [(x, model.denoise(y, views=1)) for y, x in pairs]
    return np.mean([peak_signal_noise_ratio(x, y, data_range=255) for x, y in restored])


def mixed_crops(images: list, photographs: list, steps: int, batch: int, seed: int) -> np.ndarray:
    count = steps * batch // 2
    white = device_training.white_crops(crops(images, count, seed), seed)
    real = device_training.device_crops(photographs, CROP, count, seed)
    halves = [half.reshape(steps, -1, *half.shape[1:]) for half in (white, real)]
    return np.concatenate(halves, 1).reshape(-1, *white.shape[1:])


def train_round(model: keras.Model, x: np.ndarray, args: argparse.Namespace) -> float:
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
    trainer = device_training.Trainer(model) if args.devices else model
    trainer.compile(SOAP(args.rate, {"log_steps": 0.1, "thresholds": 0.5}, global_clipnorm=1e-3))
    trainer.optimizer.build(trainer.trainable_variables)
    files = sorted(args.devices.glob("*.jpg")) if args.devices else []
    photographs = [np.asarray(Image.open(file)) for file in files]
    seen = [photograph for i, photograph in enumerate(photographs) if i % 10]
    args.output.mkdir(parents=True, exist_ok=True)
    checkpoint, draft = args.output / "run.npz", args.output / "draft.npz"
    state = trainer.variables + trainer.optimizer.variables
    if checkpoint.exists():
        for variable, values in zip(state, np.load(checkpoint).values(), strict=True):
            variable.assign(values)

    def scores() -> list[float]:
        real = [device_psnr(model, photographs[::10])] if args.devices else []
        return [validation_psnr(model, held_out), *real]

    print("held-out PSNR at the start:", np.round(scores(), 3))
    while (done := int(trainer.optimizer.iterations.numpy())) < args.steps:
        start, steps = time.process_time(), min(ROUND, args.steps - done)
        if args.devices:
            x = mixed_crops(training, seen, steps, args.batch, done)
        else:
            x = crops(training, steps * args.batch, done)
        loss = train_round(trainer, x, args)
        row = [done + steps, loss, *scores(), time.process_time() - start]
        print(f"step {row[0]}: loss {loss:.5f}, held-out PSNR", np.round(row[2:-1], 3))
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
    parser.add_argument("--devices", type=Path, help="a folder of clean colour JPEGs")
    parser.add_argument("--from-shipped", action="store_true", help="start at the shipped weights")
    main(parser.parse_args())
