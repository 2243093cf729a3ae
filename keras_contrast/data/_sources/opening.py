"""From a `source` argument to the images that it stands for."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from keras_contrast import _checks
from keras_contrast._types import Array
from keras_contrast.data._arguments import File, Range, Source, some, warn
from keras_contrast.data._decoding.images import read_stored
from keras_contrast.data._decoding.scale import Scale, Stored, checked_range
from keras_contrast.data._sources import finding
from keras_contrast.data._sources.classes import checked_names, given_ids, number_classes
from keras_contrast.data._sources.folders import Tree
from keras_contrast.data._sources.listing import Listing, choose_splits, split_role
from keras_contrast.data._sources.npz import list_npz
from keras_contrast.data._sources.tfds import list_tfds


def list_images(source: Source, *, split: str = "train", pattern: str | None = None) -> list[Path]:
    """Lists the files that `load_images` would load, in its order, without opening them.

    Args:
        source: A folder, an image file or a list of image files.
        split: A split's name, or `"all"`. A source without splits is all `"train"`.
        pattern: A glob on file names, such as `"*.jpg"`, in any case. A leading `!` negates it.

    Raises:
        MissingSplitError: If the source has no such split.
        OSError: If the source is missing.

    Examples:
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     for name in ("b.JPG", "a.jpg", "a.png"):
        ...         pathlib.Path(folder, name).touch()
        ...     [file.name for file in list_images(folder, pattern="*.jpg")]
        ['a.jpg', 'b.JPG']
    """
    return find_files(source, split, pattern)[0]


def find_files(source: Source, split: str, pattern: str | None) -> tuple[list[Path], list[Path]]:
    """The files of a split, and those of the whole source."""
    if folder := _folder(source):
        tree = Tree(folder, pattern)
        return tree.images(split), tree.files
    files = _listed_files(source)
    choose_splits(split, ["train"], files[0] if len(files) == 1 else "a list of files")
    if chosen := finding.matching(files, pattern):
        return chosen, chosen
    raise _checks.invalid("pattern", pattern, "a glob that matches a file in `source`")


def open_source(
    source: Source,
    split: str = "train",
    labelled: bool = False,
    *,
    pattern: str | None = None,
    value_range: Range | None = None,
    class_names: Sequence[str] | None = None,
) -> Listing:
    """Lists any kind of source, for its images to be decoded in as many pieces as one likes."""
    value_range, names = checked_range(value_range), checked_names(class_names)
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        is_name = source == "" or not path.exists()
        if is_name or _is_npz(path):
            if pattern is not None and not is_name:
                raise _checks.invalid("pattern", pattern, "None for an .npz file")
            if is_name:
                return list_tfds(os.fspath(source), split, labelled, pattern, value_range, names)
            return list_npz(path, split, labelled, value_range, names)

    if labelled and (folder := _folder(source)):
        tree = Tree(folder, pattern)
        (files, labels, names), whole = tree.labelled(split, names), tree.files
    else:
        files, whole = find_files(source, split, pattern)
        labels, names = _label_by_folder(files, names) if labelled else ([0] * len(files), [])
    scale = scale_of(whole, value_range)

    def read(rows: Array) -> Iterator[Array]:
        return (scale(read_stored(files[i])) for i in rows)

    return Listing(np.array(labels, "int64"), names, read, files)


def scale_of(files: list[Path], value_range: Range | None) -> Scale:
    def survey() -> Iterator[Stored]:
        for file in files:
            with contextlib.suppress(OSError, ValueError):  # A bad file is reported if it loads.
                yield read_stored(file)

    return Scale(value_range, survey)


def _folder(source: Source) -> Path | None:
    if not isinstance(source, str | os.PathLike) or source == "":
        return None
    path = Path(source).expanduser()
    return path if path.is_dir() else None


def _is_npz(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() == ".npz"


def _listed_files(source: Source) -> list[Path]:
    single = isinstance(source, str | os.PathLike) or not isinstance(source, Iterable)
    items: list[File] = [source] if single else list(source)  # type: ignore[list-item, arg-type]
    if not items or not all(isinstance(item, str | os.PathLike) for item in items):
        raise ValueError(
            "`source` must be a path or a name, or a list of one or more files. "
            f"Received: type(source)={type(source).__name__}"
        )
    files = [Path(item).expanduser() for item in items]
    for item, file in zip(items, files, strict=True):
        if not file.is_file() or _is_npz(file):
            error = ValueError if item and file.exists() else FileNotFoundError
            raise error(
                "`source` must be an existing folder or image file, or a list of image files. "
                f"Received: source={os.fspath(item)!r}{' in a list' * (not single)}"
            )
    return files


def _label_by_folder(
    files: list[Path], class_names: list[str] | None
) -> tuple[list[int], list[str]]:
    """A file's class is its folder, or with `class_names` the nearest folder that is named."""
    folders = [file.absolute().parent for file in files]
    if class_names:
        known = set(class_names)
        names = [next(filter(known.__contains__, f.parts[::-1]), f.name) for f in folders]
        ids = given_ids(names, class_names)
        return [ids[name] for name in names], class_names
    distinct, order = set(folders), sorted({folder.name for folder in folders})
    is_nested = any(distinct.intersection(folder.parents) for folder in distinct)
    if len(order) < 2 or is_nested or all(map(split_role, order)):
        raise ValueError(
            "Listed files must lie in separate folders for two or more classes, but lie in "
            f"{some(order)}. Pass `class_names` to say which folders are classes."
        )
    splits: dict[str, set[str]] = {}
    for folder in distinct:
        splits.setdefault(folder.parent.name, set()).add(folder.name)
    class_names, ids = number_classes(splits, order, "a list of files")
    _warn_of_absent_classes({folder.parent for folder in distinct}, class_names)
    return [ids[folder.name] for folder in folders], class_names


def _warn_of_absent_classes(parents: set[Path], class_names: list[str]) -> None:
    """A list of held-out files is numbered by itself, which shifts the ids if it lacks a class."""
    roles = {split_role(parent.name) for parent in parents}
    if not roles.isdisjoint({None, "train"}):
        return
    for top in finding.entries(min(parents).parent):
        if top.is_dir() and split_role(top.name) == "train":
            names = [f.name for f in finding.entries(top) if f.is_dir() and any(finding.walk(f))]
            listed = {name.lower() for name in class_names}
            if len(names) > 1 and (absent := [n for n in names if n.lower() not in listed]):
                warn(
                    f"The listed files lack {some(absent)} of the classes in {top}, so their ids "
                    "may differ. Pass `class_names` to fix the ids."
                )
