"""The command line that the CIFAR-10 and Caltech-101 examples share."""

import argparse
import json
import shutil
from collections.abc import Callable
from pathlib import Path

import common
import paper_tables
import splits

import keras_contrast as kc

Recipe = Callable[[splits.Split, Path], kc.models.Recognizer]
PAPERS_LAMBDA = 0.4
PAPERS_FLAGS = ("row", "patches", "dropout", "chroma_offset", "lambda_l1", "classifier")


def parser(description: str | None, data: str) -> argparse.ArgumentParser:
    parser = common.parser(description, None, data)
    parser.set_defaults(data=data)
    parser.add_argument("--recipe", choices=["paper", "best"], default="paper")
    paper = parser.add_argument_group("--recipe paper")
    paper.add_argument("--row", type=common.positive, help="of the table (default: the last)")
    paper.add_argument(
        "--lambda-l1", type=float, help=f"for rows with a penalty (default: {PAPERS_LAMBDA})"
    )
    paper.add_argument("--patches", type=common.positive, help="to pre-train on")
    paper.add_argument("--dropout", type=float, help="before the classifier")
    paper.add_argument("--chroma-offset", type=float, help="of CIFAR-10; the paper's is 0")
    paper.add_argument(
        "--classifier",
        choices=["ridge", "logistic"],
        help="the paper's is logistic (default: ridge on Caltech-101)",
    )
    best = parser.add_argument_group("--recipe best")
    best.add_argument("--width", type=common.positive, help="filters in stage two")
    return parser


def _row_recipe(table: int, args: argparse.Namespace) -> tuple[Recipe, paper_tables.Row]:
    row = paper_tables.find_row(table, args.row or len(paper_tables.TABLES[table]))
    if args.lambda_l1 is not None and "L1" not in row.protocol:
        raise ValueError(f"--lambda-l1 does not apply to {row.protocol}, which has no penalty.")
    lambda_l1 = PAPERS_LAMBDA if args.lambda_l1 is None else args.lambda_l1
    changes = {key: getattr(args, key) for key in paper_tables.CHANGEABLE}
    budget = paper_tables.budget(table, row, **changes)

    def train(split: splits.Split, checkpoints: Path) -> kc.models.Recognizer:
        model = paper_tables.network(table, row, split, budget, args.seed, lambda_l1)
        paper_tables.train(model, row, split.train, budget, checkpoints)
        return model

    return train, row


def run(
    table: int, load: Callable[[], splits.Split], best: Recipe, args: argparse.Namespace
) -> None:
    for flag in PAPERS_FLAGS if args.recipe == "best" else ("width",):
        if getattr(args, flag) is not None:
            raise ValueError(
                f"--{flag.replace('_', '-')} does not apply to --recipe {args.recipe}."
            )
    train, row = (best, None) if args.recipe == "best" else _row_recipe(table, args)
    split, checkpoints = load(), args.output / "checkpoints"
    if args.overwrite and checkpoints.exists():
        shutil.rmtree(checkpoints)
    model = train(split, checkpoints)
    model.save(args.output / "model.keras")
    paper_tables.draw_filters(model, args.output)
    accuracy = splits.score(model, split.test)
    result = {"recipe": args.recipe, **(row._asdict() if row else {}), "accuracy": accuracy}
    (args.output / "result.json").write_text(json.dumps(result))
    print(f"{accuracy:.1f}% on the test set" + (f" (paper: {row.paper}%)" if row else ""))
