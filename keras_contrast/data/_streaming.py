"""Patches from a folder larger than memory."""

import itertools
from collections.abc import Generator, Iterator

import numpy as np

from keras_contrast import _checks
from keras_contrast._colour import with_channels
from keras_contrast._types import Array
from keras_contrast.data._arguments import Range, Source, seeded, warn
from keras_contrast.data._loading import LazyImages
from keras_contrast.data._patches import extract_patches

_POOL_PATCHES = 2**16
_POOL_BYTES = 2**27
# More would mix better, but decode more files for the same number of patches.
_IMAGES_IN_POOL = 64


def stream_patches(
    source: Source,
    size: int,
    batch_size: int,
    *,
    grey: bool = True,
    batches: int | None = None,
    seed: int | None = None,
    pattern: str | None = None,
    value_range: Range | None = None,
) -> Generator[Array, None, None]:
    """Yields batches of random patches, holding one image and a pool of patches at a time.

    Images are visited in a new random order on each pass. Each batch is drawn from a pool of up
    to 65,536 patches or 128 MB (but at least two batches), which mixes 64 or more visits. Every
    visit gives the same number of patches, unless the image has fewer positions than that.

    Args:
        source: A folder, of which `train/` is used if it has splits, an image file, or a list of
            image files.
        size: The side of a patch. Smaller images are skipped with a warning.
        batch_size: The number of patches in a batch.
        grey: `True` for one channel, `False` for three.
        batches: The number of batches, or `None` for no end.
        seed: Seeds the order and the positions.
        pattern: A glob on file names, such as `"*.jpg"`, in any case. A leading `!` negates it.
        value_range: The stored values of black and white. By default they follow from the bit
            depth or, for floats and signed integers, from the values in each file.

    Returns:
        A generator of float32 arrays `(batch_size, size, size, c)`.

    Examples:
        >>> import tempfile
        >>> from PIL import Image
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     Image.linear_gradient("L").save(f"{folder}/ramp.png")
        ...     [batch.shape for batch in stream_patches(folder, 8, 100, batches=2)]
        [(100, 8, 8, 1), (100, 8, 8, 1)]
    """
    size, batch_size = _checks.integer("size", size), _checks.integer("batch_size", batch_size)
    steps = itertools.count() if batches is None else range(_checks.integer("batches", batches))
    rng = seeded(seed)
    if grey not in (True, False):
        raise ValueError(f"`grey` must be True or False for a stream. Received: grey={grey!r}")
    images = LazyImages(source, pattern=pattern, value_range=value_range)
    if not any(min(image.shape[:2]) >= size for image in images.read(range(len(images)))):
        raise ValueError(f"`size` must fit in an image of `source`. Received: size={size}")
    shape = (size, size, 1 if grey else 3)
    capacity = max(2 * batch_size, min(_POOL_PATCHES, _POOL_BYTES // (4 * int(np.prod(shape)))))

    def generate() -> Generator[Array, None, None]:
        supply = _supply(images, size, grey, max(1, capacity // _IMAGES_IN_POOL), rng)
        pool = np.empty((capacity, *shape), "float32")
        fresh, vacant = pool[:0], np.arange(capacity)
        for _ in steps:
            while len(vacant):
                if not len(fresh):
                    fresh = next(supply)
                n = min(len(vacant), len(fresh))
                pool[vacant[:n]] = fresh[:n]
                fresh, vacant = fresh[n:], vacant[n:]
            vacant = rng.choice(capacity, batch_size, replace=False)
            yield pool[vacant]

    return generate()


def _supply(
    images: LazyImages, size: int, grey: bool, per_image: int, rng: np.random.Generator
) -> Iterator[Array]:
    """The patches of one image after another, without end."""
    small: set[int] = set()
    while len(small) < len(images):
        order = [i for i in rng.permutation(len(images)) if i not in small]
        for i, image in zip(order, images.read(order), strict=True):
            rows, columns = (max(0, side - size + 1) for side in image.shape[:2])
            if count := min(per_image, rows * columns):
                patches = extract_patches([image], size, count, int(rng.integers(2**63)))
                yield with_channels(patches, grey)
                continue
            if not small:
                name = images.files[i] if images.files else f"image {i}"
                warn(f"Skipping images smaller than the {size}×{size} patch, such as {name}")
            small.add(i)
