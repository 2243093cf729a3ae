"""Changes of an image's value range, channels and size."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from keras_contrast import _checks
from keras_contrast._types import Array

# Rec. 601, the Y of YUV.
LUMA = np.array([0.299, 0.587, 0.114], "float32")


def value_range(arrays: Sequence[Array], name: str) -> tuple[float, float]:
    """The values that stand for black and white in all of `arrays`."""
    dtype = np.result_type(*arrays)
    if dtype.kind == "u" and dtype.itemsize <= 2:
        return 0, np.iinfo(dtype).max
    low = float(np.min([array.min(initial=0) for array in arrays]))
    high = float(np.max([array.max(initial=0) for array in arrays]))
    if not np.isfinite(high - low):
        raise ValueError(f"Pixels must be finite, but {name!r} holds NaN or infinity.")
    if low == 0 and 2 <= high <= 255:
        return 0, 255
    if low == 0 and 255 < high <= 65535 and dtype.kind in "iu":
        return 0, 65535
    return low, max(high, 1) if low == 0 else high


def to_unit(pixels: Array, black: float, white: float) -> Array:
    """One image as float32 in [0, 1], with a channel axis and any alpha laid over white."""
    image = np.atleast_3d(pixels).astype("float32")
    image -= black
    image /= white - black
    if image.shape[-1] in (2, 4):
        alpha = image[..., -1:]
        image = image[..., :-1] * alpha + (1 - alpha)
    return image.clip(0, 1, out=image)


def with_channels(image: Array, grey: bool) -> Array:
    if image.shape[-1] == (1 if grey else 3):
        return image
    return (image @ LUMA).clip(0, 1)[..., None] if grey else image.repeat(3, axis=-1)


def cover(image: Array, height: int, width: int) -> Array:
    """Scales an image until it covers `(height, width)` and keeps the centre."""
    h, w = image.shape[:2]
    scale = min(h / height, w / width)
    top, left = max(0, (h - scale * height) / 2), max(0, (w - scale * width) / 2)
    return _resize(image, height, width, (left, top, w - left, h - top))


def fit_longest_side(image: ArrayLike, side: int = 151) -> Array:
    """Resizes an image so that its longer side is `side`, keeping the aspect ratio.

    Args:
        image: An `(h, w)` or `(h, w, c)` array.
        side: The length of the longer side. The default is that of the Caltech-101 protocol.

    Returns:
        A float32 image in the same value range, or `image` itself if it has that size already.

    Examples:
        >>> import numpy as np
        >>> fit_longest_side(np.zeros((200, 302, 1), "float32")).shape
        (100, 151, 1)
    """
    side = _checks.integer("side", side)
    image = np.asarray(image)
    if image.ndim not in (2, 3) or image.size == 0:
        raise ValueError(
            f"`image` must be (h, w) or (h, w, c). Received: image.shape={image.shape}"
        )
    h, w = image.shape[:2]
    scale = side / max(h, w)
    return _resize(image, max(1, round(h * scale)), max(1, round(w * scale)), (0, 0, w, h))


def _resize(image: Array, height: int, width: int, box: tuple[float, float, float, float]) -> Array:
    from PIL import Image

    if image.shape[:2] == (height, width):
        return image
    planes = np.moveaxis(np.atleast_3d(image).astype("float32", copy=False), -1, 0)
    resized = [
        np.asarray(Image.fromarray(plane).resize((width, height), Image.Resampling.LANCZOS, box))
        for plane in planes
    ]
    # Lanczos overshoots at edges.
    result = np.stack(resized, axis=-1).clip(planes.min(), planes.max())
    return result.reshape(height, width, *image.shape[2:])


def letterbox(images: Sequence[ArrayLike], side: int = 151) -> Array:
    """Puts pictures of any shapes into one batch for `layers.GrayContrastNorm`.

    Each is resized by `fit_longest_side` and centred on a square of −1, which that layer reads
    as outside the picture.

    Examples:
        >>> letterbox([np.zeros((20, 40, 1)), np.zeros((300, 200, 1))]).shape
        (2, 151, 151, 1)
    """
    squares = []
    for image in images:
        fitted = np.atleast_3d(fit_longest_side(image, side)).astype("float32").clip(0)
        margins = [((side - n) // 2, (side - n + 1) // 2) for n in fitted.shape[:2]]
        squares.append(np.pad(fitted, [*margins, (0, 0)], constant_values=-1))
    return np.stack(squares)
