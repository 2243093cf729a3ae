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


@pytest.mark.parametrize(
    ("peak", "dtype", "white"),
    [
        (0.5, "float32", 1),
        (1.000001, "float64", 1),
        (32, "float32", 255),
        (255.0001, "float32", 255),
        (255, "int64", 255),
        (4095, "int32", 65535),
    ],
)
def test_plain_ranges(peak, dtype, white):
    write("a.tif", ones_but(0) * peak, dtype)
    assert_allclose(data.read_image("a.tif"), ones_but(0) * peak / white, rtol=1e-5)


@pytest.mark.parametrize("value", [-9999, -0.01, 1.9, 31, 256, 1e20])
def test_any_other_range_is_refused(value):
    write("d/a.tif", ones_but(value))
    with pytest.raises(ValueError, match=r"a\.tif' does not say which value is white.*value_range"):
        data.load_images("d")
    assert_allclose(data.load_images("d", value_range=(0, 1))[0], ones_but(value > 0))


@pytest.mark.parametrize(("dtype", "white"), [("float32", 255), ("int32", 65535)])
def test_files_that_disagree_about_white(dtype, white):
    for name, peak in {"black": 0, "bright": white, "dark": 1}.items():
        write(f"d/{name}.tif", peak * ones_but(1), dtype)
    assert np.mean(data.load_images("d", pattern="b*"), (1, 2, 3)).tolist() == [0, 1]
    with pytest.raises(ValueError, match=rf"1 in .*dark.*{white} in .*bright.*value_range"):
        data.load_images("d")


def test_a_stack_has_one_white():
    write("a.tif", [RAMP, RAMP * 255])
    assert_allclose(next(data.LazyImages("a.tif").read([0])), RAMP / 255, atol=1e-7)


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


@pytest.mark.parametrize(
    ("x_train", "x_test"), [(RAMP * 255, RAMP), (np.uint8(RAMP), np.uint16(RAMP))]
)
def test_npz_splits_on_two_scales(x_train, x_test):
    np.savez("a.npz", x_train=x_train[None], x_test=x_test[None])
    with pytest.raises(ValueError, match=r"White .*x_test.*value_range"):
        data.load_images("a.npz")


@pytest.mark.parametrize("channels", [2, 4])
def test_last_channel_of_an_array_is_data_unless_opaque(channels):
    x = np.full((2, 4, 6, channels), 51, "uint8")
    x[0, ..., -1] = 255
    np.savez("data.npz", x=x)
    np.savez("opaque.npz", x=x[:1])
    assert_allclose(data.load_images("data.npz"), x / 255)
    assert_allclose(data.load_images("opaque.npz"), x[:1, ..., :-1] / 255)
