"""Whether the package's layers help a `NoveltyDetector`: short runs, scored on validation tiles.

All the scorers end in the same three convolutions, and differ in what comes before them.
"""

from pathlib import Path

import keras
import numpy as np
from parts import defects, records

import keras_contrast as kc

SIZE, STEPS, WIDTH, RATE = 256, 800, 24, 3e-3
FRONTS = ("plain", "contrast", "encoder", "pretrained", "nonlinearity", "energy")


def front(name: str, images, good: list[np.ndarray]):
    """Maps at a quarter of the resolution."""
    x = keras.layers.Rescaling(4, -4)(images)
    if name in ("contrast", "encoder", "pretrained", "energy"):
        x = kc.layers.LocalContrastNorm()(x)
    if name in ("encoder", "pretrained"):
        x = kc.layers.LinearEncoder(WIDTH, 8, strides=4, padding="same")(x)
        if name == "pretrained":
            planes = [defects.stretched(image[..., 0], *images.shape[1:3]) for image in good[::4]]
            planes = np.stack([plane[..., None] / plane.mean() for plane in planes])
            kc.training.pretrain(keras.Model(images, x), planes, patches=10_000, verbose=0)
        return keras.ops.relu(x)
    if name == "energy":
        coder = kc.layers.UnrolledLISTA(WIDTH, 8, steps=1, strides=4, padding="full")
        codes = coder(x)
        error = keras.layers.AveragePooling2D(4)(keras.ops.square(x - coder.decode(codes)))
        return keras.ops.concatenate([keras.ops.abs(codes[:, 1:, 1:]), error], 3)
    x = keras.layers.Conv2D(WIDTH, 8, 4, "same")(x)
    return kc.layers.LearnedNonlinearity()(x) if name == "nonlinearity" else keras.ops.relu(x)


def scorer(name: str, good: list) -> keras.Model:
    keras.utils.set_random_seed(0)
    images = keras.Input((SIZE, SIZE, 1))
    x = front(name, images, good)
    for width, stride in ((32, 2), (32, 1), (32, 1)):
        x = keras.layers.Conv2D(width, 3, stride, "same", activation="relu")(x)
    return keras.Model(images, keras.layers.Conv2D(1, 1)(x))


def measure(name: str, tiles: Path, path: Path) -> records.Record:
    good, unseen, splits = defects.load(tiles)
    own = None if name == "default" else scorer(name, good)
    model = kc.models.NoveltyDetector(SIZE, scorer=own, memory=False, seed=0)
    log = defects.train(model, good, STEPS, RATE)
    return log | defects.scored(model, unseen, {"validation": splits["validation"]}, path)
