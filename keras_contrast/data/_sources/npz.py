"""NumPy archives as sources."""

import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from keras_contrast._labels import flat_labels
from keras_contrast._types import Array
from keras_contrast.data._arguments import Range, reason, warn
from keras_contrast.data._decoding.scale import Scale, Stored, white_of
from keras_contrast.data._sources.classes import given_ids, number_classes
from keras_contrast.data._sources.listing import SPLIT_NAMES, Listing, choose_splits

# Larger numbers are identifiers, not positions in a classifier's output.
_MAX_CLASS_ID = 65_535


def list_npz(
    path: Path,
    split: str,
    labelled: bool,
    value_range: Range | None,
    class_names: list[str] | None,
) -> Listing:
    arrays = _read_arrays(path)
    keys = {name: (f"x_{name}", f"y_{name}") for name in SPLIT_NAMES if f"x_{name}" in arrays}
    for x, y, other in (("x", "y", "labels"), ("images", "labels", "y")):
        if x in arrays:
            keys.setdefault("train", (x, y if y in arrays or other not in arrays else other))
    if not keys:
        raise ValueError(f"{str(path)!r} must hold an array named x_train, x or images.")
    for x, _ in keys.values():
        _check_images(arrays[x], x, path)
    stacks = {
        x: Stored(arrays[x], f"{path}[{x}]", white_of(arrays[x].dtype)) for x, _ in keys.values()
    }
    scale = Scale(value_range, stacks.values)

    if labelled:
        wanted = " or ".join(f"{y} for {x}" for x, y in keys.values())
        keys = {name: (x, y) for name, (x, y) in keys.items() if y in arrays}
        if not keys:
            raise ValueError(f"{str(path)!r} must hold labels named {wanted}.")
    chosen = choose_splits(split, keys, path)
    loaded = [stacks[keys[name][0]] for name in chosen]
    _warn_of_other_readings(loaded, list(stacks.values()), scale)
    images = [(stack, pixels) for stack in loaded for pixels in stack.pixels]
    labels = np.zeros(len(images), "int64")
    names: list[str] = []
    if labelled:
        flat = {name: flat_labels(arrays[y], y) for name, (_, y) in keys.items()}
        for name in chosen:
            x, y = keys[name]
            if len(arrays[x]) != len(flat[name]):
                raise ValueError(
                    f"{str(path)!r} has {len(arrays[x])} images in {x} but {len(flat[name])} "
                    f"labels in {y}."
                )
        labels, names = _number(flat, chosen, class_names, path)

    def read(rows: Array) -> Iterator[Array]:
        return (scale(images[i][0]._replace(pixels=images[i][1])) for i in rows)

    return Listing(labels, names, read)


def _number(
    labels: dict[str, Array], chosen: list[str], class_names: list[str] | None, path: Path
) -> tuple[Array, list[str]]:
    names = [str(label) for split in chosen for label in labels[split].tolist()]
    if class_names:
        ids = given_ids(set(names), class_names)
    else:
        classes = np.unique(np.concatenate(list(labels.values())))
        if classes.dtype.kind == "i" and classes[0] >= 0 and classes[-1] <= _MAX_CLASS_ID:
            classes = np.arange(classes[-1] + 1)
        found = {split: [str(y) for y in np.unique(labels[split])] for split in labels}
        class_names, ids = number_classes(found, [str(y) for y in classes], str(path))
    return np.array([ids[name] for name in names], "int64"), class_names


def _warn_of_other_readings(loaded: list[Stored], stacks: list[Stored], scale: Scale) -> None:
    """An array, unlike an image file, does not say what its axes and values mean."""
    for stack in loaded:
        pixels, white = stack.pixels, scale.range_of(stack)[1]
        if pixels.ndim == 4 and pixels.shape[-1] in (2, 4) and pixels[..., -1].min() < white:
            warn(
                f"Reading the last of the {pixels.shape[-1]} channels of {stack.name} as alpha, "
                "over white. If it is data, store just the one or three channels that you want."
            )
        if pixels.ndim == 3 and pixels.shape[-1] == 3 and min(pixels.shape[:2]) > 8:
            warn(
                f"Reading {stack.name} as {len(pixels)} grey images 3 pixels wide. If it is one "
                f"colour image, store it with the shape {(1, *pixels.shape)}."
            )
    whites = {s.name: scale.range_of(s)[1] for s in stacks if s.pixels.dtype.kind in "iu"}
    if len(set(whites.values())) > 1:
        warn(
            f"The splits' types give white different values, {whites}. Pass `value_range` for one."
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
