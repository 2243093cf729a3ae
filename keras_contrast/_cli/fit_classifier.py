"""`keras-contrast fit-classifier`."""

import argparse
from pathlib import Path

import keras
import numpy as np

import keras_contrast as kc
from keras_contrast import _internals
from keras_contrast._cli import model_files, reading
from keras_contrast._cli.problems import InputError, Skipped, checking_input
from keras_contrast._types import Array
from keras_contrast.layers.pixels import PixelReader

_SMALLEST_SIDE, _USUAL_SIDE, _LARGEST_SIDE = 16, 64, 128
_MEASURED = 256


def _resolutions(side: int, is_given: bool) -> dict[str, int]:
    """Textures lie in the fine detail, and the small network's time grows steeply with it."""
    return {
        "texture": max(side, _USUAL_SIDE),
        "small": side if is_given else min(side, _USUAL_SIDE),
    }


def _chosen_features(
    images: Array, labels: Array, sides: dict[str, int], seed: int
) -> kc.training.FeatureChoice:
    networks, refusals = {}, []
    for name, side in sides.items():
        print(f'Learning "{name}" features')
        network = kc.models.feature_network(
            name, channels=images.shape[3], resolution=side, seed=seed
        )
        try:
            with checking_input():
                kc.training.pretrain(network, images, seed=seed)
            networks[name] = network
        except InputError as error:  # Plain colours have no texture.
            print(f'The pictures give no "{name}" features: {error}')
            refusals.append(error)
    if not networks:
        raise refusals[-1]
    if refusals:
        (name,) = networks
        return kc.training.FeatureChoice(networks[name], (name,), {}, 0.0)
    choice = kc.training.choose_features(networks, images[: len(labels)], labels)
    print(f"Chosen features: {' + '.join(choice.names)}")
    return choice


def run(args: argparse.Namespace, skipped: Skipped) -> None:
    def listed(folder: Path, split: str, labelled: bool) -> kc.data.LazyImages:
        options = {"pattern": args.pattern, "value_range": args.value_range}
        with checking_input():
            return kc.data.LazyImages(folder, split=split, labelled=labelled, **options)

    sources = [listed(args.labelled, "train", labelled=True)]
    if args.unlabelled:
        sources.append(listed(args.unlabelled, "all", labelled=False))
    *sides, channels = reading.typical_shape(sources[0]).tolist()
    side = args.size or int(np.clip(max(sides), _SMALLEST_SIDE, _LARGEST_SIDE))
    names = sources[0].class_names
    images, labels = reading.stored(sources, (side, side, channels), args.model.parent, skipped)
    counts = np.bincount(labels, minlength=len(names))
    if len(names) < 2 or not counts.all():
        raise InputError(
            f"{args.labelled} must hold a folder of pictures for each of two or more classes, but "
            f"{names[counts.argmin()]!r} " + ("is the only one." if counts.all() else "has none.")
        )

    keras.utils.set_random_seed(args.seed)
    choice = _chosen_features(images, labels, _resolutions(side, bool(args.size)), args.seed)
    shape, head = (None, None, images.shape[3]), kc.layers.ClassifierHead(names)
    resizing = kc.layers.BoundedResizing(side, side)
    # After resizing, whole numbers could no longer be told from floats on a wrong scale.
    list(resizing.learning_scale([images[:: max(1, len(images) // _MEASURED)]]))
    for layer in _internals.parts(choice.network):
        if isinstance(layer, PixelReader):
            layer.forget_scale()
    model = keras.Sequential([keras.Input(shape), resizing, choice.network, head])
    accuracies = kc.training.fit_ridge_classifier(model, images[: len(labels)], labels)
    accuracy = max(accuracies.values()) - choice.optimism
    if args.value_range:
        black, white = args.value_range
        scaling = keras.layers.Rescaling(1 / (white - black), -black / (white - black))
        clipping = keras.layers.ReLU(max_value=1)
        model = keras.Sequential([keras.Input(shape), scaling, clipping, *model.layers])
    model_files.save(model, args.model)
    if np.isnan(accuracy):
        print("Expected accuracy: unknown, as that needs two different pictures of each class,")
        print("and only one picture of each specimen.")
    else:
        for parts, tried in choice.accuracies.items():
            print(f"Cross-validated, {' + '.join(parts)}: {tried:.1%}")
        print(f"Expected accuracy: {accuracy:.1%}, as the mean over {len(names)} classes.")
