"""The command line. Nothing here imports Keras, so help and mistakes are answered at once."""

import argparse
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from keras_contrast import __version__


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}. See `{self.prog} --help`.\n")


def _number(
    kind: type[float], expectation: str, is_valid: Callable[[float], bool]
) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not (math.isfinite(value := kind(text)) and is_valid(value)):
            raise argparse.ArgumentTypeError(f"must be {expectation}, not {text}")
        return value

    return number


def _path(expectation: str, is_valid: Callable[[Path], bool]) -> Callable[[str], Path]:
    def path(text: str) -> Path:
        if not text or not is_valid(value := Path(text).expanduser()):
            raise argparse.ArgumentTypeError(f"{text!r} is not {expectation}")
        return value

    return path


# Unlike those of `Path`, these tests do not raise for a name that is too long or off limits.
_existing = _path("a file or a folder", os.path.exists)
_folder = _path("a folder", os.path.isdir)
_model = _path("a file", os.path.isfile)
_new_folder = _path("a folder", lambda path: os.path.isdir(path) or not os.path.exists(path))  # noqa: PTH110, PTH112
_new_model = _path("a name that ends in .keras", lambda path: path.suffix == ".keras")


def _add_folder_job(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "inputs", nargs="+", type=_existing, metavar="INPUT", help="a picture, or a folder of them"
    )
    command.add_argument(
        "--output", required=True, type=_new_folder, metavar="DIR", help="where the results go"
    )


def _add_fitting(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--model", required=True, type=_new_model, metavar="FILE", help="the .keras file to write"
    )
    command.add_argument(
        "--seed",
        type=_number(int, "from 0 to 2**31", lambda seed: 0 <= seed < 2**31),
        default=0,
        metavar="N",
        help="seeds all that is random (default: 0)",
    )


def parser() -> argparse.ArgumentParser:
    top = _Parser(
        prog="keras-contrast",
        description="Denoise, classify and inspect folders of pictures.",
        epilog="The exit status is 2 after an error in the input, and 3 if files were skipped.",
    )
    top.add_argument("--version", action="version", version=__version__)
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, job: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=job, description=f"{job.capitalize()}.")

    side = _number(int, "from 16 to 2048", lambda side: 16 <= side <= 2048)

    denoise = command("denoise", "write each picture without its noise, in its own format")
    _add_folder_job(denoise)
    denoise.add_argument(
        "--sigma",
        type=_number(float, "positive", lambda sigma: sigma > 0),
        metavar="S",
        help="the deviation of white noise, in the files' own units, such as 25 for 8 bits "
        "(default: measure each file's noise)",
    )
    denoise.add_argument("--model", type=_model, metavar="FILE", help="a denoiser of your own")

    classifier = command("fit-classifier", "learn features and a classifier from a few labels")
    classifier.add_argument(
        "labelled", type=_folder, metavar="LABELLED", help="a folder with one for each class"
    )
    _add_fitting(classifier)
    classifier.add_argument(
        "--unlabelled", type=_folder, metavar="DIR", help="more pictures to learn features from"
    )
    classifier.add_argument(
        "--size", type=side, metavar="N", help="the side to work at (default: theirs, up to 128)"
    )

    detector = command("fit-detector", "learn to find defects from good pictures alone")
    detector.add_argument("good", type=_folder, metavar="GOOD", help="a folder of good pictures")
    _add_fitting(detector)
    detector.add_argument(
        "--size",
        type=side,
        default=512,
        metavar="N",
        help="the most pixels on the shorter side (default: 512)",
    )
    detector.add_argument(
        "--steps",
        type=_number(int, "at least 0", lambda steps: steps >= 0),
        default=0,
        metavar="N",
        help="also train by noise contrast, for fine cracks: try 1500 (default: 0)",
    )
    detector.add_argument(
        "--false-alarm-rate",
        type=_number(float, "between 0 and 1", lambda rate: 0 < rate < 1),
        default=0.05,
        metavar="R",
        help="the share of good pictures that may be called novel (default: 0.05)",
    )

    predict = command("predict", "write a classifier's or a detector's answers to results.csv")
    _add_folder_job(predict)
    predict.add_argument(
        "--model", required=True, type=_model, metavar="FILE", help="from either fit command"
    )

    for each in (denoise, classifier, detector, predict):
        each.add_argument("--pattern", metavar="GLOB", help="the files to read, such as '*.jpg'")
    for each in (classifier, detector, predict):
        each.add_argument(
            "--value-range",
            type=_number(float, "finite", math.isfinite),
            nargs=2,
            metavar=("BLACK", "WHITE"),
            help="the stored values of black and white (default: "
            + ("as when the model was fitted)" if each is predict else "by the files' type)"),
        )
    return top
