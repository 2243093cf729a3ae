"""A script's flags, its output folder and its way of failing."""

import argparse
import itertools
import sys
from collections.abc import Callable
from pathlib import Path

import keras

from keras_contrast.scripts._loading import loading


def positive(text: str) -> int:
    """The `type` of a flag that counts something."""
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def parser(description: str | None, epochs: int | None, data: str) -> argparse.ArgumentParser:
    """A parser with flags for the data, the epochs, the seed and the output folder.

    Args:
        description: The text of `--help`.
        epochs: The default of `--epochs`.
        data: What `--help` names as the default of `--data`.
    """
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
    """Seeds Keras, creates `args.output` and calls `main(args)`. An error exits with one line."""
    args = parser.parse_args()
    if any(loading(args).values()) and args.data is None and not getattr(args, "restore", None):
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
