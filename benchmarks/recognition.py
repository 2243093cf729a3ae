"""Measure rows of Tables 1 to 3 of Jarrett et al. Resumable, down to the epoch.

With no --rows it runs the rows that the paper's claims rest on, which takes hours on a CPU.
"""

import argparse
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
from parts import paper_tables as tables
from parts import records, splits

import keras_contrast as kc

ROWS = {1: [1, 2, 6, 9, 10, 11], 2: [1, 2, 3, 4, 8, 9, 10, 11], 3: [1, 2]}
LAMBDAS, SEARCHED_ROW = [0, 0.04, 0.4, 4], {1: 2, 2: 4}
# A search trains on a part of the training images, for this many epochs.
SEARCH_IMAGES, SEARCH_EPOCHS = {1: 1020, 2: 9600}, 2
CIFAR_VALIDATION = 5000


class ProtocolHyperModel(kc.tuning.RecognizerHyperModel):
    """Trains each candidate the way that its row is trained."""

    def __init__(self, build_model: Callable, train: Callable) -> None:
        super().__init__(build_model, LAMBDAS)
        self.train = train

    def fit(self, hp: Any, model: keras.Model, x: Any, y: Any, **options: Any) -> float:
        self.train(model, data=(x, y))
        return splits.score(model, options["validation_data"])


def one_pass(split: splits.Split, encoder: str) -> records.Record:
    """A plain `compile("adam")` and one pass over 16,000 images."""
    keras.utils.set_random_seed(0)
    preprocessing = kc.layers.YUVContrastNorm()
    preprocessing.adapt(split.train[0])
    model = kc.models.cifar10_network(encoder=encoder, preprocessing=preprocessing, seed=0)
    model.compile("adam")
    model.fit(split.train[0][:16_000], split.train[1][:16_000], batch_size=64, verbose=0)
    return {"test": splits.score(model, split.test)}


def search_lambda(
    table: int, row: tables.Row, split: splits.Split, budget: tables.Budget, directory: Path
) -> records.Record:
    (x, y), validation = split.train, split.validation
    if not validation:
        validation = x[-CIFAR_VALIDATION:], y[-CIFAR_VALIDATION:]
        x, y = x[:-CIFAR_VALIDATION], y[:-CIFAR_VALIDATION]
    chosen, _ = kc.data.split_per_class(y, SEARCH_IMAGES[table] // split.classes)
    hypermodel = ProtocolHyperModel(
        functools.partial(tables.network, table, row, split, budget, 0),
        functools.partial(tables.train, row=row, budget=budget, verbose=2),
    )
    tuner = kc.tuning.search(
        hypermodel, x[chosen], y[chosen], directory=directory, validation_data=validation
    )
    values, accuracies = kc.tuning.trial_scores(tuner, "lambda_l1")
    return {"values": values, "validation": accuracies}


def choose_lambda(split: splits.Split, args: argparse.Namespace) -> float:
    """The best penalty above zero for the table's first row that has one."""
    number = SEARCHED_ROW[args.table]
    name, row = f"lambda-table-{args.table}-row-{number}", tables.TABLES[args.table][number - 1]
    budget = tables.budget(args.table, row, epochs=SEARCH_EPOCHS)
    found = records.recorded(
        args.results / "recognition" / name,
        budget.settings(row) | {"images": SEARCH_IMAGES[args.table]},
        lambda: search_lambda(args.table, row, split, budget, args.work / name),
    )
    return max(zip(found["validation"][1:], found["values"][1:], strict=True))[1]


def measure(number: int, split: splits.Split, seed: int, args: argparse.Namespace) -> None:
    name = f"table-{args.table}-row-{number}-seed-{seed}"
    row = tables.find_row(args.table, number)
    changes = {key: value for key in tables.CHANGEABLE if (value := getattr(args, key)) is not None}
    budget = tables.budget(args.table, row, **changes)
    # Runs with changes are kept apart from those that share the table's budget.
    name = "".join(f"{key}-{value}-" for key, value in changes.items()) + name
    lambda_l1 = choose_lambda(split, args) if "L1" in row.protocol else 0.0

    def run() -> records.Record:
        model = tables.network(args.table, row, split, budget, seed, lambda_l1)
        logs = tables.train(
            model, row, split.train, budget, checkpoint_dir=args.work / name, verbose=2
        )
        model.save(args.work / f"{name}.keras")
        tables.draw_filters(model, args.work / name)
        return splits.scores(model, split) | {"logs": logs}

    settings = row._asdict() | budget.settings(row) | {"seed": seed, "lambda_l1": lambda_l1}
    records.recorded(args.results / "recognition" / name, settings, run)


def main() -> None:
    parser = records.parser(__doc__)
    parser.add_argument("table", type=int, choices=ROWS)
    parser.add_argument("data", help="CIFAR-10 for Table 2, Caltech-101 for the others")
    parser.add_argument("--rows", type=int, nargs="*")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], help="also of the splits")
    for key, kind in tables.CHANGEABLE.items():
        parser.add_argument(
            f"--{key.replace('_', '-')}", type=kind, help="default: the table's budget"
        )
    args = parser.parse_args()
    for seed in args.seeds:
        if args.table == 2:
            split = splits.cifar10(args.data)
            for encoder in ("lista", "tanh"):
                path = args.results / "recognition" / f"one-pass-{encoder}"
                records.recorded(path, {"seed": 0}, functools.partial(one_pass, split, encoder))
        else:
            split = splits.caltech101(args.data, 30, seed)
        for number in ROWS[args.table] if args.rows is None else args.rows:
            measure(number, split, seed, args)


if __name__ == "__main__":
    main()
