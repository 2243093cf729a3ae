"""Changes of an image's channels and size."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from keras_contrast import _checks
from keras_contrast._types import Array


def resized(image: Array, height: int, width: int, how: str) -> Array:
    h, w = image.shape[:2]
    if how == "crop":
        return _cover(image, height, width)
    if how == "stretch":
        return _resize(image, height, width, (0, 0, w, h))
    scale = min(height / h, width / w)
    fitted = _resize(image, max(1, round(h * scale)), max(1, round(w * scale)), (0, 0, w, h))
    return _centred(fitted, height, width, 0)


def _centred(image: Array, height: int, width: int, fill: float) -> Array:
    spare = (height - image.shape[0], width - image.shape[1], 0)
    return np.pad(image, [(n // 2, (n + 1) // 2) for n in spare], constant_values=fill)


def _cover(image: Array, height: int, width: int) -> Array:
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
    scaled = [
        np.asarray(Image.fromarray(plane).resize((width, height), Image.Resampling.LANCZOS, box))
        for plane in planes
    ]
    # Lanczos overshoots at edges.
    result = np.stack(scaled, axis=-1).clip(planes.min(), planes.max())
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
        squares.append(_centred(fitted, side, side, -1))
    return np.stack(squares)
