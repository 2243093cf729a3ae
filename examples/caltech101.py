"""Train any row of Table 1 or 3 of Jarrett et al. on Caltech-101, or our best recipe.

The best recipe needs no gradient descent. Stage one pools the strongest edge orientations at two
scales. Stage two has thousands of clustered filters, which compete through a softmax, and a pyramid
of maxima. A ridge classifier follows. The input is a 151×151 grey image whose margins repeat its
edges.
"""

import argparse
import shutil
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


TABLES = {
    1: [
        Row("tanh", "pyramid", "R+R+", 65.4),
        Row("tanh", "pyramid", "RL1+RL1+", 69.0),
        Row("tanh", "pyramid", "U+U+", 66.2),
        Row("lista", "average", "R+R+", 63.3),
        Row("lista", "average", "RL1+RL1+", 64.3),
        Row("lista", "average", "UU", 60.4),
        Row("lista", "average", "U+U+", 66.4),
        Row("lista", "pyramid", "U+U+", 67.8),
        Row("lista", "average", "DD", 66.0),
        Row("lista", "average", "D+D+", 68.7),
        Row("lista", "pyramid", "D+D+", 70.6),
    ],
    3: [Row("lista", "average", "DD", 64.1), Row("lista", "average", "DD", 59.0, normalize=False)],
}
NETWORKS = {1: models.caltech101_network, 3: models.inversion_network}
MOST_VALIDATION_PER_CLASS = 10
# Of the best recipe.
WIDTH, ORIENTATIONS, WINDOW = 4096, 12, 4
PATCHES_PER_FILTER, SAMPLE = 25, 1000
# The deviation and gain of each scale. Responses this small stay below the floor of the first
# normalisation, which then only subtracts their mean.
SCALES = ((0.67, 0.038), (1.7, 0.0015))
RIDGES = (0.1, 0.3, 0.8, 2.0)


def fill_margins(square: np.ndarray) -> np.ndarray:
    """Fill the margins that `letterbox` leaves with the nearest pixels of the picture."""
    rows, columns = (np.flatnonzero((square >= 0).any(axes)) for axes in ((1, 2), (0, 2)))
    places = np.arange(len(square))
    return square[np.ix_(places.clip(rows[0], rows[-1]), places.clip(columns[0], columns[-1]))]


def load(
    source: str, per_class: int, seed: int, extend_edges: bool = False, **options: object
) -> tuple[Labelled, Labelled, int, Labelled | None]:
    """Training data, test data, the number of classes and validation data.

    Up to a third of each class's spare images are for validation, the same for every seed.
    """
    images, y, names = kc.data.load_labelled(source, split="all", grey=True, **options)
    x = kc.data.letterbox(images)
    if extend_edges:
        x = np.stack([fill_margins(square) for square in x])
    random, reserved = np.random.default_rng(0), np.zeros(len(y), bool)
    for label in range(len(names)):
        members = random.permutation(np.flatnonzero(y == label))
        count = np.clip((len(members) - per_class) // 3, 0, MOST_VALIDATION_PER_CLASS)
        reserved[members[:count]] = True
    rest = np.flatnonzero(~reserved)
    train, test = (rest[part] for part in kc.data.split_per_class(y[rest], per_class, seed=seed))
    validation = (x[reserved], y[reserved]) if reserved.any() else None
    return (x[train], y[train]), (x[test], y[test]), len(names), validation


def train_row(
    row: Row, train: Labelled, classes: int, args: argparse.Namespace
) -> models.Recognizer:
    penalty = 0.4 if args.lambda_l1 is None else args.lambda_l1
    model = NETWORKS[args.table](
        encoder=row.encoder,
        pooling=row.pooling,
        normalize=row.normalize,
        lambda_l1=penalty if "L1" in row.protocol else 0.0,
        num_classes=classes,
        preprocessing=layers.GrayContrastNorm(),
        dropout=args.dropout or 0.0,
        seed=args.seed,
    )
    # Sparse codes give stage one its edge filters. Stage two scores better with dense ones.
    pretraining = [
        kc.training.Pretraining(
            patches=args.patches or 20_000, epochs=2, max_iterations=10, sparsity=sparsity
        )
        for sparsity in (None, 0.5)
    ]
    is_logistic = args.classifier == "logistic"
    # At the LISTA encoder's learning rate, the second stage of tanh encoders saturates.
    slowing = 4 if row.encoder == "tanh" else 1
    kc.training.fit_protocol(
        model,
        *train,
        # The network has its penalty already, and `L1` would replace one of zero.
        row.protocol.replace("L1", ""),
        epochs=args.epochs or (5 if is_logistic else 2),
        batch_size=12,
        learning_rate=(2e-3 if is_logistic else 0.01) / slowing,
        weight_decay=0.0,
        ridges=None if is_logistic else (0.2, 0.6, 1.8),
        pretraining=pretraining,
        checkpoint_dir=args.output / "checkpoints",
        seed=args.seed,
    )
    return model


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


def train_best(train: Labelled, classes: int, *, width: int, seed: int) -> models.Recognizer:
    # No mirrored copies: the objects of a class face one way, which the classifier relies on.
    x, y = train
    preprocessing = keras.layers.LayerNormalization((1, 2, 3), 1e-6, center=False, scale=False)
    first = edge_stage()
    below = keras.Sequential([preprocessing, first])
    maps = below.predict(x[:: -(-len(x) // SAMPLE)], batch_size=12, verbose=0)
    second = cluster_stage(maps, width, seed)
    model = models.Recognizer([first, second], classes, preprocessing=preprocessing)
    kc.training.fit_ridge_classifier(model, x, y, ridges=RIDGES, batch_size=12)
    return model


def chosen_row(args: argparse.Namespace) -> Row | None:
    if args.recipe == "best":
        if args.table != 1:
            raise ValueError("--table does not apply to --recipe best.")
        scripts.refuse_idle_flags(args, None, "epochs")
        return None
    rows = TABLES[args.table]
    if (number := args.row or len(rows)) > len(rows):
        raise ValueError(f"Table {args.table} has {len(rows)} rows; got row {number}.")
    row = rows[number - 1]
    takes_steps = "+" in row.protocol or args.classifier == "logistic"
    idle = () if takes_steps else ("epochs", "dropout")
    scripts.refuse_idle_flags(args, row.protocol, "chroma_offset", *idle)
    return row


def main(args: argparse.Namespace) -> None:
    row = chosen_row(args)
    train, test, classes, _ = load(
        args.data, args.per_class, args.seed, extend_edges=not row, **scripts.loading(args)
    )
    if args.overwrite and (args.output / "checkpoints").exists():
        shutil.rmtree(args.output / "checkpoints")
    if row:
        model = train_row(row, train, classes, args)
    else:
        model = train_best(train, classes, width=args.width or WIDTH, seed=args.seed)
    scripts.report_recognizer(model, test, row and row._asdict(), args)


if __name__ == "__main__":
    parser = scripts.recognition_parser(__doc__, data="caltech101")
    parser.add_argument("--table", type=int, choices=[1, 3], default=1)
    parser.add_argument("--per-class", type=scripts.positive, default=30, help="training images")
    scripts.run(main, parser)
