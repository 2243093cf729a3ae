"""Sets of 64×64 pictures with no up and no centre: land, cells and surfaces."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

import keras_contrast as kc

SIDE = 64
_DEFECT_SIDE = 96


class Pictures(NamedTuple):
    """Features are learned from the `pool` rows, and labels drawn from them."""

    x: np.ndarray
    y: np.ndarray
    pool: np.ndarray
    scored: np.ndarray


def land(folder: Path, validation: bool) -> Pictures:
    """EuroSAT: 100 pictures a class in the pool, and up to 150 others scored.

    Settings were chosen on a part of the set, which is `folder` for `validation`. Otherwise that
    part is left out; it is looked for beside `folder`, as `eurosat`.
    """
    images, part = kc.data.LazyImages(folder, labelled=True), folder.with_name("eurosat")
    known = set() if validation else {file.name for file in kc.data.list_images(part)}
    order = np.random.default_rng(0).permutation(len(images))
    order = order[[images.files[row].name not in known for row in order]]
    classes = [order[images.labels[order] == label] for label in np.unique(images.labels)]
    pool, scored = (np.concatenate([c[part] for c in classes]) for part in np.s_[:100, 100:250])
    rows = np.concatenate([pool, scored])
    parts = np.split(np.arange(len(rows)), [len(pool)])
    return Pictures(np.stack(list(images.read(rows))), images.labels[rows], *parts)


def cells(folder: Path) -> Pictures:
    """Squares from FMD's twelve kinds of sample and microscope, each stretched to its own peak.

    The pool is the upper half of one field of each kind, and the lower half is scored.
    """
    fields = np.stack(kc.data.load_images(folder, pattern="*_1.png", grey=True))
    count = fields.shape[1] // SIDE
    squares = fields.reshape(-1, count, SIDE, count, SIDE, 1).swapaxes(2, 3)
    x = squares.reshape(-1, SIDE, SIDE, 1)
    y, place = np.divmod(np.arange(len(x)), count**2)
    upper = place < count**2 // 2
    x = x / x.max((1, 2), keepdims=True).clip(1e-3)
    return Pictures(x, y, np.flatnonzero(upper), np.flatnonzero(~upper))


def surfaces(folder: Path) -> Pictures:
    """A square around each magnetic tile's defect, or anywhere on a good tile. Classes are uneven.

    The pool comes from the test tiles, and the validation tiles are scored.
    """
    random, squares, kinds, splits = np.random.default_rng(0), [], [], []
    for split in ("test", "validation"):
        for file in kc.data.list_images(folder / split, pattern="*.jpg"):
            tile, mask = Image.open(file).convert("L"), file.with_suffix(".png")
            marked = np.argwhere(np.asarray(Image.open(mask)) > 127) if mask.exists() else []
            spot = random.choice(marked)[1::-1] if len(marked) else random.integers(tile.size)
            side = min(_DEFECT_SIDE, *tile.size)
            corner = np.clip(spot - side // 2, 0, np.subtract(tile.size, side))
            square = tile.resize((SIDE, SIDE), box=(*corner, *(corner + side)))
            squares.append(np.asarray(square, "float32")[..., None] / 255)
            kinds.append(file.parent.name)
            splits.append(split == "test")
    y = np.unique(kinds, return_inverse=True)[1]
    return Pictures(np.stack(squares), y, np.flatnonzero(splits), np.flatnonzero(~np.array(splits)))
