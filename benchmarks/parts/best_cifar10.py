"""Our best recipe for CIFAR-10.

It has two wide stages, trained end to end on whitened, shifted and mirrored images.
"""

from pathlib import Path

import keras
import numpy as np
from parts.splits import Labelled

import keras_contrast as kc
from keras_contrast import layers, models

EPOCHS, WIDTH = 20, 384
WINDOW, SHIFT = 5, 2


def preprocessing(images: np.ndarray, seed: int) -> keras.Sequential:
    """Whitening as a fixed convolution, then augmentation, which only training sees."""
    images = images[:5000]
    centre = keras.layers.Normalization(mean=images.mean((0, 1, 2)), variance=np.ones(3))
    patches = kc.data.extract_patches(images, WINDOW, 50_000, seed)
    whitening = layers.PatchWhitening(WINDOW, normalize=False, ridge=0.05)
    whitening.adapt(patches)
    # Only the outputs that stand for each patch's middle pixel are kept.
    kernel = whitening.kernel.numpy().reshape(-1, WINDOW, WINDOW, 3)[:, WINDOW // 2, WINDOW // 2]
    kernel = kernel / (patches.reshape(len(patches), -1) @ kernel).std(0)
    whiten = keras.layers.Conv2D(3, WINDOW, padding="same", use_bias=False, trainable=False)
    whiten.build(images.shape)
    whiten.set_weights([kernel.reshape(WINDOW, WINDOW, 3, 3)])
    mirror = keras.layers.RandomFlip("horizontal", seed=seed)
    shift = layers.RandomShift(SHIFT, per_image=False, seed=seed + 1)
    return keras.Sequential([centre, whiten, keras.Sequential([mirror, shift])])


def stage(units: int, pool: int, window: int, seed: int) -> models.Stage:
    return models.Stage(
        layers.LISTAEncoder(units, 5, steps=0, seed=seed),
        layers.MaxPool(pool, 2),
        rectifier="relu",
        normalization=layers.LocalContrastNorm(window, floor="mean"),
        pool_first=True,
    )


def train(
    data: Labelled,
    classes: int,
    *,
    width: int,
    epochs: int,
    seed: int,
    checkpoint_dir: Path | None,
) -> models.Recognizer:
    model = models.Recognizer(
        [stage(-(-width // 4), 3, 5, 2 * seed), stage(width, 5, 3, 2 * seed + 1)],
        classes,
        preprocessing=preprocessing(data[0], seed),
        dropout=0.1,
        seed=seed,
    )
    kc.training.fit_protocol(
        model,
        *data,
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
    # The saved model needs no augmentation.
    model.preprocessing.pop()
    return model
