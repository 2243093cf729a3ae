"""Writing a file so that a full disk or a kill leaves the earlier one whole."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a draft of the same name in a hidden folder, and on success moves it to `path`.

    Other files written beside the draft, such as the shards of weights, move first.
    """
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: its folder does not exist.")
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=target.parent) as folder:
        draft = Path(folder, Path(path).name)
        yield draft
        for file in sorted(Path(folder).iterdir(), key=lambda file: file == draft):
            with file.open("r+b") as written:
                os.fsync(written.fileno())
            final = target if file == draft else target.with_name(file.name)
            if final.exists():
                shutil.copymode(final, file)
            file.replace(final)
