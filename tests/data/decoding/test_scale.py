from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose

from keras_contrast import data

RAMP = np.linspace(0, 1, 24).reshape(4, 6, 1)


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(data._streaming, "_POOL_PATCHES", 4)


def write(name, pixels, dtype="float32"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(name, np.asarray(pixels, dtype).squeeze())


def ones_but(value):
    return np.where(RAMP == 0, value, 1)


def test_one_value_is_one_number_in_every_file():
    write("d/a.tif", ones_but(1.9))
    write("d/b.tif", ones_but(2.1))
    with pytest.warns(UserWarning, match=r"b\.tif.*0 as black and 2.1 as white.*value_range"):
        images = data.load_images("d")
    assert_allclose([image[1, 1, 0] for image in images], 1 / 2.1, rtol=1e-6)
    assert [image[1, 1, 0] for image in data.load_images("d", value_range=(0, 4))] == [0.25] * 2


@pytest.mark.parametrize(("dtype", "white"), [("float32", 255), ("int32", 65535)])
def test_scale_covers_the_files_that_are_not_loaded(dtype, white):
    write("d/train/dark.tif", ones_but(1), dtype)
    write("d/test/bright.tif", white * ones_but(1), dtype)
    Path("d/test/damaged.tif").write_text("damaged")
    assert_allclose(data.load_images("d")[0], 1 / white, rtol=1e-6)
    assert_allclose(next(data.stream_patches("d", 2, 3)), 1 / white, rtol=1e-6)


@pytest.mark.parametrize("marker", [-9999, -3.4e38, 1e20])
def test_marker_of_missing_data(marker):
    write("d/a.tif", np.where(RAMP == 0, marker, RAMP))
    write("d/b.tif", RAMP)
    with pytest.raises(ValueError, match=r"a\.tif' holds .*value_range"):
        data.load_images("d")
    expected = np.where(RAMP == 0, marker > 0, RAMP)
    assert_allclose(data.load_images("d", value_range=(0, 1)), [expected, RAMP], atol=1e-7)


@pytest.mark.parametrize(
    ("pixels", "dtype"), [(ones_but(99), "float32"), (ones_but(32767), "int16")]
)
def test_marker_within_a_usual_range_is_announced(pixels, dtype):
    write("a.tif", pixels, dtype)
    with pytest.warns(UserWarning, match=r"a\.tif' holds .*value_range"):
        data.read_image("a.tif")


def test_marker_in_another_split_does_no_harm():
    write("d/train/a.tif", RAMP)
    write("d/test/a.tif", ones_but(-9999))
    assert_allclose(data.load_images("d")[0], RAMP, atol=1e-7)


@pytest.mark.parametrize(("pixels", "expected"), [(RAMP * 6 - 3, RAMP), (RAMP * 5, RAMP / 51)])
def test_doubtful_range_is_announced(pixels, expected):
    write("a.tif", pixels)
    with pytest.warns(UserWarning, match="value_range") as caught:
        assert_allclose(data.read_image("a.tif"), expected, atol=1e-6)
    assert [warning.filename for warning in caught] == [__file__]


def test_value_range_reaches_every_reader():
    pixels, options = np.full((4, 6), 1100, "uint16"), {"value_range": (100, 4100)}
    write("d/a/1.tif", pixels, "uint16")
    write("d/b/1.tif", pixels, "uint16")
    np.savez("a.npz", x=pixels[None])
    assert_allclose(data.read_image("d/a/1.tif", **options), 0.25)
    assert_allclose(data.load_labelled("d", **options).images, 0.25)
    assert_allclose(data.load_images("a.npz", **options), 0.25)
    assert_allclose(next(data.stream_patches("d", 2, 2, **options)), 0.25)


def test_value_range_leaves_alpha_alone():
    tifffile.imwrite(
        "a.tif",
        np.tile(np.uint16([1000, 65535]), (4, 6, 1)),
        photometric="minisblack",
        extrasamples=["unassalpha"],
    )
    assert_allclose(data.read_image("a.tif", value_range=(0, 4000)), 0.25)


@pytest.mark.parametrize("value_range", [255, (1, 1), (1, 0), (0, np.inf), (0, 1, 2), "01"])
def test_bad_value_range(value_range):
    with pytest.raises(ValueError, match="`value_range` must be two finite numbers"):
        data.load_images(".", value_range=value_range)


@pytest.mark.parametrize("x_test", [RAMP, RAMP * 255])
def test_npz_bytes_beside_floats(x_test):
    np.savez("a.npz", x_train=np.full((1, 4, 6), 51, "uint8"), x_test=x_test[None])
    assert_allclose(data.load_images("a.npz", split="all"), [RAMP * 0 + 0.2, RAMP], atol=1e-6)


def test_npz_splits_on_two_scales():
    np.savez("a.npz", x_train=RAMP[None] * 255, x_test=RAMP[None])
    assert_allclose(data.load_images("a.npz")[0], RAMP, atol=1e-6)
    with pytest.raises(ValueError, match=r"x_test.*within \[0, 1\].*value_range"):
        data.load_images("a.npz", split="test")
    np.savez("a.npz", x_train=np.ones((1, 4, 6), "uint8"), x_test=np.ones((1, 4, 6), "uint16"))
    with pytest.warns(UserWarning, match="white different values"):
        data.load_images("a.npz")


@pytest.mark.parametrize(
    ("shape", "message"),
    [((1, 4, 6, 2), "2 channels.*alpha"), ((1, 4, 6, 4), "4 channels"), ((9, 9, 3), "one colour")],
)
def test_npz_axes_with_another_reading(shape, message):
    np.savez("a.npz", x=np.full(shape, 100, "uint8"))
    with pytest.warns(UserWarning, match=message):
        data.load_images("a.npz")
