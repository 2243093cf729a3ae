"""NumPy archives as sources."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from keras_contrast._types import Array
from keras_contrast.data._arguments import reason
from keras_contrast.data._labels import flat_labels
from keras_contrast.data._listing import SPLIT_NAMES, Listing, choose_splits
from keras_contrast.data._pixels import to_unit, value_range

# Larger numbers are identifiers, not positions in a classifier's output.
_MAX_CLASS_ID = 65_535


def list_npz(path: Path, split: str, labelled: bool) -> Listing:
    arrays = _read_arrays(path)
    keys = {name: (f"x_{name}", f"y_{name}") for name in SPLIT_NAMES if f"x_{name}" in arrays}
    for pair in (("x", "y"), ("images", "labels")):
        if pair[0] in arrays:
            keys.setdefault("train", pair)
    if not keys:
        raise ValueError(f"{str(path)!r} must hold an array named x_train, x or images.")
    for x, _ in keys.values():
        _check_images(arrays[x], x, path)
    # One range for all splits, so that a pixel value means the same in each.
    black, white = value_range([arrays[x] for x, _ in keys.values()], str(path))

    if labelled:
        keys = {name: (x, y) for name, (x, y) in keys.items() if y in arrays}
        if not keys:
            raise ValueError(f"{str(path)!r} must hold labels named y_train, y or labels.")
    chosen = [keys[name] for name in choose_splits(split, keys, path)]
    images = [image for x, _ in chosen for image in arrays[x]]
    labels, class_names = np.zeros(len(images), "int64"), []
    if labelled:
        flat = {y: flat_labels(arrays[y], y) for _, y in keys.values()}
        for x, y in chosen:
            if len(arrays[x]) != len(flat[y]):
                raise ValueError(
                    f"{str(path)!r} has {len(arrays[x])} images in {x} but {len(flat[y])} "
                    f"labels in {y}."
                )
        classes = np.unique(np.concatenate(list(flat.values())))
        if classes.dtype.kind == "i" and classes[0] >= 0 and classes[-1] <= _MAX_CLASS_ID:
            classes = np.arange(classes[-1] + 1)
        labels = np.searchsorted(classes, np.concatenate([flat[y] for _, y in chosen]))
        class_names = [str(name) for name in classes]
    return Listing(
        labels, class_names, lambda rows: (to_unit(images[i], black, white) for i in rows)
    )


def _read_arrays(path: Path) -> dict[str, Array]:
    wanted = {"x", "y", "images", "labels", *(f"{v}_{name}" for v in "xy" for name in SPLIT_NAMES)}
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            return {key.lower(): archive[key] for key in archive if key.lower() in wanted}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(
            f"{str(path)!r} must be an .npz file of plain arrays, without pickles: {reason(error)}."
        ) from error


def _check_images(images: Array, key: str, path: Path) -> None:
    shaped = images.ndim == 3 or (images.ndim == 4 and images.shape[-1] <= 4)
    if not shaped or images.size == 0 or images.dtype.kind not in "biuf":
        raise ValueError(
            f"Images in {str(path)!r} must be numbers shaped (n, h, w) or (n, h, w, c) with up to "
            f"4 channels. Received: {key}.shape={images.shape}, {key}.dtype={images.dtype}"
        )
