"""The images of a TIFF file, by the axes of tifffile's series."""

import itertools
import math
import struct
from collections.abc import Callable
from typing import IO, Any

import numpy as np

from keras_contrast._types import Array
from keras_contrast.data._decoding.scale import Stored, white_of

_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE = range(4)
_PREMULTIPLIED, _STRAIGHT = 1, 2
_UNCOMPRESSED = 1
_MOST_CHANNELS = 16
# Rows, columns, channels and samples. Every other axis counts images.
_IMAGE_AXES = "YXCS"


def stacks_in(file: IO[bytes], check_size: Callable[[int], None]) -> list["Stack"]:
    """The file's pictures, without previews and masks. There are none if it is no TIFF."""
    signature = file.read(4)
    file.seek(0)
    if signature not in _SIGNATURES:
        return []
    import tifffile

    # Each file of a set would otherwise open all the others, and give their images too.
    tiff = tifffile.TiffFile(file, _multifile=False, is_mmstack=False, is_ndtiff=False)
    series = tiff.series
    if not series or _is_cut_short(tiff):
        raise ValueError("it is truncated")
    if series[0].kind == "generic":  # tifffile has grouped the pages by their sizes.
        pages: list[Any] = [page for each in series for level in each.levels for page in level]
        series = [tifffile.TiffPageSeries([p]) for p in sorted(pages, key=lambda p: p.treeindex)]
    full = [each for each in series if not (each.keyframe.is_reduced or each.keyframe.is_mask)]
    return [Stack(each, check_size) for each in full or series[:1]]


def _is_cut_short(tiff: Any) -> bool:
    """tifffile only logs this, and goes on with the pages that are left."""
    if tiff.is_imagej and not tiff.is_ome and tiff.series[0].kind == "generic":
        return True
    if tiff.is_scanimage:  # Its pages are found by their spacing, not by their links.
        return False
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    link = tiff.filehandle.read(tiff.tiff.offsetsize).ljust(tiff.tiff.offsetsize, b"\0")
    return struct.unpack(tiff.tiff.offsetformat, link)[0] >= tiff.filehandle.size


def _axes_of(series: Any, alpha_is_doubtful: bool) -> str:
    """The series' axes, with Q for those that tifffile's defaults misname."""
    axes, shape = series.axes.upper(), series.shape
    if axes == "QYX" and shape[2] <= _MOST_CHANNELS and 2 * shape[2] < min(shape[:2]):
        raise ValueError(
            f"its shape {shape} could be a stack or one image with channels; name its axes, "
            "as with tifffile's metadata={'axes': 'YXC'}"
        )
    # For ImageJ and OME, it writes the pages of any stack as channels.
    sizes = dict(zip(axes, shape, strict=True))
    if series.kind in ("imagej", "ome") and (sizes.get("C", 1) > _MOST_CHANNELS or "S" in axes):
        axes = axes.replace("C", "Q")
    return axes.replace("SYX", "QYX") if alpha_is_doubtful else axes


