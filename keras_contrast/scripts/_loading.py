"""The pictures that `--data` names, or else the bundled ones."""

import argparse

import numpy as np

from keras_contrast import _batches, data, layers
from keras_contrast._types import Array, Config

Labelled = tuple[Array, Array]


def loading(args: argparse.Namespace) -> Config:
    """The flags that say how to read `--data`, as arguments of the loaders in `data`."""
    return {name: getattr(args, name, None) for name in ("pattern", "resize", "value_range")}


def photographs(
    args: argparse.Namespace, *, grey: bool = True, normalize: bool = False
) -> list[Array]:
    """Up to 200 pictures of `--data`; with `normalize`, after `LocalContrastNorm`."""
    if args.data is None:
        images = data.sample_photographs(grey=grey)
    else:
        images = data.load_images(args.data, grey=grey, limit=200, **loading(args))
    if not normalize:
        return images
    layer = layers.LocalContrastNorm()
    return [_batches.to_numpy(layer(image[None]))[0] for image in images]


def labelled(args: argparse.Namespace, size: int) -> tuple[Labelled, Labelled, int]:
    """Training data, validation data and the number of classes, from up to 5,000 pictures."""
    if args.data is None:
        (x, y, names), (x_held_out, y_held_out, _) = (
            data.sample_textures(size, split=split) for split in ("train", "validation")
        )
        return (np.asarray(x), y), (np.asarray(x_held_out), y_held_out), len(names)
    x, y, names = data.load_labelled(args.data, size=size, limit=5000, **loading(args))
    if len(x) < 2 * len(names):
        raise ValueError(f"{args.data} needs at least two pictures for each class.")
    x, order = np.asarray(x), np.random.default_rng(0).permutation(len(x))
    held_out, train = np.split(order, [max(1, len(x) // 5)])
    return (x[train], y[train]), (x[held_out], y[held_out]), len(names)
