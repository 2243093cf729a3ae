"""Arrays of images as sources, such as those of a NumPy archive."""

import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from keras_contrast._labels import flat_labels
from keras_contrast._types import Array
from keras_contrast.data._arguments import reason
from keras_contrast.data._decoding.scale import Scale, Stored, white_of
from keras_contrast.data._sources.classes import class_ids, ordered_classes
from keras_contrast.data._sources.listing import SPLIT_NAMES, Listing, choose_splits

# Larger numbers are identifiers, not positions in a classifier's output.
_MAX_CLASS_ID = 65_535
MOST_CHANNELS = 4


def list_npz(
    path: Path, split: str, labelled: bool, scale: Scale, class_names: list[str] | None
) -> Listing:
    arrays = _read_arrays(path)
    keys = {name: (f"x_{name}", f"y_{name}") for name in SPLIT_NAMES if f"x_{name}" in arrays}
    for x, y, other in (("x", "y", "labels"), ("images", "labels", "y")):
        if x in arrays:
            keys.setdefault("train", (x, y if y in arrays or other not in arrays else other))
    if not keys:
        raise ValueError(f"{str(path)!r} must hold an array named x_train, x or images.")
    stacks = {name: checked_stack(arrays[x], f"{path}[{x}]") for name, (x, _) in keys.items()}
    whites = {s.name: scale.range_of(s)[1] for s in stacks.values()}
    if len({whites[s.name] for s in stacks.values() if s.pixels.dtype.kind in "iu"}) > 1:
        raise ValueError(f"White differs between splits, {whites}. Pass `value_range` for one.")

    if labelled:
        wanted = " or ".join(f"{y} for {x}" for x, y in keys.values())
        keys = {name: (x, y) for name, (x, y) in keys.items() if y in arrays}
        if not keys:
            raise ValueError(f"{str(path)!r} must hold labels named {wanted}.")
    chosen = choose_splits(split, keys, path)
    labels = {name: flat_labels(arrays[y], y) for name, (_, y) in keys.items() if labelled}
    for name, (x, y) in keys.items():
        if labelled and name in chosen and len(arrays[x]) != len(labels[name]):
            raise ValueError(
                f"{str(path)!r} has {len(arrays[x])} images in {x} but {len(labels[name])} "
                f"labels in {y}."
            )
    names = [str(label) for name in chosen if labelled for label in labels[name].tolist()]
    if labelled and not class_names:
        class_names = classes_of(labels, str(path))
    return list_stacks([stacks[name] for name in chosen], scale, names, class_names)


def checked_stack(images: Array, name: str) -> Stored:
    shaped = images.ndim == 3 or (images.ndim == 4 and images.shape[-1] <= MOST_CHANNELS)
    if not shaped or images.size == 0 or images.dtype.kind not in "biuf":
        raise ValueError(
            f"Images in {name!r} must be numbers shaped (n, h, w) or (n, h, w, c) with up to "
            f"{MOST_CHANNELS} channels. Received: shape={images.shape}, dtype={images.dtype}"
        )
    if images.ndim == 3 and images.shape[-1] == 3 and min(images.shape[:2]) > 8:
        raise ValueError(
            f"{name!r} could be one colour image or {len(images)} grey ones. Store it with the "
            f"shape {(1, *images.shape)} or {(*images.shape, 1)}."
        )
    return Stored(images, name, white_of(images.dtype))


def classes_of(labels: dict[str, Array], source: str) -> list[str]:
    classes = np.unique(np.concatenate(list(labels.values())))
    if classes.dtype.kind == "i" and classes[0] >= 0 and classes[-1] <= _MAX_CLASS_ID:
        return [str(label) for label in range(classes[-1] + 1)]
    return ordered_classes({k: [str(y) for y in np.unique(v)] for k, v in labels.items()}, source)


def list_stacks(
    stacks: list[Stored], scale: Scale, names: list[str], class_names: list[str] | None
) -> Listing:
    # An array does not say what is alpha, but a last channel that is white throughout is no data.
    opaque = all(
        s.pixels.shape[3:] in ((2,), (4,)) and s.pixels[..., -1].min() >= scale.range_of(s)[1]
        for s in stacks
    )
    images = [(stack, pixels) for stack in stacks for pixels in stack.pixels]

    def read(rows: Array) -> Iterator[Array]:
        for stack, pixels in (images[row] for row in rows):
            yield scale(stack._replace(pixels=pixels[..., :-1] if opaque else pixels))

    if not names or not class_names:
        return Listing(np.zeros(len(images), "int64"), [], read)
    return Listing(class_ids(names, class_names), class_names, read)


def _read_arrays(path: Path) -> dict[str, Array]:
    wanted = {"x", "y", "images", "labels", *(f"{v}_{name}" for v in "xy" for name in SPLIT_NAMES)}
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            return {key.lower(): archive[key] for key in archive if key.lower() in wanted}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(
            f"{str(path)!r} must be an .npz file of plain arrays, without pickles: {reason(error)}."
        ) from error
