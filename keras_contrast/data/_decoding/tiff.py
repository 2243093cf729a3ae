"""Grey and RGB TIFF files of any depth, type and layout."""

from typing import IO, Any

import numpy as np

from keras_contrast.data._arguments import warn
from keras_contrast.data._decoding.scale import Stored, white_of

_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2
_UNSPECIFIED, _PREMULTIPLIED = 0, 1
_UNCOMPRESSED = 1
_MOST_CHANNELS = 8


def first_page(file: IO[bytes]) -> Any:
    """The file's first page, or `None` if it is for Pillow, which converts other colour models."""
    signature = file.read(4)
    file.seek(0)
    if signature not in _SIGNATURES:
        return None
    import tifffile

    page = tifffile.TiffFile(file).pages.first
    direct = page.photometric in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB)
    return page if direct and page.bitspersample != 1 else None


def read_page(page: Any, name: str) -> Stored:
    colours = 3 if page.photometric == _RGB else 1
    extra = page.extrasamples[0] if page.extrasamples else None
    channels = colours + (extra != _UNSPECIFIED)
    stored = page.samplesperpixel
    if page.is_imagej or page.is_ome:  # Microscopes give each channel a page.
        stored *= page.parent.series[0].sizes.get("channel", 1)
    if colours == 1 and stored > 1 and extra in (None, _UNSPECIFIED):
        channels = 1
        warn(
            f"Reading only the first of the {stored} channels of {name!r}, which are marked "
            "neither as RGB nor as alpha. Save the one or three that you want."
        )
    if page.is_shaped and page.imagewidth <= _MOST_CHANNELS < len(page.parent.pages):
        raise ValueError(
            f"it holds {len(page.parent.pages)} pages {page.imagewidth} pixels wide, which look "
            "like the rows of one image; save the one or three channels that you want"
        )
    if page.dtype is None or page.dtype.kind not in "iuf":
        raise ValueError("its pixels are not real numbers")
    end = max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=False)), default=0)
    if page.compression != _UNCOMPRESSED and end > page.parent.filehandle.size:
        raise ValueError("it is truncated")  # A JPEG decoder would fill in the rest.
    # Unsqueezed, the axes are planes, depth, height, width and interleaved samples.
    planes = page.asarray(squeeze=False)[:, 0]
    pixels = np.moveaxis(planes, 0, -1).reshape(page.imagelength, page.imagewidth, -1)
    packed = white_of(pixels.dtype) and isinstance(page.bitspersample, int)
    return Stored(
        pixels[..., :channels],
        name,
        2**page.bitspersample - 1 if packed else white_of(pixels.dtype),
        inverted=page.photometric == _WHITE_IS_ZERO and "PhotometricInterpretation" in page.tags,
        premultiplied=extra == _PREMULTIPLIED,
    )
