"""Decoding of one image file."""

import contextlib
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from keras_contrast._types import Array
from keras_contrast.data._arguments import Source, reason
from keras_contrast.data._pixels import to_unit, value_range

_MAX_PIXELS = 150_000_000
_PHOTOMETRIC_TAG = 262


def read_image(path: Source) -> Array:
    """Reads an image file as a person sees it.

    EXIF rotation is applied, transparent parts lie over white, and palette and CMYK images
    become RGB. A file of several frames gives its first. An image of more than 150 million
    pixels is refused before it is decoded.

    Args:
        path: The file.

    Returns:
        A float32 array in [0, 1], `(h, w, 1)` for a grey file and `(h, w, 3)` otherwise.

    Raises:
        OSError: If the file is missing, damaged or not an image.
        ValueError: If the image is too large or holds NaN.

    Examples:
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "ramp.pgm")
        ...     _ = path.write_text("P2 3 1 4 0 4 4")
        ...     read_image(path).tolist()
        [[[0.0], [1.0], [1.0]]]
    """
    with Path(path).expanduser().open("rb") as file:
        return decode(file, os.fspath(path))


def read_size(path: Path) -> tuple[int, int]:
    """The two sides of an image, from its header."""
    with path.open("rb") as file, _opened(file, str(path)) as image:
        return image.size


def decode(file: IO[bytes], name: str) -> Array:
    from PIL import ImageOps

    with _opened(file, name) as image:
        ImageOps.exif_transpose(image, in_place=True)
        # Pillow's own conversions clip these modes to 8 bits.
        deep = image.mode.startswith(("I", "F"))
        if deep:
            pixels = np.asarray(image)
        else:
            mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
            pixels = np.asarray(image.convert(mode + "A" * image.has_transparency_data))
    result = to_unit(pixels, *value_range([pixels], name))
    if deep and "transparency" in image.info:
        result[pixels == image.info["transparency"]] = 1
    if deep and image.format == "TIFF" and image.tag_v2.get(_PHOTOMETRIC_TAG) == 0:
        result = 1 - result  # Zero is white, which Pillow honours only up to 8 bits.
    if image.mode == "P" and (result == result[..., :1]).all():
        result = result[..., :1].copy()  # A palette is also how GIF stores grey.
    return result


@contextlib.contextmanager
def _opened(file: IO[bytes], name: str) -> Iterator[Any]:
    """An image within the pixel limit, whose failures name the file."""
    from PIL import Image, UnidentifiedImageError

    try:
        with warnings.catch_warnings():
            # Pillow warns about sizes below our limit.
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            image = Image.open(file)
            if image.width * image.height > _MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise ValueError(
            f"The image {name!r} exceeds the limit of {_MAX_PIXELS:,} pixels. Cut it into tiles."
        ) from None
    except UnidentifiedImageError:
        raise OSError(
            f"Cannot read {name!r}: it is damaged, not an image, or in a format that Pillow lacks "
            "(store colour or 64-bit float images in an .npz file)."
        ) from None
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise OSError(f"Cannot read the image {name!r}: {reason(error)}.") from error
