"""Whole data sets in memory, from any kind of source."""

import os
from pathlib import Path

import numpy as np

from keras_contrast import _checks
from keras_contrast._types import Array
from keras_contrast.data._arguments import Size, Source, seeded
from keras_contrast.data._folders import list_folder
from keras_contrast.data._labels import LabelledImages, interleave_classes
from keras_contrast.data._npz import list_npz
from keras_contrast.data._pixels import cover, with_channels
from keras_contrast.data._tfds import list_tfds


def load_images(
    source: Source,
    *,
    split: str = "train",
    grey: bool | None = None,
    size: Size | None = None,
    limit: int | None = None,
) -> list[Array]:
    """Loads images without labels.

    Args:
        source: A folder (searched at any depth, in sorted order), an image file, an `.npz` file
            or a tensorflow-datasets name.
        split: A split's name, or `"all"`. A source without splits is all `"train"`.
        grey: `True` for one channel, `False` for three, `None` for three if any loaded image has.
        size: A side or `(height, width)`. Each image is scaled to cover it and centre-cropped.
        limit: The most images to load. The sample is random, and the same at every call.

    Returns:
        A list of float32 images in [0, 1], `(h, w, 1)` or `(h, w, 3)`.

    Raises:
        MissingSplitError: If the source has no such split.
        OSError: If the source is missing, an image is damaged or a download fails.

    Examples:
        >>> import tempfile, numpy as np
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     np.savez(f"{folder}/set.npz", x=np.zeros((5, 20, 30), "uint8"))
        ...     images = load_images(f"{folder}/set.npz", size=8, limit=2)
        >>> [image.shape for image in images]
        [(8, 8, 1), (8, 8, 1)]
    """
    return _load(source, split, grey, size, limit, labelled=False)[0]


def load_labelled(
    source: Source,
    *,
    split: str = "train",
    grey: bool | None = None,
    size: Size | None = None,
    limit: int | None = None,
) -> LabelledImages:
    """Loads images with their classes.

    The images keep the source's order, which is often by class: shuffle before holding any out.

    Args:
        source: A folder with a subfolder for each class (optionally under `train/` and `test/`),
            an `.npz` file (`x_train`, `y_train`, `x_test`, `y_test`; or `x`, `y`; or `images`,
            `labels`) or a tensorflow-datasets name.
        split: A split's name, or `"all"`. A source without splits is all `"train"`.
        grey: `True` for one channel, `False` for three, `None` for three if any loaded image has.
        size: A side or `(height, width)`. Each image is scaled to cover it and centre-cropped.
        limit: The most images to load. The sample is spread evenly over the classes, and is the
            same at every call.

    Returns:
        The images, their class ids and the class names. Ids agree between splits.

    Raises:
        MissingSplitError: If the source has no such split, or no labels for it.
        OSError: If the source is missing, an image is damaged or a download fails.

    Examples:
        >>> import tempfile, numpy as np
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     np.savez(f"{folder}/set.npz", x=np.zeros((3, 8, 8)), y=["dog", "cat", "dog"])
        ...     images, labels, class_names = load_labelled(f"{folder}/set.npz")
        >>> images.shape, labels.tolist(), class_names
        ((3, 8, 8, 1), [1, 0, 1], ['cat', 'dog'])
    """
    images, labels, class_names = _load(source, split, grey, size, limit, labelled=True)
    if len({image.shape for image in images}) > 1:
        return LabelledImages(images, labels, class_names)
    # Unlike np.stack, this releases each image as it is copied.
    stacked = np.empty((len(images), *images[0].shape), "float32")
    while images:
        stacked[len(images)] = images.pop()  # The right-hand side is evaluated first.
    return LabelledImages(stacked, labels, class_names)


def _load(
    source: Source,
    split: str,
    grey: bool | None,
    size: Size | None,
    limit: int | None,
    labelled: bool,
) -> tuple[list[Array], Array, list[str]]:
    shape = None if size is None else _checks.pair("size", size)
    if limit is not None:
        _checks.integer("limit", limit)
    if not isinstance(source, str | os.PathLike):
        raise ValueError(
            f"`source` must be a path or a name. Received: type(source)={type(source).__name__}"
        )
    path = Path(source).expanduser()
    if source == "" or not path.exists():
        listing = list_tfds(os.fspath(source), split, labelled)
    elif path.is_file() and path.suffix.lower() == ".npz":
        listing = list_npz(path, split, labelled)
    else:
        listing = list_folder(path, split, labelled)

    rows = np.sort(interleave_classes(listing.labels, seeded(0))[:limit])
    images = []
    for image in listing.read(rows):
        if grey:
            image = with_channels(image, grey=True)
        images.append(cover(image, *shape) if shape else image)
    if not grey and (grey is not None or any(image.shape[-1] == 3 for image in images)):
        images = [with_channels(image, grey=False) for image in images]
    return images, listing.labels[rows], listing.class_names
