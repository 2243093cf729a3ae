"""TIFF files that hold more than one plane."""

import struct
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from PIL import Image

from keras_contrast import data

pytestmark = pytest.mark.on("torch")
GREY = {"photometric": "minisblack"}


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def noise(*shape, dtype="uint8", below=256):
    return np.random.default_rng(0).integers(below, size=shape).astype(dtype)


def assert_loads_as(source, expected, white=255):
    images = data.load_images(source)
    assert [image.shape for image in images] == [np.atleast_3d(each).shape for each in expected]
    for image, each in zip(images, expected, strict=True):
        assert_allclose(image * white, np.atleast_3d(each), atol=0.01)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"metadata": None},
        {"compression": "zlib"},
        {"truncate": True, "byteorder": ">"},
        {"imagej": True},
        {"imagej": True, "truncate": True, "metadata": {"axes": "TYX"}},
        {"ome": True},
        {"volumetric": True, "tile": (1, 16, 16), "metadata": None},
    ],
)
def test_every_page_loads(options):
    stack = noise(100, 8, 8, dtype="uint16", below=65536)
    tifffile.imwrite("a.tif", stack, **options)
    assert_loads_as("a.tif", stack, 65535)
    with pytest.raises(ValueError, match=r"a\.tif' holds 100 images.*`load_images`"):
        data.read_image("a.tif")


@given(st.permutations("TZCYX"), st.sampled_from([None, "zlib"]))
def test_axes_in_any_order(axes, compression):
    sizes = {"T": 2, "Z": 3, "C": 2, "Y": 5, "X": 6}
    pixels, axes = noise(*map(sizes.get, axes)), "".join(axes)
    tifffile.imwrite("a.tif", pixels, metadata={"axes": axes}, compression=compression, **GREY)
    counting = "".join(axis for axis in axes if axis in "TZ")
    assert_loads_as("a.tif", np.einsum(f"{axes}->{counting}YXC", pixels).reshape(6, 5, 6, 2))


@pytest.mark.parametrize(
    ("axes", "shape", "options"),
    [
        ("YXC", (64, 48, 13), {}),
        ("CYX", (2, 9, 12), {}),
        ("CYX", (4, 9, 12), {"photometric": "rgb", "planarconfig": "separate"}),
        ("CYX", (3, 9, 12), {"imagej": True}),
        ("CYX", (3, 9, 12), {"ome": True, **GREY}),
        ("YXS", (9, 12, 2), {"planarconfig": "contig", **GREY}),
    ],
)
def test_channels_are_kept(axes, shape, options):
    tifffile.imwrite("a.tif", noise(*shape), metadata={"axes": axes}, **options)
    assert_loads_as("a.tif", [np.moveaxis(noise(*shape), 0, 2 * (axes[0] == "C"))])


def test_colour_pages_are_no_channels():
    tifffile.imwrite("a.tif", noise(2, 9, 12, 3), imagej=True)
    assert_loads_as("a.tif", noise(2, 9, 12, 3))


def test_stk_describes_only_its_first_plane():
    planes = noise(5, 9, 12)
    # MetaMorph's tags: the second counts the planes, and has six numbers for each.
    tags = [(33628, 4, 2, (0, 1), False), (33629, 4, 30, (1,) * 30, False)]
    tifffile.imwrite("a.stk", planes[0], metadata=None, extratags=tags)
    with tifffile.TiffFile("a.stk", is_stk=False) as file:
        entry = file.pages.first.tags[33629].offset
    content = bytearray(Path("a.stk").read_bytes() + planes[1:].tobytes())
    content[entry + 2 : entry + 8] = struct.pack("<HI", 5, len(planes))
    Path("a.stk").write_bytes(content)
    assert_loads_as(".", planes)


def test_channels_that_cannot_be_converted():
    tifffile.imwrite("a.tif", noise(2, 9, 12), metadata={"axes": "CYX"})
    tifffile.imwrite("b.tif", noise(9, 12))
    with pytest.raises(ValueError, match=r"a\.tif' has 2 channels, so `grey`"):
        data.load_images("a.tif", grey=True)
    with pytest.raises(ValueError, match=r"b\.tif' has 1 channel.*first image has 2"):
        data.load_images(".")


def test_unnamed_axes_that_may_be_channels():
    tifffile.imwrite("a.tif", noise(64, 48, 13))
    with pytest.raises(OSError, match=r"a\.tif.*stack or one image with channels.*'YXC'}"):
        data.load_images("a.tif")


