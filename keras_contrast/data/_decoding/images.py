"""Decoding of one image file."""

import bisect
import contextlib
import itertools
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
    become RGB. An image of more than 150 million pixels is refused before it is decoded.

    Args:
        path: The file.
        value_range: The stored values of black and white. By default they follow from the bit
            depth or, for floats and signed integers, from the values in this file.

    Returns:
        A float32 array in [0, 1], `(h, w, 1)` for a grey file and `(h, w, 3)` for a colour one.
        A TIFF with other channels keeps them.

    Raises:
        OSError: If the file is missing, damaged or not an image.
        ValueError: If the image is too large, holds NaN or needs a `value_range`, or if the file
            is a stack, which is for `load_images`.

    Examples:
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "ramp.pgm")
        ...     _ = path.write_text("P2 3 1 4 0 4 4")
        ...     read_image(path).tolist()
        [[[0.0], [1.0], [1.0]]]
    """
    scale, name = Scale(value_range), os.fspath(path)
    with Path(path).expanduser().open("rb") as file:
        if len(images := ImageFile(file, name)) > 1:
            raise ValueError(f"{name!r} holds {len(images)} images. Read it with `load_images`.")
        return images.read(0, scale)


class ImageFile:
    """The images in an open file: each one of a TIFF, and the first of any other format."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self._file, self._name = file, name
        with _naming_failures(name):
            self._stacks = tiff.stacks_in(file, _check_size)
        self._starts = [0, *itertools.accumulate(map(len, self._stacks))]

    def __len__(self) -> int:
        return max(1, self._starts[-1])

    def read(self, index: int, scale: Scale) -> Array:
        others = (self._stored(other) for other in range(len(self)) if other != index)
        return scale(self._stored(index), others)

    def _stored(self, index: int) -> Stored:
        with _naming_failures(self._name):
            stored, orientation = self._decode(index)
        return stored._replace(pixels=_upright(stored.pixels, orientation))

    def _decode(self, index: int) -> tuple[Stored, object]:
        page = 0
        if self._stacks:
            which = bisect.bisect(self._starts, index) - 1
            stack, index = self._stacks[which], index - self._starts[which]
            if stack.is_direct:
                return stack.read(index, self._name), stack.page.tags.valueof(_ORIENTATION_TAG)
            page = stack.page_number(index)
        image = _open(self._file, page)
        stored = _read_deep(image, self._file, self._name) or _read_with_pillow(image, self._name)
        alpha = np.atleast_3d(stored.pixels).shape[-1] in (2, 4)
        return stored._replace(alpha=alpha), image.getexif().get(_ORIENTATION_TAG)


def _open(file: IO[bytes], page: int) -> Any:
    from PIL import Image

    image = Image.open(file)
    if page:
        image.seek(page)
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
