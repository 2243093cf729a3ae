"""Measure `NoveltyDetector` on the magnetic tiles, beside two classical patch models.

The folder holds `{train,validation,test}/<kind>/*.jpg`, with a `.png` mask beside each defect.
"""

import argparse
import functools
import math
import timeit
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np
from parts import records
from PIL import Image
from sklearn.metrics import pairwise_distances_argmin_min, roc_auc_score

import keras_contrast as kc

SIZE, BATCH, STEPS, SHORT_STEPS, RATE = 256, 8, 5000, 1300, 0.05
PATCH, STRIDE, NEIGHBOURS = 8, 4, 4000
PIXEL_STEP = 4
Maps = Callable[[list[np.ndarray]], tuple[np.ndarray, list[np.ndarray]]]


class Split:
    """The images of one split, their kinds, and their masks."""

    def __init__(self, folder: Path) -> None:
        files = kc.data.list_images(folder, pattern="*.jpg")
        self.images = kc.data.load_images(files, grey=True)
        self.kinds = np.array([file.parent.name for file in files])
        self.good = [self.images[i] for i in np.flatnonzero(self.kinds == "good")]
        self.masks = [
            np.zeros(image.shape, bool)
            if kind == "good"
            else kc.data.load_images(file.with_suffix(".png"), grey=True)[0] > 0.5
            for file, kind, image in zip(files, self.kinds, self.images, strict=True)
        ]


def measure(maps_of: Maps, split: Split, threshold: float) -> records.Record:
    def pixels(maps: list[np.ndarray]) -> np.ndarray:
        return np.concatenate([values[::PIXEL_STEP, ::PIXEL_STEP].ravel() for values in maps])

    (scores, maps), bad = maps_of(split.images), split.kinds != "good"
    result = {
        "images": roc_auc_score(bad, scores),
        "pixels": roc_auc_score(pixels(split.masks), pixels(maps)),
        "false_alarms": np.mean(scores[~bad] > threshold),
        "caught": np.mean(scores[bad] > threshold),
    }
    for kind in np.unique(split.kinds[bad]).tolist():
        rows = ~bad | (split.kinds == kind)
        result[kind] = roc_auc_score(bad[rows], scores[rows])
    return result


def stretched(plane: np.ndarray, height: int, width: int) -> np.ndarray:
    picture = Image.fromarray(plane.astype("float32"))
    return np.asarray(picture.resize((width, height), Image.Resampling.BILINEAR))


def patches_of(image: np.ndarray) -> np.ndarray:
    """Flat patches on a grid, of the image as the detector sees it, less their means."""
    plane = stretched(image[..., 0], SIZE, SIZE)
    windows = np.lib.stride_tricks.sliding_window_view(plane / plane.mean(), (PATCH, PATCH))
    flat = windows[::STRIDE, ::STRIDE].reshape(-1, PATCH**2)
    return flat - flat.mean(1, keepdims=True)


def baseline(name: str, train: Split, validation: Split, test: Split) -> records.Record:
    patches = np.concatenate([patches_of(image) for image in train.good])
    if name == "gaussian":
        mean = patches.mean(0)
        precision = np.linalg.pinv(np.cov(patches.T), rcond=1e-8, hermitian=True)

        def distances(rows: np.ndarray) -> np.ndarray:
            return np.sum((rows - mean) @ precision * (rows - mean), 1)
    else:
        bank = np.random.default_rng(0).choice(patches, NEIGHBOURS, replace=False)

        def distances(rows: np.ndarray) -> np.ndarray:
            return pairwise_distances_argmin_min(rows, bank)[1]

    def maps_of(images: list[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
        side = (SIZE - PATCH) // STRIDE + 1
        grids = [distances(patches_of(image)).reshape(side, side) for image in images]
        pairs = zip(grids, images, strict=True)
        return np.max(grids, (1, 2)), [stretched(grid, *image.shape[:2]) for grid, image in pairs]

    good = np.sort(maps_of(validation.good)[0])
    return {"test": measure(maps_of, test, good[-math.floor((len(good) + 1) * RATE)])}


def detector(
    good: list[np.ndarray],
    splits: dict[str, Split],
    steps: int,
    seed: int,
    path: Path,
    rate: float = 8e-3,
    **options,
) -> records.Record:
    keras.utils.set_random_seed(seed)
    batches = math.ceil(len(good) / BATCH)
    epochs = math.ceil(steps / batches)
    steps = epochs * batches
    rates = keras.optimizers.schedules.CosineDecay(
        0.0, steps - steps // 20, warmup_target=rate, warmup_steps=steps // 20
    )
    model = kc.models.NoveltyDetector(SIZE, seed=seed, **options)
    model.compile(keras.optimizers.AdamW(rates, weight_decay=0.05, beta_2=0.99))
    # Whole batches, since a smaller last one would be compiled separately.
    good = [good[i % len(good)] for i in range(batches * BATCH)]
    history = model.fit(good, batch_size=BATCH, epochs=epochs, verbose=0).history
    result = {"loss": np.round(history["loss"], 3)}
    model.calibrate(splits["validation"].good, RATE)
    path.parent.mkdir(parents=True, exist_ok=True)
    model.save(path)

    def maps_of(images: list[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
        outputs = model.predict(images, verbose=0)
        return outputs["score"], outputs["map"]

    return result | {
        name: measure(maps_of, split, model.threshold) for name, split in splits.items()
    }


def speed() -> records.Record:
    model = kc.models.NoveltyDetector(SIZE, seed=0)
    images = np.random.default_rng(0).random((256, 256, 256, 1), "float32")
    model.calibrate(images)
    model.predict(images, verbose=0)
    turns = timeit.repeat(lambda: model.predict(images, verbose=0), number=1, repeat=5)
    return {"images_per_second": len(images) / np.median(turns)}


def runs_on_tiles(args: argparse.Namespace) -> dict[str, tuple[records.Record, Callable]]:
    train, validation, test = (Split(args.tiles / name) for name in ("train", "validation", "test"))
    splits, work = {"validation": validation, "test": test}, args.work / "novelty"
    few = [train.good[i] for i in np.random.default_rng(0).choice(len(train.good), 30, False)]
    runs = {
        name: ({"size": SIZE}, functools.partial(baseline, name, train, validation, test))
        for name in ("gaussian", "neighbours")
    }
    for name, good, steps, seed in [
        *((f"seed-{seed}", train.good, STEPS, seed) for seed in range(3)),
        ("thirty", few, SHORT_STEPS, 0),
    ]:
        run = functools.partial(detector, good, splits, steps, seed, work / f"{name}.keras")
        runs[name] = {"size": SIZE, "images": len(good), "steps": steps, "seed": seed}, run
    return runs


def main() -> None:
    parser = records.parser(__doc__)
    parser.add_argument("tiles", type=Path)
    parser.add_argument("--only", nargs="+", help="the names of the records to make")
    args = parser.parse_args()
    runs = {} if args.only == ["speed"] else runs_on_tiles(args)
    runs["speed"] = {"side": 256}, speed
    for name in args.only or runs:
        print(name, records.recorded(args.results / "novelty" / name, *runs[name]))


if __name__ == "__main__":
    main()
