"""Lists of image files as sources."""

import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from keras_contrast import _checks
from keras_contrast._types import Array
from keras_contrast.data._arguments import File, Source, some
from keras_contrast.data._decoding.images import ImageFile
from keras_contrast.data._decoding.scale import Scale
from keras_contrast.data._sources import finding
from keras_contrast.data._sources.classes import ordered_classes
from keras_contrast.data._sources.listing import Listing, choose_splits, split_role


def is_npz(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() == ".npz"


def listed_files(source: Source, split: str, pattern: str | None) -> list[Path]:
    single = isinstance(source, str | os.PathLike) or not isinstance(source, Iterable)
    items: list[File] = [source] if single else list(source)  # type: ignore[list-item, arg-type]
    if not items or not all(isinstance(item, str | os.PathLike) for item in items):
        raise ValueError(
            "`source` must be a path or a name, or a list of one or more files. "
            f"Received: type(source)={type(source).__name__}"
        )
    files = [Path(item).expanduser() for item in items]
    for item, file in zip(items, files, strict=True):
        if not file.is_file() or is_npz(file):
            error = ValueError if item and file.exists() else FileNotFoundError
            raise error(
                "`source` must be an existing folder or image file, or a list of image files. "
                f"Received: source={os.fspath(item)!r}{' in a list' * (not single)}"
            )
    choose_splits(split, ["train"], files[0] if len(files) == 1 else "a list of files")
    if chosen := finding.matching(files, pattern):
        return chosen
    raise _checks.invalid("pattern", pattern, "a glob that matches a file in `source`")


def classes_by_folder(
    files: list[Path], class_names: list[str] | None
) -> tuple[list[str], list[str]]:
    """The class of each file, and all classes. With `class_names`, the nearest named folder."""
    folders = [file.absolute().parent for file in files]
    if class_names:
        known = set(class_names).__contains__
        return [next(filter(known, f.parts[::-1]), f.name) for f in folders], class_names
    distinct, names = set(folders), sorted({folder.name for folder in folders})
    is_nested = any(distinct.intersection(folder.parents) for folder in distinct)
    if len(names) < 2 or is_nested or all(map(split_role, names)):
        raise ValueError(
            "Listed files must lie in separate folders for two or more classes, but lie in "
            f"{some(names)}. Pass `class_names` to say which folders are classes."
        )
    splits: dict[str, set[str]] = {}
    for folder in distinct:
        splits.setdefault(folder.parent.name, set()).add(folder.name)
    # Held-out files are numbered by themselves, so they must have the classes of training.
    if {split_role(name) for name in splits}.isdisjoint({None, "train"}):
        for top in finding.entries(min(distinct).parent.parent):
            if top.is_dir() and split_role(top.name) == "train":
                trained = {
                    f.name for f in finding.entries(top) if f.is_dir() and any(finding.walk(f))
                }
                if len(trained) > 1 and (absent := sorted(trained - set(names))):
                    raise ValueError(
                        f"The listed files lack {some(absent)} of the classes in {top}, so their "
                        "ids would differ. Pass `class_names`."
                    )
    return [folder.name for folder in folders], ordered_classes(splits, "a list of files")


def list_files(files: list[Path], labels: Array, class_names: list[str], scale: Scale) -> Listing:
    """Each image of a stack gets a row, with the label of its file."""
    counts = np.array([_count(file) for file in files])
    owners, starts = np.repeat(np.arange(len(files)), counts), counts.cumsum() - counts

    def read(rows: Array) -> Iterator[Array]:
        for i, group in itertools.groupby(rows, owners.__getitem__):
            with files[i].open("rb") as file:
                images = ImageFile(file, str(files[i]))
                if len(images) != counts[i]:
                    raise ValueError(
                        f"{str(files[i])!r} holds {len(images)} images, not {counts[i]}: it has "
                        "changed since it was listed, or is a stack whose name must end in .tif."
                    )
                yield from (images.read(int(row - starts[i]), scale) for row in group)

    return Listing(labels[owners], class_names, read, [files[i] for i in owners])


def _count(path: Path) -> int:
    if path.suffix.lower() not in finding.STILL_SUFFIXES:
        # A bad file is reported if it is read.
        with contextlib.suppress(OSError, ValueError), path.open("rb") as file:
            return len(ImageFile(file, str(path)))
    return 1