class Stack:
    """Images of one size and type, of which each is read without the others.

    Attributes:
        page: The page whose tags hold for all.
        is_direct: Whether the stored values are brightnesses, and need no conversion by Pillow.
    """

    def __init__(self, series: Any, check_size: Callable[[int], None]) -> None:
        self._series, self.page = series, series.keyframe
        page, tiff, axes, shape = self.page, series.parent, series.axes.upper(), series.shape
        if "Y" not in axes or "X" not in axes:
            raise ValueError(f"its axes, {axes}, lack the Y and X of a picture")
        area = shape[axes.index("Y")] * shape[axes.index("X")]
        check_size(max(area, page.imagewidth * page.imagelength * page.imagedepth))
        if series.dataoffset is None:
            is_whole = len(series) * page.size == series.size
        else:
            is_whole = series.dataoffset + series.nbytes <= tiff.filehandle.size
        if not is_whole:
            raise ValueError("it is truncated")
        # Unless told otherwise, tifffile writes any four planes as red, green, blue and alpha.
        is_guess = page.software.startswith("tifffile") and page.extrasamples == (_STRAIGHT,)
        self._alpha_is_doubtful = is_guess and page.samplesperpixel == 4
        self._axes = axes = _axes_of(series, self._alpha_is_doubtful)
        self._counts = [n for n, axis in zip(shape, axes, strict=True) if axis not in _IMAGE_AXES]
        self._last: tuple[int, Array] | None = None
        # In a microscope's file, a palette only colours the display of measured values.
        is_measured = tiff.is_imagej or tiff.is_ome or tiff.is_lsm or tiff.is_stk
        direct = (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, *[_PALETTE] * is_measured)
        self.is_direct = page.photometric in direct and page.bitspersample != 1

    def __len__(self) -> int:
        return math.prod(self._counts)

    def page_number(self, index: int) -> int:
        """The place in the file of an image that is one page."""
        return self._series[index].index

    def read(self, index: int, name: str) -> Stored:
        page = self.page
        if page.dtype is None or page.dtype.kind not in "iuf":
            raise ValueError("its pixels are not real numbers")
        pixels = self._image(index)
        packed = white_of(pixels.dtype) and isinstance(page.bitspersample, int)
        white = 2**page.bitspersample - 1 if packed else white_of(pixels.dtype)
        colours = 3 if page.photometric == _RGB else 1
        extra = page.extrasamples[0] if page.extrasamples else None
        alpha = False
        if "S" in self._axes and pixels.shape[-1] == page.samplesperpixel > colours:
            alpha = extra in (_PREMULTIPLIED, _STRAIGHT) or (extra is None and colours == 3)
            if self._alpha_is_doubtful and white != 255:
                alpha = pixels[..., colours].max() == (white or 1)
            elif alpha or colours == 3:
                pixels = pixels[..., : colours + alpha]
        inverted = page.photometric == _WHITE_IS_ZERO and "PhotometricInterpretation" in page.tags
        return Stored(pixels, name, white, alpha, inverted, extra == _PREMULTIPLIED)

    def _image(self, index: int) -> Array:
        """`(h, w, c)`, from just the pages that hold a part of it."""
        shape, place = self._series.shape, iter(np.unravel_index(index, self._counts or [1]))
        key = tuple(slice(None) if axis in _IMAGE_AXES else next(place) for axis in self._axes)
        # The axes before `inner` run over pages, and the others within one.
        inner = next(i for i in itertools.count() if math.prod(shape[i:]) <= self.page.size)
        numbers = np.arange(math.prod(shape[:inner])).reshape(shape[:inner])[key[:inner]]
        parts = [
            self._cached_page(int(n)).reshape(shape[inner:])[key[inner:]] for n in numbers.flat
        ]
        block = np.stack(parts).reshape(*numbers.shape, *parts[0].shape)
        kept = [axis for axis in self._axes if axis in _IMAGE_AXES]
        block = np.moveaxis(block, (kept.index("Y"), kept.index("X")), (0, 1))
        return block.reshape(*block.shape[:2], -1)

    def _cached_page(self, number: int) -> Array:
        """One page may hold a whole volume."""
        if self._last is None or self._last[0] != number:
            self._last = number, self._read_page(number)
        return self._last[1]

    def _read_page(self, number: int) -> Array:
        series, page, tiff = self._series, self.page, self._series.parent
        if series.dataoffset is not None:  # Such a stack may describe only its first page.
            start = series.dataoffset + number * page.nbytes
            return tiff.filehandle.read_array(tiff.byteorder + page.dtype.char, page.size, start)
        if (frame := series[number]) is None:
            raise ValueError(f"its page {number} is missing")
        end = max(map(sum, zip(frame.dataoffsets, frame.databytecounts, strict=False)), default=0)
        if page.compression != _UNCOMPRESSED and end > tiff.filehandle.size:
            raise ValueError("it is truncated")  # A JPEG decoder would fill in the rest.
        return frame.asarray()
