"""The rows of Tables 1 to 3 of Jarrett et al., and how to run one."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
from parts import splits

import keras_contrast as kc

Options = dict[str, Any]


class Row(NamedTuple):
    encoder: str
    pooling: str
    protocol: str
    paper: float
    normalize: bool = True

    @property
    def pretrains(self) -> bool:
        return bool({"U", "D"} & set(self.protocol))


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


class Budget(NamedTuple):
    """What all rows of a table share."""

    epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    patches: int = 20_000
    dropout: float = 0.0
    # Of `YUVContrastNorm`, so only for colour images.
    chroma_offset: float | None = None
    # With ridges the classifier is solved in closed form.
    ridges: tuple[float, ...] | None = None
    # With cells, the classifier's weights on a map are a smooth sum of cells × cells Gaussians.
    cells: int | None = None
    # Further arguments of `Pretraining`, for each stage.
    pretraining: tuple[Options, ...] | None = None

    def settings(self, row: Row) -> Options:
        """What bears on `row`."""
        idle = () if row.pretrains else ("patches", "pretraining")
        return {k: v for k, v in self._asdict().items() if v is not None and k not in idle}


_BRIEF = {"epochs": 2, "max_iterations": 10}
CALTECH_BUDGET = Budget(
    epochs=2,
    batch_size=12,
    learning_rate=0.01,
    weight_decay=0.0,
    ridges=(0.2, 0.6, 1.8),
    # Sparse codes give stage one its edge filters. Stage two scores better with dense ones.
    pretraining=(_BRIEF, _BRIEF | {"sparsity": 0.5}),
)
BUDGETS = {
    1: CALTECH_BUDGET,
    2: Budget(epochs=5, batch_size=80, learning_rate=5e-3, weight_decay=0.15, dropout=0.5),
    3: CALTECH_BUDGET,
}
CHANGEABLE = {
    "epochs": int,
    "patches": int,
    "dropout": float,
    "chroma_offset": float,
    "classifier": str,
    "cells": int,
}


def preprocessing(table: int, split: splits.Split, budget: Budget) -> keras.layers.Layer:
    if table != 2:
        return kc.layers.GrayContrastNorm()
    layer = kc.layers.YUVContrastNorm(floor="mean", chroma_offset=budget.chroma_offset or 0.0)
    layer.adapt(split.train[0])
    return layer


def network(
    table: int, row: Row, split: splits.Split, budget: Budget, seed: int, lambda_l1: float
) -> kc.models.Recognizer:
    model = NETWORKS[table](
        encoder=row.encoder,
        pooling=row.pooling,
        normalize=row.normalize,
        lambda_l1=lambda_l1 if "L1" in row.protocol else 0.0,
        stages=sum(map(row.protocol.count, "RUD")),
        num_classes=split.classes,
        preprocessing=preprocessing(table, split, budget),
        dropout=budget.dropout,
        seed=seed,
    )
    if budget.cells is None:
        return model
    steps = [*model.stages, kc.layers.GaussianPool(budget.cells, 0.75)]
    return kc.models.Recognizer(steps, split.classes, preprocessing=model.preprocessing, seed=seed)


def train(
    model: kc.models.Recognizer,
    row: Row,
    data: splits.Labelled,
    budget: Budget,
    checkpoint_dir: Path | None = None,
    verbose: int = 1,
) -> dict[str, dict[str, list[float]]]:
    options, last = budget.pretraining or [{}] * len(model.stages), ""
    if budget.cells:
        options, last = [*options, {}], "R"
    return kc.training.fit_protocol(
        model,
        *data,
        # The network has its penalty already, and `L1` would replace one of zero.
        row.protocol.replace("L1", "") + last,
        epochs=budget.epochs,
        batch_size=budget.batch_size,
        learning_rate=budget.learning_rate,
        weight_decay=budget.weight_decay,
        ridges=budget.ridges,
        pretraining=[kc.training.Pretraining(patches=budget.patches, **each) for each in options],
        checkpoint_dir=checkpoint_dir,
        seed=model.seed,
        verbose=verbose,
    )


def find_row(table: int, number: int) -> Row:
    if not 1 <= number <= len(rows := TABLES[table]):
        raise ValueError(f"Table {table} has {len(rows)} rows; got row {number}.")
    return rows[number - 1]


def budget(table: int, row: Row, **changes: Any) -> Budget:
    """The table's budget for `row`, with the `changes` that are not `None`."""
    changes = {key: value for key, value in changes.items() if value is not None}
    shared = BUDGETS[table]
    if (classifier := changes.pop("classifier", None)) == "logistic" and shared.ridges:
        shared = shared._replace(ridges=None, epochs=5, learning_rate=2e-3)
    elif classifier not in (None, "ridge" if shared.ridges else "logistic"):
        raise ValueError(f"--classifier {classifier} does not apply to Table {table}.")
    has_steps = "+" in row.protocol or not shared.ridges
    applies = {
        "epochs": has_steps,
        "dropout": has_steps,
        "patches": row.pretrains,
        "chroma_offset": table == 2,
        "cells": table == 3,
    }
    for key in changes:
        if not applies[key]:
            flag = key.replace("_", "-")
            raise ValueError(f"--{flag} does not apply to {row.protocol} in Table {table}.")
    shared = shared._replace(**changes)
    # At the LISTA encoder's learning rate, the second stage of tanh encoders saturates.
    slowing = 4 if row.encoder == "tanh" else 1
    return shared._replace(
        learning_rate=shared.learning_rate / slowing,
        weight_decay=shared.weight_decay * slowing,
    )


def draw_filters(model: kc.models.Recognizer, folder: Path) -> None:
    """Figures 1 and 2: each stage's kernels, a sheet for each input channel of the first."""
    folder.mkdir(parents=True, exist_ok=True)
    stages = (stage for stage in model.stages if isinstance(stage, kc.models.Stage))
    for number, stage in enumerate(stages, 1):
        kernels = np.transpose(keras.ops.convert_to_numpy(stage.encoder.kernel), (2, 3, 0, 1))
        table = stage.encoder.connection_table
        if len(table) == 3:
            sheets = {f"-{name}": kernels[i, table[i]] for i, name in enumerate("YUV")}
        else:
            sheets = {"": kernels[table][:256]}
        for suffix, sheet in sheets.items():
            kc.plots.filter_sheet(sheet).savefig(folder / f"stage-{number}{suffix}.png")
