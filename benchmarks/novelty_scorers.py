"""Whether the package's layers help a `NoveltyDetector`: short runs, scored on validation tiles.

All the scorers end in the same three convolutions, and differ in what comes before them.
"""

import functools
from pathlib import Path

import keras
import novelty
import numpy as np
from parts import records

import keras_contrast as kc

STEPS, WIDTH, RATE = 800, 24, 3e-3
FRONTS = ("plain", "contrast", "encoder", "pretrained", "nonlinearity", "energy")


def front(name: str, images, good: list[np.ndarray]):
    """Maps at a quarter of the resolution."""
    x = keras.layers.Rescaling(4, -4)(images)
    if name in ("contrast", "encoder", "pretrained", "energy"):
        x = kc.layers.LocalContrastNorm()(x)
    if name in ("encoder", "pretrained"):
        x = kc.layers.LinearEncoder(WIDTH, 8, strides=4, padding="same")(x)
        if name == "pretrained":
            planes = [novelty.stretched(image[..., 0], *images.shape[1:3]) for image in good[::4]]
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


def measure(name: str, good: list, validation: novelty.Split, path: Path) -> records.Record:
    keras.utils.set_random_seed(0)
    images = keras.Input((novelty.SIZE, novelty.SIZE, 1))
    x = front(name, images, good)
    for width, stride in ((32, 2), (32, 1), (32, 1)):
        x = keras.layers.Conv2D(width, 3, stride, "same", activation="relu")(x)
    scorer = keras.Model(images, keras.layers.Conv2D(1, 1)(x))
    return novelty.detector(good, {"validation": validation}, STEPS, 0, path, RATE, scorer=scorer)


if __name__ == "__main__":
    parser = records.parser(__doc__)
    parser.add_argument("tiles", type=Path)
    args = parser.parse_args()
    train, validation = (novelty.Split(args.tiles / name) for name in ("train", "validation"))
    for name in ("default", *FRONTS):
        path = args.work / "novelty" / f"scorer-{name}.keras"
        run = functools.partial(measure, name, train.good, validation, path)
        if name == "default":
            splits = {"validation": validation}
            run = functools.partial(novelty.detector, train.good, splits, STEPS, 0, path, RATE)
        records.recorded(args.results / "novelty" / f"scorer-{name}", {"steps": STEPS}, run)
