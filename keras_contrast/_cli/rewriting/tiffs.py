"""TIFF files. New pixels replace the old ones in a copy, so every tag stays as it was."""

import contextlib
import io
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, PHOTOMETRIC

import keras_contrast as kc
from keras_contrast._cli.problems import checking_input
from keras_contrast._cli.rewriting.planes import Change, reading
from keras_contrast._types import Array

_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_LOSSLESS = {
    COMPRESSION[name]
    for name in ("NONE", "LZW", "PACKBITS", "ADOBE_DEFLATE", "DEFLATE", "LZMA", "ZSTD")
}
_COLOURS = {PHOTOMETRIC.RGB: 3, PHOTOMETRIC.SEPARATED: 4}
_OFFSETS, _BYTE_COUNTS = ("StripOffsets", "TileOffsets"), ("StripByteCounts", "TileByteCounts")


def can_rewrite(file: Path) -> bool:
    """Whether it is a TIFF file that stores intensities without loss."""
    with file.open("rb") as header:
        if header.read(4) not in _SIGNATURES:
            return False
    with tifffile.TiffFile(file) as tiff:
        page = tiff.pages.first
        # Microscopes' palettes only tint the intensities for display.
        is_tinted = tiff.is_imagej or tiff.is_ome or tiff.is_lsm or page.bitspersample == 16
        is_indexed = page.photometric == PHOTOMETRIC.PALETTE and not is_tinted
        return page.compression in _LOSSLESS and page.bitspersample != 1 and not is_indexed


def _stacks(pixels: Array, axes: str, page: Any) -> Iterator[list[Array]]:
    """Views of the planes of each channel, or of the colour planes. Alpha is left out."""
    for axis in "CS":
        if axis not in axes:
            pixels, axes = pixels[..., None], axes + axis
    pixels = np.moveaxis(pixels, [axes.index(axis) for axis in "CSYX"], [0, 1, -2, -1])
    colours = _COLOURS.get(page.photometric, 1)
    kinds = [0] * colours + list(page.extrasamples)
    # tifffile itself marks a fourth plane as alpha unless it is told otherwise.
    is_planar = page.planarconfig == tifffile.PLANARCONFIG.SEPARATE
    alphas = np.flatnonzero([] if is_planar and page.is_shaped else kinds)
    places = list(np.ndindex(pixels.shape[2:-2]))
    for channel in pixels:
        is_rgb = colours == 3 and len(channel) >= 3
        if is_rgb:
            yield [np.moveaxis(channel[:3], 0, -1)[place] for place in places]
        for sample in range(3 * is_rgb, len(channel)):
            if sample not in alphas:
                yield [channel[sample][place] for place in places]


def _encoded(pixels: Array, page: Any) -> list[bytes]:
    """The strips or tiles that hold `pixels` in the layout of `page`."""
    file = io.BytesIO()
    is_packed = page.bitspersample != 8 * pixels.itemsize
    tifffile.imwrite(
        file,
        pixels.clip(0, 2**page.bitspersample - 1) if is_packed else pixels,
        byteorder=page.parent.byteorder,
        photometric="minisblack",
        planarconfig=page.planarconfig if page.samplesperpixel > 1 else None,
        bitspersample=page.bitspersample,
        compression=page.compression,
        predictor=page.predictor,
        tile=page.tile,
        volumetric=page.imagedepth > 1,
        rowsperstrip=page.rowsperstrip or None,
    )
    file.seek(0)
    encoded, data = tifffile.TiffFile(file).pages.first, file.getvalue()
    segments = zip(encoded.dataoffsets, encoded.databytecounts, strict=True)
    return [data[start : start + count] for start, count in segments]


def _replace(page: Any, segments: list[bytes]) -> None:
    """Each segment takes the place of the old one or, if it is longer, goes to the file's end."""
    file, offsets = page.parent.filehandle, []
    for segment, offset, room in zip(segments, page.dataoffsets, page.databytecounts, strict=True):
        file.seek(*((offset, io.SEEK_SET) if len(segment) <= room else (0, io.SEEK_END)))
        offsets.append(file.tell())
        file.write(segment)
    kind = "Q" if page.parent.is_bigtiff else "I"
    page.tags[_OFFSETS[page.is_tiled]].overwrite(offsets, dtype=kind)
    page.tags[_BYTE_COUNTS[page.is_tiled]].overwrite(list(map(len, segments)), dtype=kind)


def _series(tiff: tifffile.TiffFile) -> list[Any]:
    return [each for each in tiff.series if not each.keyframe.is_reduced] or list(tiff.series)


def _is_whole(file: Path) -> bool:
    """An OME description may cover pages that lie in other files, or were never taken."""
    with tifffile.TiffFile(file) as tiff:
        return not tiff.is_ome or all(
            page is not None and page.parent is tiff for each in tiff.series for page in each.pages
        )


def rewrite(file: Path, target: Path, change: Change) -> None:
    # tifffile passes over the missing end of a stack, which the loader refuses as damaged.
    with checking_input(OSError), contextlib.suppress(ValueError):
        images = kc.data.LazyImages(file, value_range=(0, 1))
        list(images.read([len(images) - 1]))
    shutil.copyfile(file, target)
    with reading(file):
        tiff = tifffile.TiffFile(target, mode="r+", is_ome=_is_whole(file) and None)
    with tiff:
        with reading(file):
            all_series = _series(tiff)
        for series in all_series:
            key = series.keyframe
            with tempfile.TemporaryFile(dir=target.parent) as scratch:
                pixels = np.memmap(scratch, series.dtype, "w+", shape=series.shape)
                with reading(file):
                    if key.compression not in _LOSSLESS or pixels.dtype.kind not in "iuf":
                        raise ValueError("its pages are not all lossless pictures")
                    series.asarray(out=pixels)
                    stacks = list(_stacks(pixels, series.axes, key))
                for stack in stacks:
                    change(stack)
                pages = pixels.reshape(-1, *key.shape)
                # ImageJ and MetaMorph may describe a whole stack by its first page.
                if series.dataoffset is not None:
                    tiff.filehandle.seek(series.dataoffset)
                    for page in pages:
                        tiff.filehandle.write(page.astype(tiff.byteorder + page.dtype.char).data)
                else:
                    for page, values in zip(series.pages, pages, strict=True):
                        _replace(page.aspage(), _encoded(values, key))
