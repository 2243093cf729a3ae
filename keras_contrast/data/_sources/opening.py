"""From a `source` argument to the images that it stands for."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from keras_contrast import _checks
from keras_contrast.data._arguments import Range, Source
from keras_contrast.data._decoding.scale import Scale
from keras_contrast.data._sources.arrays import list_npz
from keras_contrast.data._sources.classes import checked_names, class_ids
from keras_contrast.data._sources.files import classes_by_folder, is_npz, list_files, listed_files
from keras_contrast.data._sources.folders import Tree
from keras_contrast.data._sources.listing import Listing
from keras_contrast.data._sources.tf_data import is_dataset, list_dataset
from keras_contrast.data._sources.tfds import list_tfds, prepared_in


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
    path = _path(source)
    if path and path.is_dir():
        return Tree(path, pattern).images(split)
    return listed_files(source, split, pattern)


def open_source(
    source: Source,
    split: str,
    labelled: bool,
    pattern: str | None,
    value_range: Range | None,
    class_names: Sequence[str] | None,
) -> Listing:
    scale, names, path = Scale(value_range), checked_names(class_names), _path(source)
    tree = Tree(path, pattern) if path and path.is_dir() else None
    lister: Callable[..., Listing] | None = None
    if is_dataset(source):
        lister = list_dataset
    elif path and is_npz(path):
        lister, source = list_npz, path
    elif path and tree and not tree.files and (prepared := prepared_in(path)):
        lister, source = list_tfds, prepared
    elif isinstance(source, str | os.PathLike) and not path and pattern is None:
        lister, source = list_tfds, os.fspath(source)
    if lister:
        if pattern is not None:
            raise _checks.invalid("pattern", pattern, "None for an .npz file or a data set")
        return lister(source, split, labelled, scale, names)

    if not labelled:
        files = tree.images(split) if tree else listed_files(source, split, pattern)
        return list_files(files, np.zeros(len(files), "int64"), [], scale)
    if tree:
        files, classes, names = tree.labelled(split, names)
    else:
        files = listed_files(source, split, pattern)
        classes, names = classes_by_folder(files, names)
    return list_files(files, class_ids(classes, names), names, scale)


def _path(source: Source) -> Path | None:
    """`source` as a path, if it is one that exists."""
    if not isinstance(source, str | os.PathLike) or source == "":
        return None
    path = Path(source).expanduser()
    return path if path.exists() else None
