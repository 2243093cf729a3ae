"""The flags and the report of a script that runs `tuning.search`."""

import argparse
import json
from pathlib import Path
from typing import Any

from keras_contrast import plots
from keras_contrast.scripts._command_line import parser, positive


def search_parser(description: str | None, epochs: int, data: str) -> argparse.ArgumentParser:
    """`parser`, with flags for the tuner, its budget and the labelled images."""
    options = parser(description, epochs, data)
    options.add_argument(
        "--tuner", choices=["grid", "random", "bayesian", "hyperband"], default="grid"
    )
    options.add_argument("--trials", type=positive, default=5)
    options.add_argument("--size", type=positive, default=32, help="side of the labelled images")
    options.add_argument(
        "--per-class", type=positive, default=50, help="the most labels for each class"
    )
    return options


def resumes_search_with(args: argparse.Namespace, fit_argument: str) -> bool:
    """Whether the search in `--output` gave `fit` that argument, which tells how it was scored."""
    record = args.output / "search.json"
    if args.overwrite or not record.exists():
        return False
    return json.loads(record.read_bytes()).get(fit_argument) is not None


def report_search(tuner: Any, name: str, symbol: str, measure: str, output: Path) -> None:
    """Prints and draws the score of each value of `name`, and saves the best model."""
    from keras_contrast.tuning import trial_scores

    values, scores = trial_scores(tuner, name)
    best = tuner.get_best_hyperparameters()[0][name]
    for value, score in zip(values, scores, strict=True):
        print(f"{symbol}={value:g}: {score:.1%}")
    print(f"Best {symbol}: {best}")
    tuner.get_best_models()[0].save(output / "model.keras")
    figure = plots.search_curve(values, scores, xlabel=symbol, ylabel=measure, best=best, log=True)
    figure.savefig(output / "search.png")
