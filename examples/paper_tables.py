"""The rows of Tables 1 to 3 of Jarrett et al., and how to run one."""

import argparse
import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import common
import keras
import numpy as np

import keras_contrast as kc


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
    2: [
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
    ],
    3: [Row("lista", "average", "DD", 64.1), Row("lista", "average", "DD", 59.0, normalize=False)],
}
NETWORKS: dict[int, Callable[..., kc.models.Recognizer]] = {
    1: kc.models.caltech101_network,
    2: kc.models.cifar10_network,
    3: kc.models.inversion_network,
}
BATCH_SIZES = {1: 16, 2: 128, 3: 16}


class Split(NamedTuple):
    train: common.Labelled
    test: common.Labelled
    classes: int
    preprocessing: keras.layers.Layer


def cifar10(source: str) -> Split:
    train, test = (
        kc.data.load_labelled(source, split=split, size=32, grey=False)
        for split in ("train", "test")
    )
    preprocessing = kc.layers.YUVContrastNorm()
    preprocessing.adapt(train.images)
    return Split(train[:2], test[:2], len(train.class_names), preprocessing)


def caltech101(source: str, per_class: int, seed: int) -> Split:
    images, y, names = kc.data.load_labelled(source, split="all", grey=True)
    x = kc.data.letterbox(images)
    train, test = kc.data.split_per_class(y, per_class, seed=seed)
    return Split((x[train], y[train]), (x[test], y[test]), len(names), kc.layers.GrayContrastNorm())


def network(
    table: int, row: Row, split: Split, seed: int, **options: float
) -> kc.models.Recognizer:
    return NETWORKS[table](
        encoder=row.encoder,
        pooling=row.pooling,
        normalize=row.normalize,
        stages=sum(map(row.protocol.count, "RUD")),
        num_classes=split.classes,
        preprocessing=split.preprocessing,
        dropout=0.5,
        seed=seed,
        **options,
    )


def train(
    table: int, row: Row, split: Split, seed: int, patches: int, **options: object
) -> kc.models.Recognizer:
    model = network(table, row, split, seed)
    if "L1" not in row.protocol:
        options["lambda_l1"] = None
    kc.training.fit_protocol(
        model,
        *split.train,
        row.protocol,
        batch_size=BATCH_SIZES[table],
        pretraining=kc.training.Pretraining(patches=patches),
        seed=seed,
        **options,
    )
    return model


def score(model: keras.Model, table: int, data: common.Labelled) -> float:
    """The mean of the per-class accuracies, in percent."""
    logits = model.predict(data[0], batch_size=BATCH_SIZES[table], verbose=0)
    return 100 * kc.data.mean_per_class_accuracy(data[1], logits)


def draw_filters(model: kc.models.Recognizer, folder: Path) -> None:
    """Figures 1 and 2: each stage's kernels, a sheet for each input channel of the first."""
    for number, stage in enumerate(model.stages, 1):
        kernels = np.transpose(keras.ops.convert_to_numpy(stage.encoder.kernel), (2, 3, 0, 1))
        table = stage.encoder.connection_table
        if len(table) == 3:
            sheets = {f"-{name}": kernels[i, table[i]] for i, name in enumerate("YUV")}
        else:
            sheets = {"": kernels[table][:256]}
        for suffix, sheet in sheets.items():
            kc.plots.filter_sheet(sheet).savefig(folder / f"stage-{number}{suffix}.png")


def parser(description: str | None, epochs: int, data: str) -> argparse.ArgumentParser:
    parser = common.parser(description, epochs, data)
    parser.set_defaults(data=data)
    parser.add_argument("--row", type=common.positive, help="of the table (default: the last)")
    parser.add_argument("--lambda-l1", type=float, default=0.4, help="for rows with a penalty")
    parser.add_argument("--patches", type=common.positive, default=20_000, help="to pre-train on")
    return parser


def run_row(table: int, load: Callable[[], Split], args: argparse.Namespace) -> None:
    number = args.row or len(TABLES[table])
    if number > len(TABLES[table]):
        raise ValueError(f"Table {table} has {len(TABLES[table])} rows; got --row {number}.")
    row, split, checkpoints = TABLES[table][number - 1], load(), args.output / "checkpoints"
    if args.overwrite and checkpoints.exists():
        shutil.rmtree(checkpoints)
    options = {"epochs": args.epochs, "lambda_l1": args.lambda_l1, "checkpoint_dir": checkpoints}
    model = train(table, row, split, args.seed, args.patches, **options)
    model.save(args.output / "model.keras")
    draw_filters(model, args.output)
    accuracy = score(model, table, split.test)
    (args.output / "result.json").write_text(json.dumps({**row._asdict(), "accuracy": accuracy}))
    print(f"Table {table}, row {number}: {accuracy:.1f}% on the test set (paper: {row.paper}%)")
