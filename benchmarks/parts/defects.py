"""The sets of defects, how a detector is trained on them, and how it is scored."""

import functools
import math
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np
from parts import records
from PIL import Image
from sklearn.metrics import roc_auc_score

import keras_contrast as kc

BATCH, RATE, PIXEL_STEP = 8, 0.05, 4
Images = list[np.ndarray]
Maps = Callable[[Images], tuple[np.ndarray, Images]]


class Split:
    """The images of one split, their kinds, and their masks if the set has any."""

    def __init__(self, folder: Path) -> None:
        files = kc.data.list_images(folder, pattern="*.jpg")
        self.images = kc.data.load_images(files)
        self.kinds = np.array([file.parent.name for file in files])
        self.good = [self.images[i] for i in np.flatnonzero(self.kinds == "good")]
        beside = [folder, folder.with_name("ground_truth")]
        found = {
            (mask.parent.name, mask.stem.removesuffix("_mask")): mask
            for root in beside
            for mask in root.glob("*/*.png")
        }
        self.masks = found and [
            np.zeros(image.shape, bool)
            if kind == "good"
            else kc.data.load_images(found[kind, file.stem], grey=True)[0] > 0.5
            for file, kind, image in zip(files, self.kinds, self.images, strict=True)
        ]


def stretched(plane: np.ndarray, height: int, width: int) -> np.ndarray:
    picture = Image.fromarray(plane.astype("float32"))
    return np.asarray(picture.resize((width, height), Image.Resampling.BILINEAR))


@functools.lru_cache(1)
def load(folder: Path) -> tuple[Images, Images, dict[str, Split]]:
    """Good images to learn from, others to calibrate on, and the splits to score."""
    good = Split(folder / "train").good
    splits = {
        name: Split(folder / name) for name in ("validation", "test") if (folder / name).exists()
    }
    if "validation" in splits:
        return good, splits["validation"].good, splits
    unseen, seen = kc.data.split_distinct(good, 1 / 6)
    return [good[i] for i in seen], [good[i] for i in unseen], splits


def measure(maps_of: Maps, split: Split, threshold: float) -> records.Record:
    def pixels(maps: Images) -> np.ndarray:
        return np.concatenate([values[::PIXEL_STEP, ::PIXEL_STEP].ravel() for values in maps])

    (scores, maps), bad = maps_of(split.images), split.kinds != "good"
    result = {
        "images": roc_auc_score(bad, scores),
        # Where there are no validation defects, the other half of the test chose the settings.
        "odd_images": roc_auc_score(bad[1::2], scores[1::2]),
        "pixels": roc_auc_score(pixels(split.masks), pixels(maps)) if split.masks else None,
        "false_alarms": np.mean(scores[~bad] > threshold),
        "caught": np.mean(scores[bad] > threshold),
    }
    for kind in np.unique(split.kinds[bad]).tolist():
        rows = ~bad | (split.kinds == kind)
        result[kind] = roc_auc_score(bad[rows], scores[rows])
    return result


def train(
    model: kc.models.NoveltyDetector, good: Images, steps: int, rate: float = 8e-3
) -> records.Record:
    keras.utils.set_random_seed(model.seed)
    batches = math.ceil(len(good) / BATCH)
    epochs = math.ceil(steps / batches)
    steps = epochs * batches
    rates = keras.optimizers.schedules.CosineDecay(
        0.0, steps - steps // 20, warmup_target=rate, warmup_steps=steps // 20
    )
    model.compile(keras.optimizers.AdamW(rates, weight_decay=0.05, beta_2=0.99))
    # Whole batches, since a smaller last one would be compiled separately.
    good = [good[i % len(good)] for i in range(batches * BATCH)]
    history = model.fit(good, batch_size=BATCH, epochs=epochs, verbose=0).history
    return {"loss": np.round(history["loss"], 3)}


def scored(
    model: kc.models.NoveltyDetector, unseen: Images, splits: dict[str, Split], path: Path
) -> records.Record:
    def maps_of(images: Images) -> tuple[np.ndarray, Images]:
        outputs = model.predict(images, verbose=0)
        return outputs["score"], outputs["map"]

    model.calibrate(unseen, RATE)
    path.parent.mkdir(parents=True, exist_ok=True)
    model.save(path)
    result = {name: measure(maps_of, split, model.threshold) for name, split in splits.items()}
    return result | {"size": model.size, "megabytes": path.stat().st_size / 1e6}
