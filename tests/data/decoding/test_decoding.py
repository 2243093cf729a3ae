import struct
import zlib

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose
from PIL import Image, ImageOps

from keras_contrast.data import fit_longest_side, load_images, read_image

GREY = np.linspace(0, 1, 24).reshape(4, 6)
RGB = np.stack([GREY, 1 - GREY, GREY / 2], axis=-1)


def quantised(values, dtype="uint8"):
    return np.round(values * np.iinfo(dtype).max).astype(dtype)


def write_png(path, width, height, depth, colour_type, data):
    """Pillow cannot write 16-bit colour, or a header without its pixels."""
    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(data), b"IEND"]
    framed = [struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks]
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


def assert_reads_as(path, expected, atol=1 / 255):
    image = read_image(path)
    assert image.dtype == "float32"
    assert image.shape == np.atleast_3d(expected).shape
    assert_allclose(image, np.atleast_3d(expected), atol=atol)


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        ("grey.png", Image.fromarray(quantised(GREY)), GREY),
        ("grey.gif", Image.fromarray(quantised(GREY)), GREY),
        ("größe 猫.PNG", Image.fromarray(quantised(RGB)), RGB),
        ("deep.png", Image.fromarray(quantised(GREY, "uint16")), GREY),
        ("deep.pgm", Image.fromarray(quantised(GREY / 2, "uint16")), GREY / 2),
        ("bits.png", Image.fromarray(GREY > 0.5), GREY > 0.5),
        ("palette.png", Image.fromarray(quantised(RGB)).quantize(), RGB),
        ("cmyk.tif", Image.fromarray(quantised(RGB)).convert("CMYK"), RGB),
        ("cmyk.JPG", Image.new("CMYK", (6, 4), (0, 255, 255, 0)), np.tile([1, 0, 0], (4, 6, 1))),
        ("alpha.png", Image.fromarray(quantised(np.dstack([RGB, GREY * 0 + 0.2]))), RGB / 5 + 0.8),
        ("grey_alpha.png", Image.fromarray(quantised(np.dstack([GREY * 0, GREY]))), 1 - GREY),
    ],
)
def test_modes(tmp_path, name, image, expected):
    image.save(tmp_path / name)
    assert_reads_as(tmp_path / name, expected)


@pytest.mark.parametrize(
    ("pixels", "options", "expected"),
    [
        (quantised(GREY, "uint16"), {"byteorder": ">"}, GREY),
        (quantised(GREY, "uint16"), {"photometric": "miniswhite"}, 1 - GREY),
        (quantised(RGB, "uint16"), {}, RGB),
        (
            np.moveaxis(quantised(RGB, "uint16"), -1, 0),
            {"photometric": "rgb", "planarconfig": "separate"},
            RGB,
        ),
        (quantised(GREY, "int16"), {"byteorder": ">", "compression": "zlib"}, GREY / 2),
        (
            quantised(GREY, "uint16"),
            {"compression": "lzw", "tile": (16, 16), "bigtiff": True},
            GREY,
        ),
        (np.uint16(np.round(GREY * 4095)), {"bitspersample": 12}, GREY),
        (quantised(np.dstack([RGB, GREY * 0 + 0.2])), {}, RGB / 5 + 0.8),
        (quantised(np.dstack([GREY * 0] * 3 + [GREY]), "uint16"), {}, np.dstack([1 - GREY] * 3)),
        (np.dstack([RGB, GREY]), {"photometric": "rgb", "extrasamples": ["unspecified"]}, RGB),
        (
            np.dstack([RGB / 5, GREY * 0 + 0.2]),
            {"photometric": "rgb", "extrasamples": ["assocalpha"]},
            RGB / 5 + 0.8,
        ),
        (np.float32(GREY / 2), {}, GREY / 2),
        (np.float32(GREY * 204), {}, GREY * 0.8),
        (np.float32(RGB), {"photometric": "rgb"}, RGB),
    ],
)
def test_deep_tiff(tmp_path, pixels, options, expected):
    tifffile.imwrite(tmp_path / "a.tif", pixels, **options)
    assert_reads_as(tmp_path / "a.tif", expected, atol=1 / 255 if pixels.dtype == "uint8" else 2e-4)


def test_12_bit_colour_keeps_its_levels(tmp_path):
    pixels = np.round(RGB * 4095).astype(">u2")
    write_png(tmp_path / "a.png", 6, 4, 16, 2, b"".join(b"\0" + row.tobytes() for row in pixels))
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb")
    for white in (4095, 65535):
        (tmp_path / f"{white}.ppm").write_bytes(b"P6 6 4 %d\n" % white + pixels.tobytes())
    for name in ("a.png", "a.tif", "4095.ppm", "65535.ppm"):
        assert_allclose(read_image(tmp_path / name, value_range=(0, 4095)), RGB, atol=2e-4)
    assert_reads_as(tmp_path / "4095.ppm", RGB, atol=2e-4)


def test_dark_16_bit_pgm_stays_dark(tmp_path):
    Image.fromarray(np.full((4, 6), 200, "uint16")).save(tmp_path / "a.pgm")
    assert_reads_as(tmp_path / "a.pgm", GREY * 0 + 200 / 65535, atol=1e-7)


