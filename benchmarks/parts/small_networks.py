"""Small stock networks with one slot for a layer, and how they are trained and scored."""

import math
from collections.abc import Callable, Sequence

import keras
import numpy as np
from keras.layers import Conv2D, Dense, Flatten, Layer

import keras_contrast as kc

Labelled = tuple[np.ndarray, np.ndarray]
Slot = Callable[[], list[Layer]]
BATCH = 50


def shallow(activation: Slot) -> list[Layer]:
    return [Conv2D(16, 5, 2), *activation(), keras.layers.AveragePooling2D(4), Flatten()]


def deep(activation: Slot) -> list[Layer]:
    layers = []
    for filters, size in (16, 5), (24, 3), (32, 3), (48, 3):
        layers += [Conv2D(filters, size, 2, "same"), *activation()]
    return [*layers, keras.layers.GlobalAveragePooling2D()]


def two_stages(encoder: type[Layer], normalization: Slot) -> list[Layer]:
    """The paper's CIFAR-10 network, with a half and a quarter of its filters."""
    layers = []
    for filters, pooling in (32, (4, 2)), (64, (3, 1)):
        layers += [encoder(filters, 7), kc.layers.AbsRectifier(), kc.layers.MaxPool(*pooling)]
        layers += normalization()
    return [*layers, Flatten()]


def trained(
    layers: Sequence[Layer], data: Labelled, epochs: int, optimizer: object = None, **options
) -> keras.Model:
    """The layers under a `Dense`; by default with Adam at a rate that decays from 0.006."""
    x, y = data
    model = keras.Sequential([*layers, Dense(int(y.max()) + 1)])
    rate = keras.optimizers.schedules.CosineDecay(6e-3, epochs * math.ceil(len(x) / BATCH))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizer or keras.optimizers.Adam(rate), loss, **options)
    model.fit(x, y, batch_size=BATCH, epochs=epochs, verbose=0)
    return model


def accuracy(model: keras.Model, data: Labelled) -> float:
    x, y = data
    logits = [model.predict_on_batch(x[i : i + 2 * BATCH]) for i in range(0, len(x), 2 * BATCH)]
    return 100 * float(np.mean(np.concatenate(logits).argmax(1) == y))
