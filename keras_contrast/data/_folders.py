"""Folders and single files as sources."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from keras_contrast.data._decoding import read_image
from keras_contrast.data._listing import SPLIT_NAMES, Listing, choose_splits, standard_name

IMAGE_SUFFIXES = (
    *(".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm", ".png"),
    *(".pnm", ".ppm", ".tga", ".tif", ".tiff", ".webp"),
)


def list_folder(root: Path, split: str, labelled: bool) -> Listing:
    if labelled:
        files, labels, class_names = _labelled_files(root, split)
    else:
        files = image_files(root, split)
        labels, class_names = [0] * len(files), []
    return Listing(
        np.array(labels, "int64"), class_names, lambda rows: (read_image(files[i]) for i in rows)
    )


def image_files(root: Path, split: str) -> list[Path]:
    splits = _split_folders(root) if root.is_dir() else {"train": root}
    chosen = choose_splits(split, splits, root)
    files = [file for name in chosen for file in _walk(splits[name])] if root.is_dir() else [root]
    if not files:
        raise ValueError(f"`source` holds no image files. Received: source={str(root)!r}")
    return files


def _labelled_files(root: Path, split: str) -> tuple[list[Path], list[int], list[str]]:
    splits = _split_folders(root) if root.is_dir() else {}
    tree = {
        name: {entry.name: list(_walk(entry)) for entry in _entries(folder) if entry.is_dir()}
        for name, folder in splits.items()
    }
    # Classes come from every split, so that an id means the same in each.
    class_names = sorted({name for classes in tree.values() for name in classes if classes[name]})
    if len(class_names) < 2:
        raise ValueError(
            "`source` must have a subfolder of images for each of two or more classes, but has "
            f"{class_names or 'none'}. Received: source={str(root)!r}"
        )
    chosen = choose_splits(split, [name for name in tree if any(tree[name].values())], root)
    if empty := sorted({name for part in chosen for name in tree[part]} - set(class_names)):
        warnings.warn(f"Skipped class folders without images in {root}: {empty}", stacklevel=5)
    if loose := [path for part in chosen for path in _entries(splits[part]) if _is_image(path)]:
        warnings.warn(
            f"Skipped {len(loose)} image(s) outside any class folder, such as {loose[0]}",
            stacklevel=5,
        )
    pairs = [
        (file, label)
        for part in chosen
        for label, name in enumerate(class_names)
        for file in tree[part].get(name, ())
    ]
    return [file for file, _ in pairs], [label for _, label in pairs], class_names


def _split_folders(root: Path) -> dict[str, Path]:
    folders = [entry for entry in _entries(root) if entry.is_dir() and any(_walk(entry))]
    splits = {folder.name: folder for folder in folders if folder.name.lower() in SPLIT_NAMES}
    # A lone `train` beside `car` and `ship` is a class.
    if len({standard_name(name) for name in splits}) > 1 or 0 < len(splits) == len(folders):
        return splits
    return {"train": root}


def _walk(folder: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
    if (real := folder.resolve()) in ancestors:  # A link back up the tree.
        return
    for entry in _entries(folder):
        if entry.is_dir():
            yield from _walk(entry, (*ancestors, real))
        elif _is_image(entry):
            yield entry


def _entries(folder: Path) -> list[Path]:
    visible = (entry for entry in folder.iterdir() if not entry.name.startswith((".", "__MACOSX")))
    return sorted(visible, key=lambda entry: entry.name)


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES and not path.is_dir()
