"""Decoding of one image file."""

import contextlib
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from keras_contrast._types import Array
from keras_contrast.data._arguments import File, Range, reason
from keras_contrast.data._decoding import tiff
from keras_contrast.data._decoding.scale import Scale, Stored, white_of

_MAX_PIXELS = 150_000_000
_ORIENTATION_TAG = 274
_PNG_DEPTH_OFFSET = 24


def read_image(path: File, *, value_range: Range | None = None) -> Array:
    """Reads an image file as a person sees it.

    EXIF rotation is applied, transparent parts lie over white, and palette and CMYK images
    become RGB. A file of several frames gives its first. An image of more than 150 million
    pixels is refused before it is decoded.

    Args:
        path: The file.
        value_range: The stored values of black and white. By default they follow from the bit
            depth or, for floats and signed integers, from the values in this file.

    Returns:
        A float32 array in [0, 1], `(h, w, 1)` for a grey file and `(h, w, 3)` otherwise.

    Raises:
        OSError: If the file is missing, damaged or not an image.
        ValueError: If the image is too large, holds NaN or needs a `value_range`.

    Examples:
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "ramp.pgm")
        ...     _ = path.write_text("P2 3 1 4 0 4 4")
        ...     read_image(path).tolist()
        [[[0.0], [1.0], [1.0]]]
    """
    stored = read_stored(path)
    return Scale(value_range, lambda: [stored])(stored)


def read_stored(path: File) -> Stored:
    with Path(path).expanduser().open("rb") as file:
        return decode(file, os.fspath(path))


def read_size(path: Path) -> tuple[int, int]:
    """The two sides of an image, from its header."""
    with path.open("rb") as file, _naming_failures(str(path)):
        page = tiff.first_page(file)
        return _open(file).size if page is None else (page.imagewidth, page.imagelength)


def decode(file: IO[bytes], name: str) -> Stored:
    with _naming_failures(name):
        if (page := tiff.first_page(file)) is not None:
            _check_size(page.imagewidth * page.imagelength * page.imagedepth)
            stored, orientation = tiff.read_page(page, name), page.tags.valueof(_ORIENTATION_TAG)
        else:
            image = _open(file)
            stored = _read_deep(image, file, name) or _read_with_pillow(image, name)
            orientation = image.getexif().get(_ORIENTATION_TAG)
    return stored._replace(pixels=_upright(stored.pixels, orientation))


def _open(file: IO[bytes]) -> Any:
    from PIL import Image

    image = Image.open(file)
    _check_size(image.width * image.height)
    return image


def _check_size(pixels: int) -> None:
    from PIL import Image

    if pixels > _MAX_PIXELS:
        raise Image.DecompressionBombError


def _read_deep(image: Any, file: IO[bytes], name: str) -> Stored | None:
    """The PNG and PNM files whose values Pillow would round to 8 bits or rescale."""
    if image.format == "PNG":
        file.seek(_PNG_DEPTH_OFFSET)
        if file.read(1)[0] == 16:
            import imagecodecs

            file.seek(0)
            return Stored(imagecodecs.png_decode(file.read()), name, 65535)
    if image.format == "PPM" and image.tile[0].codec_name == "ppm":
        white, shape = image.tile[0].args[-1], (image.height, image.width, len(image.getbands()))
        file.seek(image.tile[0].offset)
        pixels = np.frombuffer(file.read(), ">u2" if white > 255 else "u1", int(np.prod(shape)))
        return Stored(pixels.reshape(shape), name, white)
    return None


def _read_with_pillow(image: Any, name: str) -> Stored:
    if image.mode.startswith(("I", "F")):  # Pillow's conversions would clip these to 8 bits.
        pixels = np.asarray(image)
        is_pgm = image.format == "PPM" and image.mode == "I"
        return Stored(pixels, name, 65535 if is_pgm else white_of(pixels.dtype))
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    pixels = np.asarray(image.convert(mode + "A" * image.has_transparency_data))
    if image.mode == "P":  # A palette is also how GIF stores grey.
        visible = pixels[pixels[..., 3] > 0] if pixels.shape[-1] == 4 else pixels
        if (visible[..., :3] == visible[..., :1]).all():
            pixels = pixels[..., 2:]
    return Stored(pixels, name, 255)


def _upright(pixels: Array, orientation: object) -> Array:
    """Applies an EXIF orientation. Pillow's own function also rewrites the tags, and can fail."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return pixels[:, ::-1] if orientation in (2, 3, 6, 7) else pixels


@contextlib.contextmanager
def _naming_failures(name: str) -> Iterator[None]:
    from PIL import Image, UnidentifiedImageError

    try:
        with warnings.catch_warnings():
            # Pillow warns about sizes below our limit.
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            yield
    except Image.DecompressionBombError:
        raise ValueError(
            f"The image {name!r} exceeds the limit of {_MAX_PIXELS:,} pixels. Cut it into tiles."
        ) from None
    except UnidentifiedImageError:
        raise OSError(
            f"Cannot read {name!r}: it is damaged, not an image, or in a format that Pillow lacks."
        ) from None
    except Exception as error:  # Each decoder raises what it likes on a damaged file.
        raise OSError(f"Cannot read the image {name!r}: {reason(error)}.") from error
