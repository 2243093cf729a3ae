"""The `keras-contrast` command. It holds arguments and files, and calls the public API."""

import importlib
import io
import os
import sys
from collections.abc import Sequence

from keras_contrast._cli.arguments import parser
from keras_contrast._cli.problems import InputError, Skipped, report

_FAILED, _INCOMPLETE, _INTERRUPTED = 2, 3, 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a subcommand, and returns the exit status."""
    args, skipped = parser().parse_args(arguments), Skipped()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # File names need not be valid text.
    try:
        # Only now is Keras imported, which takes seconds.
        importlib.import_module(f"{__name__}.{args.command.replace('-', '_')}").run(args, skipped)
    except (InputError, OSError) as error:
        report("error", error)
        return _FAILED
    except KeyboardInterrupt:
        return _INTERRUPTED
    if skipped:
        print(f"Skipped {len(skipped)} file(s), named above.", file=sys.stderr)
    return _INCOMPLETE if skipped else 0
