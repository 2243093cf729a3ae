"""Telling the user's mistakes, which take one line, from bugs, which keep their traceback."""

import contextlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path


class InputError(Exception):
    """Something is wrong with an argument or a file."""


def report(kind: str, error: object) -> None:
    # The library's advice names its own arguments.
    text = re.sub(r"`value_range\b[^`]*`", "--value-range BLACK WHITE", str(error))
    text = re.sub(r"`(pattern|sigma)`", r"--\1", text)
    print(f"{kind}: {' '.join(text.splitlines())}", file=sys.stderr)


@contextlib.contextmanager
def checking_input(*errors: type[Exception]) -> Iterator[None]:
    """For calls in which a `ValueError`, or one of `errors`, is a refusal of the user's files."""
    refusals: tuple[type[Exception], ...] = (ValueError, *errors)
    try:
        yield
    except refusals as error:
        raise InputError(error) from error


class Skipped(set[Path]):
    """The files that were left out."""

    @contextlib.contextmanager
    def if_refused(self, file: Path) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            if file not in self:
                report("skipped", error if str(file) in str(error) else f"{file}: {error}")
            self.add(file)
