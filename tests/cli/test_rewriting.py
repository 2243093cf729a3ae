"""Each file must come back with the changed pixels, and nothing else changed."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image, ImageCms, ImageSequence
from PIL.PngImagePlugin import PngInfo

from keras_contrast._cli.problems import InputError
from keras_contrast._cli.rewriting import output_name, rewrite

pytestmark = pytest.mark.on("tensorflow")
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
LOOKUP = np.arange(256, dtype="uint16") * np.array([[0], [257], [0]], "uint16")


def pixels(*shape, dtype="uint8"):
    return np.random.default_rng(0).integers(0, 200, shape).astype(dtype)


def rewritten(file):
    """The new file, in which each plane is upside down, and the shape of each stack of planes."""
    stacks = []

    def flip(planes):
        stacks.append(np.shape(planes))
        for plane in planes:
            plane[...] = plane[::-1].copy()

    (file.parent / "out").mkdir()
    rewrite(file, target := file.parent / "out" / output_name(file), flip)
    return target, stacks


def tags(file):
    with tifffile.TiffFile(file) as tiff:
        return [
            (tag.name, repr(tag.value))
            for page in tiff.pages
            for tag in page.aspage().tags
            if not tag.name.endswith(("Offsets", "ByteCounts"))
        ]


TIFFS = {
    "plain": ("YX", (20, 24), "uint16", {"resolution": (300, 150), "byteorder": ">"}, [(1,)]),
    "floats": ("ZYX", (5, 20, 24), "float32", {"compression": "zlib", "predictor": True}, [(5,)]),
    "signed": ("YX", (20, 24), "int16", {"compression": "lzw", "rowsperstrip": 3}, [(1,)]),
    "tiles": ("YX", (20, 24), "uint8", {"tile": (16, 16), "bigtiff": True}, [(1,)]),
    "packed": ("YX", (20, 24), "uint16", {"bitspersample": 12}, [(1,)]),
    "imagej": ("ZCYX", (5, 2, 20, 24), "uint16", {"imagej": True}, [(5,), (5,)]),
    "one page": ("TYX", (5, 20, 24), "uint8", {"imagej": True, "truncate": True}, [(5,)]),
    "tinted": ("YX", (20, 24), "uint8", {"imagej": True, "colormap": LOOKUP}, [(1,)]),
    "ome": ("CZYX", (2, 5, 20, 24), "uint16", {"ome": True, "compression": "zstd"}, [(5,), (5,)]),
    "bands": ("YXC", (20, 24, 5), "uint16", {}, [(1,)] * 5),
}


@pytest.mark.parametrize("name", TIFFS)
def test_a_tiff_keeps_its_planes_and_tags(name, tmp_path):
    axes, shape, dtype, options, stacks = TIFFS[name]
    x, file = pixels(*shape, dtype=dtype), tmp_path / "a.tif"
    tifffile.imwrite(file, x, metadata={"axes": axes}, **options)
    target, seen = rewritten(file)
    assert seen == [(*stack, 20, 24) for stack in stacks]
    assert_array_equal(tifffile.imread(target), np.flip(x, axes.index("Y")), strict=True)
    assert tags(target) == tags(file)


@pytest.mark.parametrize("compression", [None, "lzw"])
@pytest.mark.parametrize("suffix", ["tif", "png", "webp", "tga"])
def test_alpha_stays_as_it_is(suffix, compression, tmp_path):
    x, file = pixels(20, 24, 4), tmp_path / f"a.{suffix}"
    options = {"compression": "tiff_lzw"} if compression and suffix == "tif" else {}
    Image.fromarray(x).save(file, lossless=True, exact=True, **options)
    target, seen = rewritten(file)
    with Image.open(target) as image:
        assert_array_equal(image, np.dstack([x[::-1, :, :3], x[..., 3]]))
    assert (target.name, seen) == (file.name, [(1, 20, 24, 3)])


@pytest.mark.parametrize(("suffix", "name"), [("png", "a.png"), ("JPG", "a.JPG.png")])
def test_profile_resolution_and_orientation_stay(suffix, name, tmp_path):
    exif, text, file = Image.Exif(), PngInfo(), tmp_path / f"a.{suffix}"
    exif[274] = 6
    text.add_text("Title", "A cell")
    details = {"exif": exif, "icc_profile": PROFILE, "dpi": (254, 127), "pnginfo": text}
    Image.fromarray(pixels(20, 24, 3)).save(file, **details)
    with Image.open(file) as before, Image.open(rewritten(file)[0]) as after:
        assert_array_equal(after, np.asarray(before)[::-1])
        assert after.filename.endswith(name)
        assert (after.info["icc_profile"], after.info["dpi"]) == (PROFILE, (254, 127))
        assert after.getexif()[274] == 6
        assert after.info.get("Title") == before.info.get("Title")


@pytest.mark.parametrize("suffix", ["png", "jp2"])
def test_colour_keeps_sixteen_bits(suffix, tmp_path):
    x, file = 301 * pixels(20, 24, 3, dtype="uint16"), tmp_path / f"a.{suffix}"
    file.write_bytes((imagecodecs.png_encode if suffix == "png" else imagecodecs.jpeg2k_encode)(x))
    assert_array_equal(imagecodecs.png_decode(rewritten(file)[0].read_bytes()), x[::-1])


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"P5 1 2 4095\n\x0f\x01\x00\x02", b"P5 1 2 4095\n\x00\x02\x0f\x01"),
        (b"P2 1 2 9 3 4", b"P2 1 2 9 4\n3\n"),
    ],
)
def test_netpbm_keeps_its_white(before, after, tmp_path):
    (tmp_path / "a.pgm").write_bytes(before)
    assert rewritten(tmp_path / "a.pgm")[0].read_bytes() == after


@pytest.mark.parametrize("suffix", ["gif", "png"])
def test_every_frame_of_an_animation_stays(suffix, tmp_path):
    x, file = pixels(3, 20, 24), tmp_path / f"a.{suffix}"
    first, *others = map(Image.fromarray, x)
    first.save(file, save_all=True, append_images=others, duration=[20, 40, 60])
    with Image.open(rewritten(file)[0]) as image:
        frames = [
            (np.array(f.convert("L")), f.info["duration"]) for f in ImageSequence.Iterator(image)
        ]
    assert_array_equal([frame for frame, _ in frames], x[:, ::-1])
    assert [duration for _, duration in frames] == [20, 40, 60]


def test_a_stack_that_lost_its_end_is_refused(tmp_path):
    tifffile.imwrite(
        file := tmp_path / "a.tif", pixels(4, 40, 40), imagej=True, metadata={"axes": "ZYX"}
    )
    file.write_bytes(file.read_bytes()[:4500])
    with pytest.raises(InputError, match=r"a\.tif"):
        rewritten(file)


@pytest.mark.parametrize("suffix", ["tif", "png", "jpg"])
def test_a_truncated_file_is_named(suffix, tmp_path):
    Image.fromarray(pixels(40, 40)).save(file := tmp_path / f"a.{suffix}")
    file.write_bytes(file.read_bytes()[:-300])
    with pytest.raises(InputError, match=f"a.{suffix}"):
        rewritten(file)
