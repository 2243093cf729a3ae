"""Whole data sets in memory, from any kind of source."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from keras_contrast import _checks
from keras_contrast._colour import with_channels
from keras_contrast._types import Array
from keras_contrast.data._arguments import Range, Size, Source, seeded
from keras_contrast.data._labels import LabelledImages, interleave_classes
from keras_contrast.data._pixels import resized
from keras_contrast.data._sources.opening import open_source


class LazyImages:
    """The images of a source, which are decoded only when they are read.

    Args:
        source: As in `load_images` or, with `labelled`, as in `load_labelled`. So are `split`,
            `pattern`, `value_range` and `class_names`.
        labelled: Whether the source has classes.

    Attributes:
        labels: The class id of each image, or zeros without `labelled`.
        class_names: The name of each class id.
        files: The file of each image, so that a stack's recurs. It is empty unless the source
            consists of image files.

    Examples:
        >>> import tempfile, numpy as np
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     np.savez(f"{folder}/set.npz", x=np.zeros((5, 20, 30), "uint8"))
        ...     images = LazyImages(f"{folder}/set.npz")
        ...     len(images), [image.shape for image in images.read([4, 0])]
        (5, [(20, 30, 1), (20, 30, 1)])
    """

    def __init__(
        self,
        source: Source,
        *,
        split: str = "train",
        labelled: bool = False,
        pattern: str | None = None,
        value_range: Range | None = None,
        class_names: Sequence[str] | None = None,
    ) -> None:
        listing = open_source(source, split, labelled, pattern, value_range, class_names)
        self.labels, self.class_names = listing.labels, listing.class_names
        self.files, self._read = list(listing.files), listing.read

    def __len__(self) -> int:
        return len(self.labels)

    def read(self, rows: Iterable[int]) -> Iterator[Array]:
        """Yields the images at some indices, as float32 `(h, w, c)` in [0, 1].

        Raises:
            OSError: If a file is damaged.
            ValueError: If an image is too large, holds NaN or needs a `value_range`.
        """
        return iter(self._read(np.fromiter((range(len(self))[row] for row in rows), "int64")))


def load_images(
    source: Source,
    *,
    split: str = "train",
    grey: bool | None = None,
    size: Size | None = None,
    resize: str | None = None,
    limit: int | None = None,
    pattern: str | None = None,
    value_range: Range | None = None,
) -> list[Array]:
    """Loads images without labels.

    Args:
        source: A folder (searched at any depth, in sorted order), an image file, a list of
            image files, an `.npz` file, a tensorflow-datasets name or prepared folder, or a
            `tf.data.Dataset`.
        split: A split's name, or `"all"`. A source without splits is all `"train"`.
            tensorflow-datasets also takes slices, such as `"train[:10%]"`.
        grey: `True` for one channel, `False` for three, `None` for three if any loaded image has.
        size: A side or `(height, width)` for every image.
        resize: How an image of another shape gets that size: `"crop"` keeps its centre,
            `"stretch"` distorts it and `"pad"` centres it on black. `None` crops, but refuses
            an image that would lose more than half.
        limit: The most images to load. The sample is random, and the same at every call.
        pattern: A glob on file names, such as `"*.jpg"`, in any case. A leading `!` negates it.
        value_range: The stored values of black and white. By default they follow from the bit
            depth or, for floats and signed integers, from the values in each file.

    Returns:
        A list of float32 images in [0, 1], `(h, w, c)`. A TIFF stack gives each of its images.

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
    shape = _checked_shape(size, resize, limit)
    listing = LazyImages(source, split=split, pattern=pattern, value_range=value_range)
    return _load(listing, grey, shape, resize, limit)[0]


def load_labelled(
    source: Source,
    *,
    split: str = "train",
    grey: bool | None = None,
    size: Size | None = None,
    resize: str | None = None,
    limit: int | None = None,
    pattern: str | None = None,
    value_range: Range | None = None,
    class_names: Sequence[str] | None = None,
) -> LabelledImages:
    """Loads images with their classes.

    The images keep the source's order, which is often by class: shuffle before holding any out.

    Args:
        source: A folder with a subfolder for each class (optionally under `train/` and `test/`),
            an `.npz` file (`x_train`, `y_train`, `x_test`, `y_test`; or `x`, `y`; or `images`,
            `labels`), a tensorflow-datasets name or prepared folder, a `tf.data.Dataset`, or a
            list of files in their classes' folders.
        split: A split's name, or `"all"`. A source without splits is all `"train"`.
            tensorflow-datasets also takes slices, such as `"train[:10%]"`.
        grey: `True` for one channel, `False` for three, `None` for three if any loaded image has.
        size: A side or `(height, width)` for every image.
        resize: How an image of another shape gets that size: `"crop"` keeps its centre,
            `"stretch"` distorts it and `"pad"` centres it on black. `None` crops, but refuses
            an image that would lose more than half.
        limit: The most images to load. The sample is spread evenly over the classes, and is the
            same at every call.
        pattern: A glob on file names, such as `"*.jpg"`, in any case. A leading `!` negates it.
        value_range: The stored values of black and white. By default they follow from the bit
            depth or, for floats and signed integers, from the values in each file.
        class_names: The classes in the order of their ids. By default they are sorted, and
            numbers by their value.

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
    shape = _checked_shape(size, resize, limit)
    listing = LazyImages(
        source,
        split=split,
        labelled=True,
        pattern=pattern,
        value_range=value_range,
        class_names=class_names,
    )
    images, labels = _load(listing, grey, shape, resize, limit)
    if len({image.shape for image in images}) > 1:
        return LabelledImages(images, labels, listing.class_names)
    # Unlike np.stack, this releases each image as it is copied.
    stacked = np.empty((len(images), *images[0].shape), "float32")
    while images:
        stacked[len(images)] = images.pop()  # The right-hand side is evaluated first.
    return LabelledImages(stacked, labels, listing.class_names)


def _checked_shape(
    size: Size | None, resize: str | None, limit: int | None
) -> tuple[int, int] | None:
    if limit is not None:
        _checks.integer("limit", limit)
    if resize is not None:
        _checks.choice("resize", resize, ("crop", "stretch", "pad"))
    return None if size is None else _checks.pair("size", size)


def _load(
    listing: LazyImages,
    grey: bool | None,
    shape: tuple[int, int] | None,
    resize: str | None,
    limit: int | None,
) -> tuple[list[Array], Array]:
    rows = np.sort(interleave_classes(listing.labels, seeded(0))[:limit])
    images: list[Array] = []
    for row, image in zip(rows, listing.read(rows), strict=True):
        name = repr(str(listing.files[row])) if listing.files else f"Image {row}"
        height, width, channels = image.shape
        if channels not in (1, 3) and grey is not None:
            raise ValueError(f"{name} has {channels} channels, so `grey` must be None.")
        if images and channels != (other := images[0].shape[-1]) and {channels, other} != {1, 3}:
            raise ValueError(f"{name} has {channels} channel(s), but the first image has {other}.")
        if shape and not resize and not 0.5 <= height * shape[1] / (width * shape[0]) <= 2:
            raise ValueError(
                f"{name} is {height}×{width}, and cropping to `size` would discard more than half. "
                'Pass `resize="stretch"` or `"pad"` to keep images whole, or `"crop"` to accept it.'
            )
        image = with_channels(image, grey=True) if grey else image
        images.append(resized(image, *shape, resize or "crop") if shape else image)
    if not grey and (grey is not None or any(image.shape[-1] == 3 for image in images)):
        images = [with_channels(image, grey=False) for image in images]
    return images, listing.labels[rows]
