"""Measure rows of Tables 1 to 3 of Jarrett et al. Resumable, down to the epoch.

With no --rows it runs the rows that the paper's claims rest on, which takes many hours on a CPU.
"""

import argparse
import functools
import sys
from pathlib import Path

import keras
import records

import keras_contrast as kc

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
import paper_tables as tables

ROWS = {1: [1, 2, 6, 9, 10, 11], 2: [1, 2, 3, 4, 8, 9, 10, 11], 3: [1, 2]}
LAMBDAS = [0, 0.04, 0.4, 4]


def one_pass(split: tables.Split, encoder: str) -> records.Record:
    """A plain `compile("adam")` and one pass over 16,000 images."""
    keras.utils.set_random_seed(0)
    model = kc.models.cifar10_network(encoder=encoder, preprocessing=split.preprocessing, seed=0)
    model.compile("adam")
    model.fit(split.train[0][:16_000], split.train[1][:16_000], batch_size=64, verbose=0)
    return {"test": tables.score(model, 2, split.test)}


def choose_lambda(row: tables.Row, split: tables.Split, args: argparse.Namespace) -> records.Record:
    """Search with a fifth of the training images held out."""
    x, y = split.train
    held_out, rest = kc.data.split_per_class(y, max(1, len(y) // split.classes // 5), seed=0)
    tuner = kc.tuning.search(
        kc.tuning.RecognizerHyperModel(
            lambda value: tables.network(args.table, row, split, 0, lambda_l1=value), LAMBDAS
        ),
        x[rest],
        y[rest],
        directory=args.work / f"table-{args.table}-{row.encoder}-lambda",
        epochs=args.epochs,
        batch_size=tables.BATCH_SIZES[args.table],
        validation_data=(x[held_out], y[held_out]),
        verbose=2,
    )
    values, accuracies = kc.tuning.trial_scores(tuner, "lambda_l1")
    return {"values": values, "validation": accuracies, "best": values[accuracies.argmax()]}


def measure(table: int, row: tables.Row, split: tables.Split, **settings: object) -> records.Record:
    model = tables.train(table, row, split, verbose=2, **settings)
    return {"test": tables.score(model, table, split.test)}


def main() -> None:
    parser = records.parser(__doc__)
    parser.add_argument("table", type=int, choices=ROWS)
    parser.add_argument("data", help="CIFAR-10 for Table 2, Caltech-101 for the others")
    parser.add_argument("--rows", type=int, nargs="*")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], help="also of the splits")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--patches", type=int, default=20_000)
    args = parser.parse_args()
    folder = args.results / "recognition"
    for seed in args.seeds:
        if args.table == 2:
            split = tables.cifar10(args.data)
            for encoder in ("lista", "tanh"):
                run = functools.partial(one_pass, split, encoder)
                records.recorded(folder / f"one-pass-{encoder}", {"seed": 0}, run)
        else:
            split = tables.caltech101(args.data, 30, seed)
        for number in ROWS[args.table] if args.rows is None else args.rows:
            row, name = tables.TABLES[args.table][number - 1], f"table-{args.table}-row-{number}"
            settings = {"seed": seed, "epochs": args.epochs, "patches": args.patches}
            if "L1" in row.protocol:
                search = functools.partial(choose_lambda, row, split, args)
                chosen = records.recorded(
                    folder / f"lambda-{name}", {"epochs": args.epochs}, search
                )
                settings["lambda_l1"] = chosen["best"]
            name = f"{name}-seed-{seed}"
            run = functools.partial(
                measure, args.table, row, split, checkpoint_dir=args.work / name, **settings
            )
            records.recorded(folder / name, row._asdict() | settings, run)


if __name__ == "__main__":
    main()
