"""Train any row of Table 2 of Jarrett et al. on CIFAR-10, or our best recipe; draw the filters.

The best recipe has two wide stages, trained end to end on whitened, shifted and mirrored images.
"""

import argparse
import shutil
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np

import keras_contrast as kc
from keras_contrast import layers, models, scripts

Labelled = tuple[np.ndarray, np.ndarray]


class Row(NamedTuple):
    encoder: str
    pooling: str
    protocol: str
    paper: float
    normalize: bool = True


ROWS = [
    Row("lista", "max", "RR", 47.5),
    Row("tanh", "max", "R+R+", 70.0),
    Row("lista", "max", "R+R+", 70.5),
    Row("tanh", "max", "RL1+RL1+", 73.1),
    Row("lista", "max", "Dc+", 59.6),
    Row("lista", "average", "Dc+", 60.0),
    Row("tanh", "max", "Uc+U+", 74.7),
    Row("lista", "max", "Uc+U+", 74.8),
    Row("lista", "max", "D+D+", 74.4),
    Row("lista", "average", "Dc+D+", 75.0),
    Row("lista", "max", "Dc+D+", 77.6),
]
# Of the best recipe.
EPOCHS, WIDTH = 20, 384
WINDOW, SHIFT = 5, 2


def load(source: str, **options: object) -> tuple[Labelled, Labelled, int]:
    """Training data, test data and the number of classes."""
    train, test = (
        kc.data.load_labelled(source, split=split, size=32, grey=False, **options)
        for split in ("train", "test")
    )
    return train[:2], test[:2], len(train.class_names)


def train_row(
    row: Row, train: Labelled, classes: int, args: argparse.Namespace
) -> models.Recognizer:
    colour = layers.YUVContrastNorm(floor="mean", chroma_offset=args.chroma_offset or 0.0)
    colour.adapt(train[0])
    penalty = 0.4 if args.lambda_l1 is None else args.lambda_l1
    model = models.cifar10_network(
        encoder=row.encoder,
        pooling=row.pooling,
        lambda_l1=penalty if "L1" in row.protocol else 0.0,
        stages=sum(map(row.protocol.count, "RUD")),
        num_classes=classes,
        preprocessing=colour,
        dropout=0.5 if args.dropout is None else args.dropout,
        seed=args.seed,
    )
    pretraining = kc.training.Pretraining(patches=args.patches or 20_000)
    # At the LISTA encoder's learning rate, the second stage of tanh encoders saturates.
    slowing = 4 if row.encoder == "tanh" else 1
    kc.training.fit_protocol(
        model,
        *train,
        # The network has its penalty already, and `L1` would replace one of zero.
        row.protocol.replace("L1", ""),
        epochs=args.epochs or 5,
        batch_size=80,
        learning_rate=5e-3 / slowing,
        weight_decay=0.15 * slowing,
        pretraining=pretraining,
        checkpoint_dir=args.output / "checkpoints",
        seed=args.seed,
    )
    return model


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
        normalization=layers.LocalContrastNorm(window),
        pool_first=True,
    )


def train_best(
    train: Labelled,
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
        preprocessing=preprocessing(train[0], seed),
        dropout=0.1,
        seed=seed,
    )
    kc.training.fit_protocol(
        model,
        *train,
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


def main(args: argparse.Namespace) -> None:
    number = args.row or len(ROWS)
    if args.recipe == "paper" and number > len(ROWS):
        raise ValueError(f"Table 2 has {len(ROWS)} rows; got row {number}.")
    row = ROWS[number - 1] if args.recipe == "paper" else None
    scripts.refuse_idle_flags(args, row and row.protocol)
    if args.classifier == "ridge":
        raise ValueError("--classifier ridge does not apply to Table 2.")
    train, test, classes = load(args.data, **scripts.loading(args))
    if args.overwrite and (args.output / "checkpoints").exists():
        shutil.rmtree(args.output / "checkpoints")
    if row:
        model = train_row(row, train, classes, args)
    else:
        settings = {
            "width": args.width or WIDTH,
            "epochs": args.epochs or EPOCHS,
            "seed": args.seed,
        }
        model = train_best(train, classes, checkpoint_dir=args.output / "checkpoints", **settings)
    scripts.report_recognizer(model, test, row and row._asdict(), args)


if __name__ == "__main__":
    scripts.run(main, scripts.recognition_parser(__doc__, data="cifar10"))
