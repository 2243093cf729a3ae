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

    Other files written beside the draft, such as the shards of weights, move first. A draft that
    is a folder moves file by file.
    """
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: its folder does not exist.")
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=target.parent) as folder:
        draft = Path(folder, Path(path).name)
        yield draft
        files = [file for file in Path(folder).rglob("*") if file.is_file()]
        for file in sorted(files, key=lambda file: file == draft):
            with file.open("r+b") as written:
                os.fsync(written.fileno())
            inside = file.is_relative_to(draft)
            final = target / file.relative_to(draft) if inside else target.with_name(file.name)
            final.parent.mkdir(parents=True, exist_ok=True)
            if final.exists():
                shutil.copymode(final, file)
            file.replace(final)
