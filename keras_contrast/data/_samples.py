"""Real images that need no download."""

from importlib import resources

import numpy as np

from keras_contrast import _checks
from keras_contrast._colour import with_channels
from keras_contrast._types import Array
from keras_contrast.data._arguments import seeded
from keras_contrast.data._decoding.images import read_image
from keras_contrast.data._labels import LabelledImages
from keras_contrast.data._patches import extract_patches
from keras_contrast.data._sources.listing import choose_splits

_PHOTOGRAPHS = (
    "astronaut.png",
    "camera.png",
    "chelsea.png",
    "coffee.png",
    "motorcycle_left.png",
    "rocket.jpg",
)
_TEXTURES = ("brick", "grass", "gravel")
_ROWS = {"train": slice(0, 256), "validation": slice(256, 384), "test": slice(384, 512)}


def sample_photographs(*, grey: bool = True) -> list[Array]:
    """Returns six photographs of everyday scenes that are installed with scikit-image.

    Args:
        grey: `True` for one channel, `False` for three. One photograph has no colour.

    Returns:
        A list of float32 images in [0, 1], with sides of 300 to 741 pixels.

    Examples:
        >>> sample_photographs()[0].shape
        (512, 512, 1)
    """
    return [with_channels(_bundled(name), grey) for name in _PHOTOGRAPHS]


def sample_textures(
    size: int = 32, per_class: int = 300, *, split: str = "train", seed: int = 0
) -> LabelledImages:
    """Returns shuffled grey crops of scikit-image's photographs of brick, grass and gravel.

    Args:
        size: The side of a crop, at most 128.
        per_class: The number of crops of each texture.
        split: `"train"`, `"validation"` or `"test"`, which share no pixel, or `"all"`.
        seed: Seeds the positions and the order.

    Returns:
        Images `(3 * per_class, size, size, 1)`, their class ids and the class names.

    Examples:
        >>> images, labels, class_names = sample_textures(16, 10, split="test")
        >>> images.shape, class_names
        ((30, 16, 16, 1), ['brick', 'grass', 'gravel'])
    """
    if _checks.integer("size", size) > 128:
        raise ValueError(f"`size` must be at most 128 to fit in every split. Received: size={size}")
    per_class, rng = _checks.integer("per_class", per_class), seeded(seed)
    regions = [_ROWS[name] for name in choose_splits(split, _ROWS, "sample_textures")]
    crops = []
    for name in _TEXTURES:
        image = _bundled(f"{name}.png")
        parts = [image[rows] for rows in regions]
        crops.append(extract_patches(parts, size, per_class, int(rng.integers(2**63))))
    order = rng.permutation(len(_TEXTURES) * per_class)
    return LabelledImages(np.concatenate(crops)[order], order // per_class, list(_TEXTURES))


def _bundled(name: str) -> Array:
    # `skimage.data` may fetch a file; reading from the package never does.
    with resources.as_file(resources.files("skimage") / "data" / name) as path:
        return read_image(path)
