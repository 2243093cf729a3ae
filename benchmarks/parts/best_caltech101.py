"""Our best recipe for Caltech-101, which needs no gradient descent.

Stage one pools the strongest edge orientations at two scales. Stage two has thousands of clustered
filters, which compete through a softmax, and a pyramid of maxima. A ridge classifier follows. The
input is a 151×151 grey image whose margins repeat its edges.
"""

import keras
import numpy as np
from parts.splits import Labelled

import keras_contrast as kc
from keras_contrast import layers, models

WIDTH, ORIENTATIONS, WINDOW = 4096, 12, 4
PATCHES_PER_FILTER, SAMPLE = 25, 1000
# The deviation and gain of each scale. Responses this small stay below the floor of the first
# normalisation, which then only subtracts their mean.
SCALES = ((0.67, 0.038), (1.7, 0.0015))
RIDGES = (0.1, 0.3, 0.8, 2.0)


def linear_encoder(kernel: np.ndarray) -> layers.LISTAEncoder:
    encoder = layers.LISTAEncoder(kernel.shape[3], kernel.shape[:2], steps=0, threshold=0.0)
    encoder.build((None, None, None, kernel.shape[2]))
    encoder.set_kernel(kernel)
    return encoder


def edge_stage() -> models.Stage:
    angles = np.arange(ORIENTATIONS) * 2 * np.pi / ORIENTATIONS
    down, across = np.mgrid[-3:4, -3:4][..., None, None]
    slopes = down * np.sin(angles) + across * np.cos(angles)
    kernels = [gain * np.exp(-(down**2 + across**2) / (2 * sd**2)) * slopes for sd, gain in SCALES]
    relu = keras.layers.ReLU
    above_average = [relu(), layers.LocalContrastNorm(1, floor=1.0), relu()]
    compression = [
        keras.layers.Activation(keras.ops.sqrt),
        layers.LocalContrastNorm(5, floor=0.015),
    ]
    return models.Stage(
        linear_encoder(np.concatenate(kernels, -1)),
        layers.AvgPool(6, 4),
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
    # A power of the softmax, of which only the winners need the exponential.
    power = [keras.layers.Rescaling(0.35), keras.layers.Activation("exponential")]
    return models.Stage(
        linear_encoder(2 * kc.training.kmeans_filters(patches, width)),
        max_pyramid(maps.shape[1] - WINDOW + 1, width),
        rectifier="log_softmax",
        normalization=keras.Sequential(power),
        pool_first=True,
    )


def train(data: Labelled, classes: int, *, width: int, seed: int) -> models.Recognizer:
    # No mirrored copies: the objects of a class face one way, which the classifier relies on.
    x, y = data
    preprocessing = keras.layers.LayerNormalization((1, 2, 3), 1e-6, center=False, scale=False)
    first = edge_stage()
    below = keras.Sequential([preprocessing, first])
    maps = below.predict(x[:: -(-len(x) // SAMPLE)], batch_size=12, verbose=0)
    second = cluster_stage(maps, width, seed)
    model = models.Recognizer([first, second], classes, preprocessing=preprocessing)
    kc.training.fit_ridge_classifier(model, x, y, ridges=RIDGES, batch_size=12)
    return model