def test_avif(tmp_path):
    Image.fromarray(quantised(GREY)).convert("RGB").save(tmp_path / "a.avif", quality=100)
    assert_allclose(load_images(tmp_path, grey=True)[0][..., 0], GREY, atol=0.02)


@pytest.mark.parametrize("ink", [1, 0.95])
def test_light_drawing_on_transparency_lies_over_black(tmp_path, ink):
    Image.fromarray(quantised(np.dstack([RGB * 0 + ink, GREY]))).save(tmp_path / "a.png")
    assert_reads_as(tmp_path / "a.png", np.dstack([ink * GREY] * 3))


def test_a_dark_speck_does_not_hide_a_white_drawing(tmp_path):
    drawing = np.zeros((20, 20, 2))
    drawing[5:15, 5:15], drawing[7, 7, 0] = 1, 0
    Image.fromarray(quantised(drawing)).save(tmp_path / "a.png")
    assert_allclose(load_images(tmp_path, grey=True)[0], drawing[..., :1])


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_transparent_value_is_white(tmp_path, dtype):
    Image.fromarray(quantised(GREY, dtype)).save(tmp_path / "a.png", transparency=0)
    assert_reads_as(tmp_path / "a.png", np.where(GREY == 0, 1, GREY))


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_exif_rotation(tmp_path, name):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(quantised(GREY)).save(tmp_path / name, exif=exif)
    assert_reads_as(tmp_path / name, np.rot90(GREY, -1), atol=0.05)


@pytest.mark.parametrize(("name", "mode"), [("a.png", "L"), ("a.tif", "L"), ("a.tif", "CMYK")])
def test_every_orientation(tmp_path, name, mode):
    for orientation in range(10):
        image = Image.fromarray(quantised(GREY)).convert(mode)
        image.getexif()[274] = orientation
        image.save(tmp_path / name, exif=image.getexif())
        expected = np.asarray(ImageOps.exif_transpose(image).convert("L")) / 255
        assert_allclose(read_image(tmp_path / name)[..., 0], expected, atol=1e-6)


def test_rotation_survives_a_mistyped_tag(tmp_path):
    # The second tag, the horizontal resolution, should be a fraction and not text.
    tags = struct.pack("<HHIHH", 274, 3, 1, 6, 0) + struct.pack("<HHI4s", 282, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    Image.fromarray(quantised(GREY)).save(tmp_path / "a.jpg", exif=exif)
    assert_reads_as(tmp_path / "a.jpg", np.rot90(GREY, -1), atol=0.05)


@pytest.mark.parametrize("name", ["cut.jpg", "cut.png", "cut.tif"])
@pytest.mark.parametrize("kept", [0, 1000])
def test_truncated_file_is_named(tmp_path, name, kept):
    path = tmp_path / name
    Image.fromarray(np.random.default_rng(0).integers(256, size=(64, 64), dtype="uint8")).save(path)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(OSError, match=f"Cannot read .*{name}"):
        read_image(path)


def test_truncated_jpeg_inside_tiff(tmp_path):
    path = tmp_path / "cut.tif"
    noise = np.random.default_rng(0).integers(256, size=(64, 64), dtype="uint8")
    tifffile.imwrite(path, noise, compression="jpeg")
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(OSError, match=r"cut\.tif.*truncated"):
        read_image(path)


@pytest.mark.parametrize("side", [13_000, 100_000])
def test_huge_image_is_refused_from_its_header(tmp_path, side):
    write_png(tmp_path / "huge.png", side, side, 8, 0, b"")
    with pytest.raises(ValueError, match=r"huge\.png.*150,000,000 pixels"):
        read_image(tmp_path / "huge.png")


def test_huge_tiff_is_refused_from_its_header(tmp_path):
    tifffile.imwrite(tmp_path / "huge.tif", np.zeros((1, 1), "uint8"), metadata=None)
    with tifffile.TiffFile(tmp_path / "huge.tif", mode="r+") as file:
        for side in ("ImageWidth", "ImageLength"):
            file.pages.first.tags[side].overwrite(13_000)
    with pytest.raises(ValueError, match=r"huge\.tif.*150,000,000 pixels"):
        read_image(tmp_path / "huge.tif")


def test_nan_is_named(tmp_path):
    tifffile.imwrite(tmp_path / "nan.tif", np.full((4, 6), np.nan, "float32"))
    with pytest.raises(ValueError, match=r"nan\.tif.*NaN"):
        read_image(tmp_path / "nan.tif")


def test_fit_longest_side():
    step = np.repeat(np.float32([0, 1]), 20)[:, None, None] * np.ones((40, 20, 3), "float32")
    resized = fit_longest_side(step, 10)
    assert (resized.shape, resized.min(), resized.max()) == ((10, 5, 3), 0, 1)
    assert fit_longest_side(step, 40) is step
    assert fit_longest_side(np.ones((1, 900))).shape == (1, 151)
    with pytest.raises(ValueError, match="Received: side=0"):
        fit_longest_side(step, 0)
