"""Two wide stages for CIFAR-10, trained end to end on whitened, shifted and mirrored images."""

from pathlib import Path
from typing import Any

import keras
import numpy as np
import patch_statistics
import splits
from keras import ops

import keras_contrast as kc
from keras_contrast import layers, models

EPOCHS, WIDTH = 20, 384
WINDOW, SHIFT = 5, 2


class Jitter(keras.layers.Layer):
    """Mirrors and shifts images in training. Keras's own shifts cannot be compiled by XLA."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.mirror = keras.layers.RandomFlip("horizontal", seed=seed)
        self.seeds = keras.random.SeedGenerator(seed + 1)

    def call(self, images: Any, training: bool = False) -> Any:
        if not training:
            return images
        padded = ops.pad(self.mirror(images), [(0, 0), (SHIFT, SHIFT), (SHIFT, SHIFT), (0, 0)])
        down, across = ops.unstack(keras.random.randint((2,), 0, 2 * SHIFT + 1, seed=self.seeds))
        rows = ops.take(padded, down + ops.arange(images.shape[1]), 1)
        return ops.take(rows, across + ops.arange(images.shape[2]), 2)

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape


def preprocessing(images: np.ndarray, seed: int) -> keras.Sequential:
    """Whitening as a fixed convolution, then augmentation, which only training sees."""
    images = images[:5000]
    centre = keras.layers.Normalization(mean=images.mean((0, 1, 2)), variance=np.ones(3))
    patches = kc.data.extract_patches(images, WINDOW, 100_000, seed).reshape(-1, WINDOW**2 * 3)
    matrix = patch_statistics.whitening(patches, ridge=0.05)
    kernel = matrix.reshape(len(matrix), WINDOW, WINDOW, 3)[:, WINDOW // 2, WINDOW // 2]
    kernel /= (patches @ kernel).std(0)
    whiten = keras.layers.Conv2D(3, WINDOW, padding="same", use_bias=False, trainable=False)
    whiten.build(images.shape)
    whiten.set_weights([kernel.reshape(WINDOW, WINDOW, 3, 3)])
    return keras.Sequential([centre, whiten, Jitter(seed)])


def stage(units: int, pool: int, window: int, seed: int) -> models.Stage:
    return models.Stage(
        layers.LISTAEncoder(units, 5, steps=0, seed=seed),
        layers.MaxPool(pool, 2),
        rectifier="relu",
        normalization=layers.LocalContrastNorm(window),
        pool_first=True,
    )


def train(
    split: splits.Split, *, width: int, epochs: int, seed: int, checkpoint_dir: Path | None
) -> models.Recognizer:
    model = models.Recognizer(
        [stage(-(-width // 4), 3, 5, 2 * seed), stage(width, 5, 3, 2 * seed + 1)],
        split.classes,
        preprocessing=preprocessing(split.train[0], seed),
        dropout=0.1,
        seed=seed,
    )
    kc.training.fit_protocol(
        model,
        *split.train,
        "R+R+",
        epochs=epochs,
        batch_size=100,
        learning_rate=6e-3,
        weight_decay=0.1,
        classifier_l1=0,
        classifier_l2=0,
        label_smoothing=0.1,
        checkpoint_dir=checkpoint_dir,
        seed=seed,
        verbose=2,
    )
    # Without the jitter, the saved model needs nothing from this file.
    model.preprocessing.pop()
    return model
