"""The formats that Pillow knows."""

import io
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from PIL import Image, ImageSequence

from keras_contrast._cli.rewriting.planes import Change, reading, without_alpha
from keras_contrast._types import Array

_PNG_SIGNATURE_BYTES = 8
# These describe the pixels in terms of a palette or a bit depth, which may change.
_REPLACED_CHUNKS = {b"IHDR", b"PLTE", b"tRNS", b"bKGD", b"hIST", b"sBIT", b"IDAT", b"iDOT"}


def is_lossless(file: Path) -> bool:
    with Image.open(file) as image:
        if image.format == "WEBP":
            return b"VP8 " not in file.read_bytes()  # The name of its chunks of lossy data.
        return image.format in ("BMP", "PNG", "PPM", "TGA")


def _chunks(png: bytes) -> Iterator[tuple[bytes, bytes]]:
    start = _PNG_SIGNATURE_BYTES
    while start + 12 <= len(png):
        length, kind = struct.unpack_from(">I4s", png, start)
        yield kind, png[start : (start := start + length + 12)]


def _png_with(pixels: Array, png: bytes) -> bytes:
    """`png` with other pixels. Pillow cannot write 16-bit colour, and would drop some chunks."""
    new = bytes(imagecodecs.png_encode(pixels))
    header, *data = (chunk for kind, chunk in _chunks(new) if kind in _REPLACED_CHUNKS)
    *kept, end = (chunk for kind, chunk in _chunks(png) if kind not in _REPLACED_CHUNKS)
    return b"".join([new[:_PNG_SIGNATURE_BYTES], header, *kept, *data, end])


def _frames(image: Any) -> tuple[list[Array], list[float]]:
    """The pixels and the duration of each frame. The further pictures in a JPEG are previews."""
    mode = image.mode
    if not mode.startswith(("I", "F")):
        mode = ("L" if mode in ("1", "L", "LA") else "RGB") + "A" * image.has_transparency_data
    frames, durations = [], []
    for frame in [image] if image.format == "MPO" else ImageSequence.Iterator(image):
        frames.append(np.array(frame.convert(mode)))
        durations.append(frame.info.get("duration", 0))
    return frames, durations


def _details(image: Any) -> dict[str, Any]:
    # A CMYK profile does not describe the RGB that the picture becomes.
    keys = ["dpi", "loop", "xmp", *(["icc_profile"] * (image.mode != "CMYK"))]
    details = {key: image.info[key] for key in keys if image.info.get(key) is not None}
    # Pillow has already turned a TIFF file upright, and would take all its tags for EXIF.
    exif = image.format != "TIFF" and image.getexif()
    return {**details, "exif": image.info.get("exif") or exif} if exif else details


def _rewrite_netpbm(file: Path, image: Any, target: Path, change: Change) -> None:
    """Pillow would rescale these to 8 or 16 bits."""
    data, start, white = file.read_bytes(), image.tile[0].offset, image.tile[0].args[-1]
    kind, shape = ">u2" if white > 255 else "u1", (image.height, image.width, -1)
    is_text = image.tile[0].codec_name == "ppm_plain"
    with reading(file):
        values = data[start:].split() if is_text else np.frombuffer(data, kind, offset=start)
        pixels = np.array(values, kind.lstrip(">")).reshape(shape)
    change([without_alpha(pixels)])
    values = pixels.clip(0, white).astype(kind).ravel()
    body = "\n".join([*map(str, values), ""]).encode() if is_text else values.tobytes()
    target.write_bytes(data[:start] + body)


def rewrite(file: Path, target: Path, change: Change) -> None:
    with reading(file):
        image: Any = Image.open(file)
    with image:
        if image.format == "PPM" and image.mode != "1" and image.tile[0].codec_name != "raw":
            return _rewrite_netpbm(file, image, target, change)
        with reading(file):
            details, (frames, durations) = _details(image), _frames(image)
            is_exact = image.format == "PNG" and len(frames) == 1
            if is_exact or (image.format == "JPEG2000" and image.mode in ("RGB", "RGBA")):
                decode = imagecodecs.png_decode if is_exact else imagecodecs.jpeg2k_decode
                frames = [decode(file.read_bytes())]
    change([without_alpha(frame) for frame in frames])
    if is_exact:
        target.write_bytes(_png_with(frames[0], file.read_bytes()))
    elif frames[0].ndim == 3 and frames[0].itemsize > 1:
        Image.new("RGB", (1, 1)).save(carrier := io.BytesIO(), "PNG", **details)
        target.write_bytes(_png_with(frames[0], carrier.getvalue()))
    else:
        first, *others = map(Image.fromarray, frames)
        if others:
            details |= {"save_all": True, "append_images": others, "duration": durations}
        kind = image.format if target.name == file.name else "PNG"
        first.save(target, kind, lossless=True, exact=True, **details)
    return None
