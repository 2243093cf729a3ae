"""The flags and the report of a script that trains one of the networks of Jarrett et al."""

import argparse
import json
import math
from pathlib import Path

import numpy as np

from keras_contrast import _batches, data, plots
from keras_contrast._types import Config
from keras_contrast.models import Recognizer
from keras_contrast.scripts._command_line import parser, positive
from keras_contrast.scripts._loading import Labelled

_PAPERS_FLAGS = ("row", "patches", "dropout", "chroma_offset", "lambda_l1", "classifier")


def recognition_parser(description: str | None, data: str) -> argparse.ArgumentParser:
    """`parser`, with flags that choose a row of the paper's tables or the best recipe."""
    options = parser(description, None, data)
    options.set_defaults(data=data)
    options.add_argument("--recipe", choices=["paper", "best"], default="paper")
    paper = options.add_argument_group("--recipe paper")
    paper.add_argument("--row", type=positive, help="of the table (default: the last)")
    paper.add_argument("--lambda-l1", type=float, help="for rows with a penalty (default: 0.4)")
    paper.add_argument("--patches", type=positive, help="to pre-train on")
    paper.add_argument("--dropout", type=float, help="before the classifier")
    paper.add_argument("--chroma-offset", type=float, help="of CIFAR-10; the paper's is 0")
    paper.add_argument(
        "--classifier",
        choices=["ridge", "logistic"],
        help="the paper's is logistic (default: ridge on Caltech-101)",
    )
    best = options.add_argument_group("--recipe best")
    best.add_argument("--width", type=positive, help="filters in stage two")
    return options


def refuse_idle_flags(args: argparse.Namespace, protocol: str | None, *others: str) -> None:
    """Raises if a flag of `recognition_parser` was given that would have no effect.

    Args:
        args: The parsed flags.
        protocol: That of the chosen row, or `None` for `--recipe best`.
        *others: Further flags that have no effect on this run, as attributes of `args`.
    """
    idle = dict.fromkeys(["width"] if protocol else _PAPERS_FLAGS, f"--recipe {args.recipe}")
    if protocol and "L1" not in protocol:
        idle["lambda_l1"] = f"{protocol}, which has no penalty"
    if protocol and not {"U", "D"} & set(protocol):
        idle["patches"] = f"{protocol}, which has no pre-training"
    for flag, run in (dict.fromkeys(others, protocol or "--recipe best") | idle).items():
        if getattr(args, flag) is not None:
            raise ValueError(f"--{flag.replace('_', '-')} does not apply to {run}.")


def report_recognizer(
    model: Recognizer, test: Labelled, row: Config | None, args: argparse.Namespace
) -> None:
    """Saves the model, its filters and its score on `test`, beside the `row`'s `"paper"` figure."""
    model.save(args.output / "model.keras")
    draw_filters(model, args.output)
    accuracy = score(model, test)
    result = {"recipe": args.recipe, **(row or {}), "accuracy": accuracy}
    (args.output / "result.json").write_text(json.dumps(result))
    paper = f" (the paper has {row['paper']}% on its own data)" if row else ""
    print(f"{accuracy:.1f}% on the test set{paper}")


def score(model: Recognizer, held_out: Labelled) -> float:
    """The mean of the per-class accuracies, in percent."""
    x, y = held_out
    size = math.ceil(2**18 / x[0].size)
    logits = [model.predict_on_batch(x[i : i + size]) for i in range(0, len(x), size)]
    return 100 * data.mean_per_class_accuracy(y, np.concatenate(logits))


def draw_filters(model: Recognizer, folder: Path) -> None:
    """Figures 1 and 2: each stage's kernels, a sheet for each input channel of the first."""
    for number, stage in enumerate(model.stages, 1):
        kernels = np.transpose(_batches.to_numpy(stage.encoder.kernel), (2, 3, 0, 1))
        table = stage.encoder.connection_table
        if len(table) == 3:
            sheets = {f"-{name}": kernels[i, table[i]] for i, name in enumerate("YUV")}
        else:
            sheets = {"": kernels[table][:256]}
        for suffix, sheet in sheets.items():
            plots.filter_sheet(sheet).savefig(folder / f"stage-{number}{suffix}.png")