@pytest.mark.parametrize("metadata", [{}, None])
def test_a_fourth_plane_is_no_alpha(metadata):
    planes = noise(4, 9, 12, dtype="uint16", below=4096)
    # These are tifffile's defaults for the two shapes.
    tifffile.imwrite("a.tif", planes, photometric="rgb", planarconfig="separate", metadata=metadata)
    tifffile.imwrite("b.tif", np.dstack(planes), photometric="rgb", metadata=metadata)
    assert_loads_as("a.tif", planes, 65535)
    assert_loads_as("b.tif", [np.dstack(planes)], 65535)


def test_lookup_table_is_no_colour():
    green = np.uint16(np.outer([0, 257, 0], range(256)))
    tifffile.imwrite("a.tif", noise(9, 12), imagej=True, colormap=green)
    assert_loads_as("a.tif", [noise(9, 12)])


@pytest.mark.parametrize("metadata", [{}, None])
def test_previews_are_left_out_and_pages_keep_their_order(metadata):
    pages = [noise(16, 16), noise(8, 8), 255 - noise(16, 16)]
    with tifffile.TiffWriter("a.tif") as file:
        file.write(noise(4, 4), subfiletype=1, metadata=metadata)
        for page in pages:
            file.write(page, metadata=metadata)
    assert_loads_as("a.tif", pages)


@pytest.mark.parametrize("mode", ["1", "P", "CMYK", "RGB"])
def test_pages_in_other_colour_models(mode):
    pages = [Image.fromarray(page).convert(mode) for page in noise(3, 9, 12, 3)]
    pages[0].save("a.tif", save_all=True, append_images=pages[1:])
    assert_loads_as("a.tif", [np.asarray(p.convert("L" if mode == "1" else "RGB")) for p in pages])


@pytest.mark.parametrize(
    "options", [{}, {"metadata": None}, {"compression": "zlib"}, {"imagej": True, "truncate": True}]
)
def test_truncated_stack_is_not_a_shorter_one(options):
    tifffile.imwrite("a.tif", noise(6, 32, 32), **options)
    Path("a.tif").write_bytes(Path("a.tif").read_bytes()[:3000])
    with pytest.raises(OSError, match=r"a\.tif"):
        data.load_images("a.tif")


@pytest.mark.parametrize("name", ["a.ome.btf", "a.ome.tf2", "a.lsm", "a.STK"])
def test_other_endings(name):
    tifffile.imwrite(name, noise(9, 12))
    assert_loads_as(".", [noise(9, 12)])


def test_pages_share_the_label_of_their_file():
    for name, count in {"a": 5, "b": 2}.items():
        Path(name).mkdir()
        tifffile.imwrite(f"{name}/1.tif", noise(count, 9, 12))
    images = data.LazyImages(".", labelled=True)
    assert images.labels.tolist() == [0] * 5 + [1] * 2
    assert images.files == [Path("a/1.tif")] * 5 + [Path("b/1.tif")] * 2
    assert_allclose(np.squeeze(list(images.read([6, 3]))) * 255, noise(5, 9, 12)[[1, 3]], atol=0.01)
    assert data.load_labelled(".", limit=4).labels.tolist() == [0, 0, 1, 1]


def test_files_of_an_ome_set_stand_alone(monkeypatch):
    planes = noise(5, 9, 12)
    links = "".join(
        f'<TiffData FirstC="{i}" IFD="0"><UUID FileName="{i}.ome.tif">{i}</UUID></TiffData>'
        for i in range(5)
    )
    sizes = 'DimensionOrder="XYCZT" SizeX="12" SizeY="9" SizeC="5" SizeZ="1" SizeT="1"'
    for i, plane in enumerate(planes):
        xml = f'<OME UUID="{i}"><Image><Pixels {sizes}>{links}</Pixels></Image></OME>'
        tifffile.imwrite(f"{i}.ome.tif", plane, description=xml, metadata=None, ome=False)
    assert tifffile.imread("0.ome.tif").shape == planes.shape
    opened, init = [], tifffile.TiffFile.__init__
    monkeypatch.setattr(
        tifffile.TiffFile, "__init__", lambda *a, **k: opened.append(a) or init(*a, **k)
    )
    assert_loads_as(".", planes)
    assert len(opened) == 10  # Once to count the images, and once to read them.
