"""What the examples share: their output folder, their data and their way of failing."""

import argparse
import itertools
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np

import keras_contrast as kc

Labelled = tuple[np.ndarray, np.ndarray]

# The flags that say how to read --data, as arguments of the loaders. `run` fills them in.
LOADING = {"pattern": None, "resize": None, "value_range": None}


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def parser(description: str | None, epochs: int | None, data: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--data", help=f"a folder, .npz file or tensorflow-datasets name (default: {data})"
    )
    parser.add_argument(
        "--pattern", help="the files of --data to load, such as '*.jpg' or '!*_mask.png'"
    )
    parser.add_argument(
        "--resize",
        choices=["crop", "stretch", "pad"],
        help="where an example needs pictures of one size (default: crop)",
    )
    parser.add_argument(
        "--value-range",
        type=float,
        nargs=2,
        metavar=("BLACK", "WHITE"),
        help="as stored in --data (default: by bit depth)",
    )
    parser.add_argument(
        "--epochs", type=positive, default=epochs, help=f"default: {epochs or 'set by the recipe'}"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, help="default: a new folder under outputs/")
    earlier = parser.add_mutually_exclusive_group()
    earlier.add_argument("--overwrite", action="store_true", help="replace results in --output")
    earlier.add_argument("--resume", action="store_true", help="go on from results in --output")
    return parser


def search_parser(description: str | None, epochs: int, data: str) -> argparse.ArgumentParser:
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


def _output_folder(args: argparse.Namespace) -> Path:
    if args.output is None:
        if args.resume or args.overwrite:
            raise ValueError("--resume and --overwrite need --output.")
        name = Path(sys.argv[0]).stem
        folders = (Path("outputs", name if n == 1 else f"{name}-{n}") for n in itertools.count(1))
        return next(path for path in folders if not (path.exists() and any(path.iterdir())))
    if args.output.exists() and any(args.output.iterdir()) and not (args.overwrite or args.resume):
        raise ValueError(f"{args.output} holds earlier results; pass --overwrite or --resume.")
    return args.output


def run(main: Callable[[argparse.Namespace], None], parser: argparse.ArgumentParser) -> None:
    args = parser.parse_args()
    LOADING.update({name: getattr(args, name, None) for name in LOADING})
    if any(LOADING.values()) and args.data is None:
        parser.error("--pattern, --resize and --value-range need --data")
    try:
        args.output = _output_folder(args)
        args.output.mkdir(parents=True, exist_ok=True)
        keras.utils.set_random_seed(args.seed)
        main(args)
    except (ValueError, OSError, FloatingPointError, RuntimeError) as error:
        # Keras wraps a layer's message in several lines, and sets it in bold.
        message = str(error).split("\x1b[1m")[-1].split("\x1b[0m")[0]
        sys.exit(f"error: {' '.join(message.split())}")
    print(f"Results are in {args.output}")


def photographs(source: str | None, grey: bool = True) -> list[np.ndarray]:
    if source is None:
        return kc.data.sample_photographs(grey=grey)
    return kc.data.load_images(source, grey=grey, limit=200, **LOADING)


def contrast_normalized(images: list[np.ndarray]) -> list[np.ndarray]:
    normalize = kc.layers.LocalContrastNorm()
    return [keras.ops.convert_to_numpy(normalize(image[None]))[0] for image in images]


def labelled(source: str | None, size: int) -> tuple[Labelled, Labelled, int]:
    """Training data, validation data and the number of classes."""
    if source is None:
        train, held_out = (kc.data.sample_textures(size, split=s) for s in ("train", "validation"))
        return train[:2], held_out[:2], len(train.class_names)
    x, y, names = kc.data.load_labelled(source, size=size, limit=5000, **LOADING)
    if len(x) < 2 * len(names):
        raise ValueError(f"{source} needs at least two pictures for each class.")
    order = np.random.default_rng(0).permutation(len(x))
    held_out, train = np.split(order, [max(1, len(x) // 5)])
    return (x[train], y[train]), (x[held_out], y[held_out]), len(names)


def few(train: Labelled, per_class: int) -> Labelled:
    x, y = train
    rows = np.concatenate([np.flatnonzero(y == label)[:per_class] for label in np.unique(y)])
    return x[rows], y[rows]


def resumes_search_with(args: argparse.Namespace, fit_argument: str) -> bool:
    """Whether the search in --output gave `fit` that argument, which tells how it was scored."""
    record = args.output / "search.json"
    if args.overwrite or not record.exists():
        return False
    return json.loads(record.read_bytes()).get(fit_argument) is not None


def report_search(tuner: Any, name: str, symbol: str, measure: str, output: Path) -> None:
    """Print and draw the score of each value of `name`, and save the best model."""
    values, scores = kc.tuning.trial_scores(tuner, name)
    best = tuner.get_best_hyperparameters()[0][name]
    for value, score in zip(values, scores, strict=True):
        print(f"{symbol}={value:g}: {score:.1%}")
    print(f"Best {symbol}: {best}")
    tuner.get_best_models()[0].save(output / "model.keras")
    figure = kc.plots.search_curve(
        values, scores, xlabel=symbol, ylabel=measure, best=best, log=True
    )
    figure.savefig(output / "search.png")
