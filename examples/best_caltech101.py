"""Two stages for Caltech-101 that need no gradient descent, under a ridge classifier.

Stage one pools the strongest edge orientations. Stage two has thousands of clustered filters,
which compete through a softmax, and a pyramid of maxima. The input is a 151×151 grey image whose
margins repeat its edges.
"""

import functools
from collections.abc import Iterator

import keras
import numpy as np
import patch_statistics
import scipy.linalg
import splits

import keras_contrast as kc
from keras_contrast import layers, models

WIDTH, ORIENTATIONS, WINDOW = 3072, 12, 4
PATCHES_PER_FILTER, SAMPLE = 30, 1000
# Relative to the mean squared length of the centred features; without validation, the first.
RIDGES = (0.3, 0.03, 0.1, 1.0)


def linear_encoder(kernel: np.ndarray) -> layers.LISTAEncoder:
    encoder = layers.LISTAEncoder(kernel.shape[3], kernel.shape[:2], steps=0, threshold=0.0)
    encoder.build((None, None, None, kernel.shape[2]))
    encoder.set_kernel(kernel)
    return encoder


def edge_stage() -> models.Stage:
    angles = np.arange(ORIENTATIONS) * 2 * np.pi / ORIENTATIONS
    down, across = np.mgrid[-1:2, -1:2][..., None, None]
    slopes = down * np.sin(angles) + across * np.cos(angles)
    # Responses this small stay below the floor, so the normalisation only subtracts their mean.
    kernel = 0.038 * np.exp(-(down**2 + across**2) / 0.9) * slopes
    relu = keras.layers.ReLU
    above_average = [relu(), layers.LocalContrastNorm(1, floor=1.0), relu()]
    compression = [
        keras.layers.Activation(keras.ops.sqrt),
        layers.LocalContrastNorm(5, floor=0.015),
    ]
    return models.Stage(
        linear_encoder(kernel),
        layers.AvgPool(4, 3),
        rectifier=keras.Sequential(above_average),
        normalization=keras.Sequential(compression),
        pool_first=True,
    )


def max_pyramid(side: int, width: int) -> keras.Model:
    """The maxima in 4×4, 2×2 and 1×1 cells."""
    maps = keras.Input((side, side, width))
    cells = layers.MaxPool(side - 3 * (side // 4), side // 4)(maps)
    levels = [keras.layers.Flatten()(layers.MaxPool(size)(cells)) for size in (1, 2, 4)]
    return keras.Model(maps, keras.layers.Concatenate()(levels))


def cluster_stage(maps: np.ndarray, width: int, seed: int) -> models.Stage:
    patches = kc.data.extract_patches(maps, WINDOW, PATCHES_PER_FILTER * max(width, 100), seed)
    filters = patch_statistics.cluster_filters(patches.reshape(len(patches), -1), width)
    # A power of the softmax, of which only the winners need the exponential.
    power = [keras.layers.Rescaling(0.35), keras.layers.Activation("exponential")]
    return models.Stage(
        linear_encoder(2 * filters.reshape(*patches.shape[1:], width)),
        max_pyramid(maps.shape[1] - WINDOW + 1, width),
        rectifier="log_softmax",
        normalization=keras.Sequential(power),
        pool_first=True,
    )


def outputs(steps: list[keras.layers.Layer], x: np.ndarray) -> np.ndarray:
    model = keras.Sequential([keras.Input(x.shape[1:]), *steps])
    model.compile(jit_compile=keras.backend.backend() != "torch")
    return splits.predict(model, x)


def ridge_fits(features: np.ndarray, targets: np.ndarray) -> Iterator[list[np.ndarray]]:
    """A kernel and a bias for each of `RIDGES`, solved over the images, which are the fewer."""
    mean, shares = features.mean(0), targets.mean(0)
    features -= mean
    gram = features @ features.T
    for ridge in RIDGES:
        shifted = gram + ridge * gram.diagonal().mean() * np.eye(len(gram), dtype="float32")
        kernel = features.T @ scipy.linalg.solve(shifted, targets - shares, assume_a="pos")
        yield [kernel, shares - mean @ kernel]


def train(split: splits.Split, *, width: int, seed: int) -> models.Recognizer:
    # No mirrored copies: the objects of a class face one way, which the classifier relies on.
    x, y = split.train
    preprocessing = keras.layers.LayerNormalization((1, 2, 3), 1e-6, center=False, scale=False)
    first = edge_stage()
    maps = outputs([preprocessing, first], x)
    second = cluster_stage(maps[:SAMPLE], width, seed)
    model = models.Recognizer([first, second], split.classes, preprocessing=preprocessing)
    model.build((None, *x.shape[1:]))
    targets = np.eye(split.classes, dtype="float32")[y]
    fits = ridge_fits(outputs([second, model.rescale], maps), targets)
    if split.validation:
        images, labels = split.validation
        features = outputs([preprocessing, first, second, model.rescale], images)
        accuracy = functools.partial(kc.data.mean_per_class_accuracy, labels)
        model.classifier.set_weights(
            max(fits, key=lambda fit: accuracy(features @ fit[0] + fit[1]))
        )
    else:
        model.classifier.set_weights(next(fits))
    model.compile("adam")
    return model
