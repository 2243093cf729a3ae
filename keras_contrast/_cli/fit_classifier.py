"""`keras-contrast fit-classifier`."""

import argparse
from pathlib import Path

import keras
import numpy as np

import keras_contrast as kc
from keras_contrast._cli import model_files, reading
from keras_contrast._cli.problems import InputError, Skipped, checking_input

_SIDES = 16, 64


def run(args: argparse.Namespace, skipped: Skipped) -> None:
    def listed(folder: Path, split: str, labelled: bool) -> kc.data.LazyImages:
        options = {"pattern": args.pattern, "value_range": args.value_range}
        with checking_input():
            return kc.data.LazyImages(folder, split=split, labelled=labelled, **options)

    sources = [listed(args.labelled, "train", labelled=True)]
    if args.unlabelled:
        sources.append(listed(args.unlabelled, "all", labelled=False))
    *sides, channels = reading.typical_shape(sources[0]).tolist()
    side = args.size or int(np.clip(max(sides), *_SIDES))
    names = sources[0].class_names
    images, labels = reading.stored(sources, (side, side, channels), args.model.parent, skipped)
    counts = np.bincount(labels, minlength=len(names))
    if len(names) < 2 or not counts.all():
        raise InputError(
            f"{args.labelled} must hold a folder of pictures for each of two or more classes, but "
            f"{names[counts.argmin()]!r} " + ("is the only one." if counts.all() else "has none.")
        )

    keras.utils.set_random_seed(args.seed)
    features = kc.models.feature_network(channels=images.shape[3], resolution=side, seed=args.seed)
    shape = (None, None, images.shape[3])
    model = keras.Sequential([keras.Input(shape), kc.layers.BoundedResizing(side, side), features])
    with checking_input():
        kc.training.pretrain(model, images, seed=args.seed)
    model.add(kc.layers.ClassifierHead(names))
    accuracy = max(kc.training.fit_ridge_classifier(model, images[: len(labels)], labels).values())
    if args.value_range:
        black, white = args.value_range
        scaling = keras.layers.Rescaling(1 / (white - black), -black / (white - black))
        clipping = keras.layers.ReLU(max_value=1)
        model = keras.Sequential([keras.Input(shape), scaling, clipping, *model.layers])
    model_files.save(model, args.model)
    if np.isnan(accuracy):
        print("Expected accuracy: unknown, as that needs two different pictures of each class.")
    else:
        print(f"Expected accuracy: {accuracy:.1%}, as the mean over {len(names)} classes.")
