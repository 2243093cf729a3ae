"""Fit the two regressions of `estimate_noise` to a folder of clean colour photographs.

Every tenth photograph is held out. The measurements are kept in `--output`, so that the same
command goes on where it stopped. The result is `estimator.npz`, which belongs in
`keras_contrast/models/denoiser`.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np
from parts import devices
from PIL import Image

from keras_contrast.models.denoiser import _estimation, _windows
from keras_contrast.models.denoiser._noise_model import stabilized

SIDES = (24, 32, 48, 64, 96, 96, 128, 128, 128, 160, 192, 256)
CLEAN_SHARE, ROUND, STEPS = 0.17, 500, 6000
# The rounds after so many have smooth noise.
USUAL = 42
# How far each regression leans upwards. In doubt the spectrum stays low, and spares texture.
LEANS = {"curve": 0.3, "spectrum": -0.2}
# What a clean photograph is said to have, in levels of 255.
FAINT = 0.6
# The bands of a window whose middles are `FREQUENCIES`.
BANDS = np.array([1, 1.5, 2.5, 4, 6, 8, 10, 12.5, 15.5, 24]) / 16


def windows(
    photograph: np.ndarray, random: np.random.Generator, smooth: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The same windows of a noisy picture and of its clean twin."""
    side = random.choice(SIDES)
    if random.random() < CLEAN_SHARE:
        noisy = devices.scene(photograph, side, random, native=0.8)
        noisy = (noisy @ devices.YCC[:1].T if random.random() < 0.35 else noisy).round()
        clean = noisy + FAINT * random.standard_normal(noisy.shape)
    else:
        noisy, clean = devices.recording(photograph, side, random, smooth)
    both = np.lib.stride_tricks.sliding_window_view(np.stack([noisy, clean]), (16, 16), (1, 2))
    both = both[:, ::7, ::7].reshape(2, -1, *both.shape[3:]).astype("float64")
    return both[:, _windows.usable(both[0])]


def curve_rows(noisy: np.ndarray, clean: np.ndarray) -> np.ndarray:
    variances = _windows.centres(noisy - clean).var((2, 3), ddof=1) + 0.05
    return np.vstack([
        np.c_[bins.inputs, np.log([own[m].mean() for m in bins.members]) - bins.references]
        for bins, own in zip(_estimation.by_brightness(noisy), variances.T, strict=True)
    ])  # fmt: skip


def spectrum_rows(noisy: np.ndarray, clean: np.ndarray) -> np.ndarray:
    curves = _estimation.curves(noisy)
    planes, inputs, references = _estimation.by_frequency(noisy, curves)
    some = slice(None, None, 1 + len(noisy) // 200)
    noisy, clean = (stabilized(curves, np.moveaxis(x[some], 1, -1)) for x in (noisy, clean))
    errors = _windows.waves(np.tensordot(planes.T[: len(inputs)], noisy - clean, 1))
    truth = _windows.energies(errors, BANDS).mean(1) + 1e-6
    return np.c_[inputs, np.log(truth) - references[:, None]]


def measured(rows: Callable, photographs: list, rounds: range, folder: Path) -> np.ndarray:
    for seed in rounds:
        if not (path := folder / f"{rows.__name__}-{seed}.npy").exists():
            random, found = np.random.default_rng([seed, *rows.__name__.encode()]), []
            while len(found) < ROUND:
                noisy, clean = windows(
                    photographs[random.integers(len(photographs))], random, seed > USUAL
                )
                if not any(map(_windows.is_drawn, _windows.centres(noisy).swapaxes(0, 1))):
                    found.append(rows(noisy, clean))
            np.save(folder / "draft.npy", np.vstack(found).astype("float32"))
            (folder / "draft.npy").replace(path)
    return np.vstack([np.load(folder / f"{rows.__name__}-{seed}.npy") for seed in rounds])


def fitted(
    rows: np.ndarray, held_out: np.ndarray, lean: float, bins: int, outputs: int, width: int
) -> list:
    """Each sample has `bins` rows, as one curve does."""
    keras.utils.set_random_seed(0)
    (x, y), (new, truth) = (
        np.split(each.reshape(-1, bins, each.shape[1]), [-outputs], 2) for each in (rows, held_out)
    )
    mean, inputs = x.mean((0, 1)), keras.Input(x.shape[1:])
    hidden = keras.layers.Dense(width, "relu")(keras.layers.Dense(width, "relu")(inputs))
    last = keras.layers.Dense(outputs, kernel_initializer="zeros")
    model = keras.Model(inputs, last(keras.layers.concatenate([hidden, inputs])))

    def loss(y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        # A curve's shape counts for most, as the spectrum sets its height again.
        errors = predicted - y
        errors -= 0.7 * (bins > 1) * keras.ops.mean(errors, 1, keepdims=True)
        return keras.ops.sqrt(errors**2 + 0.01) - lean * errors

    rate = keras.optimizers.schedules.CosineDecay(4e-3, STEPS)
    model.compile(keras.optimizers.AdamW(rate, weight_decay=0.5), loss)
    for batch in np.random.default_rng(0).integers(len(x), size=(STEPS, 256 // bins)):
        model.train_on_batch(x[batch] - mean, y[batch])
    for name, a, b in (("training", x, y), ("held-out", new, truth)):
        errors = np.abs(model.predict_on_batch(a - mean) - b) / 2
        print(f"{name} error of log σ: median {np.median(errors):.3f}, mean {errors.mean():.3f}")
    w1, b1, w2, b2, w3, b3 = model.get_weights()
    return [w1, b1 - mean @ w1, w2, b2, w3, b3 - mean @ w3[width:]]


def main(args: argparse.Namespace) -> None:
    photographs = [np.asarray(Image.open(path)) for path in sorted(args.data.glob("*.jpg"))]
    training = [photograph for i, photograph in enumerate(photographs) if i % 10]
    args.output.mkdir(parents=True, exist_ok=True)
    weights = {}
    # The second regression learns from the first one's curves.
    _estimation._weights = lambda: weights
    for name, rows, rounds, size in (
        ("curve", curve_rows, args.rounds // 8, (len(_estimation._BINS) - 1, 1, 64)),
        ("spectrum", spectrum_rows, args.rounds, (1, len(BANDS) - 1, 96)),
    ):
        if not (path := args.output / f"{name}.npz").exists():
            known = measured(rows, training, range(1, rounds + 1), args.output)
            held_out = measured(rows, photographs[::10], range(1), args.output)
            np.savez(path, *fitted(known, held_out, LEANS[name], *size))
        weights |= {f"{name}_{i}": values for i, values in enumerate(np.load(path).values())}
    np.savez(args.output / "estimator.npz", **weights)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of JPEGs of at least 256×256 pixels")
    parser.add_argument("--output", type=Path, default=Path("outputs/noise-estimator"))
    parser.add_argument("--rounds", type=int, default=48, help=f"of {ROUND} pictures each")
    main(parser.parse_args())
