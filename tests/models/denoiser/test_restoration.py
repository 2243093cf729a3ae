"""`denoise` and `inpaint`, with the shipped weights."""

import numpy as np
import pytest
import skimage.data
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageDraw
from skimage import restoration
from support import normal

from keras_contrast import data
from keras_contrast.models import Denoiser, pretrained_denoiser
from keras_contrast.models.denoiser import _noise_level, _restoration

pytestmark = pytest.mark.on("torch")
COLOUR = data.sample_photographs(grey=False)[0][60:156, 170:266]
GREY = COLOUR.mean(2)
NOISY = GREY + 0.1 * normal(*GREY.shape)


@pytest.fixture(scope="module")
def model():
    return pretrained_denoiser()


@pytest.fixture(scope="module")
def tiny():
    return Denoiser(16, 4, steps=2)


def psnr(restored, clean=GREY):
    return -10 * np.log10(np.mean((restored - clean) ** 2))


@pytest.mark.on("tensorflow")
def test_the_shipped_weights_beat_non_local_means(model):
    theirs = restoration.denoise_nl_means(NOISY, 5, 6, h=0.06, sigma=0.1)
    informed = psnr(model.denoise(NOISY, 0.1))
    assert informed > psnr(theirs) + 1
    assert psnr(model.denoise(NOISY)) > informed - 0.15


@pytest.mark.parametrize(("level", "gain"), [(0.3, 0), (2, 0.3), (100, 13)])
def test_it_helps_outside_its_range(model, level, gain):
    noisy = GREY + level / 255 * normal(*GREY.shape)
    assert psnr(model.denoise(noisy, level / 255, views=1)) > psnr(noisy) + gain


def test_a_clean_image_hardly_changes(model):
    assert psnr(model.denoise(GREY, views=1)) > 43
    assert_array_equal(model.denoise(GREY, 0), GREY)


@pytest.mark.parametrize("intruder", ["hot pixels", "scale bar", "bright channel"])
def test_something_bright_leaves_the_rest_denoised(model, intruder):
    clean = 500 + 300 * GREY[..., None].astype("float64")
    if intruder == "bright channel":
        clean = np.dstack([clean, 20_000 * GREY.T])
    else:
        clean[np.s_[10::20, 40] if intruder == "hot pixels" else np.s_[90:92, 60:80]] = 65_535
    restored = model.denoise(clean + 30 * normal(*clean.shape), 30, views=1)
    assert np.std((restored - clean)[..., 0]) < 21


def test_a_clean_drawing_comes_back_as_it_is(tiny):
    picture = Image.new("L", (128, 96), 230)
    ImageDraw.Draw(picture).text((2, 2), "Noise-free letters\n" * 5, fill=20)
    assert_array_equal(tiny.denoise(np.asarray(picture)), picture)


def test_colour_beats_separate_channels(model):
    noisy = COLOUR + 0.1 * normal(*COLOUR.shape)
    apart = np.dstack([model.denoise(noisy[..., c], 0.1, views=1) for c in range(3)])
    assert psnr(model.denoise(noisy, 0.1, views=1), COLOUR) > psnr(apart, COLOUR) + 0.8


@pytest.mark.compiled
@pytest.mark.on("tensorflow", "jax")
def test_large_images_are_compiled_to_the_same_result(model, monkeypatch):
    plain = model.denoise(NOISY, 0.1, views=1)
    monkeypatch.setattr("keras_contrast.models.denoiser._model._PIXELS_TO_COMPILE", NOISY.size)
    assert_allclose(model.denoise(NOISY, 0.1, views=1), plain, atol=1e-5)


def test_tiles_leave_no_seams(model, monkeypatch):
    noisy = np.tile(NOISY[:23], 3)[:, :-5]
    whole = model.denoise(noisy, 0.1)
    monkeypatch.setattr(_restoration, "_TILE", 96)
    assert 0 < np.abs(model.denoise(noisy, 0.1) - whole).max() < 0.25 / 255


@pytest.mark.parametrize(
    ("dtype", "gain", "offset"),
    [("uint8", 1, 0), ("uint16", 257, 0), (">u2", 4, 900), ("int16", 3, -500), ("f8", 1e-20, 0)],
)
@pytest.mark.parametrize("sigma", [None, 25])
def test_units_do_not_matter(tiny, dtype, gain, offset, sigma):
    levels = np.rint(255 * NOISY[:32, :32].clip(0, 1))
    restored = tiny.denoise((gain * levels + offset).astype(dtype), sigma and gain * sigma)
    assert restored.dtype == dtype
    assert_allclose((restored - float(offset)) / gain, tiny.denoise(levels, sigma), atol=0.51)


@pytest.mark.parametrize("sigma", [None, 0.1])
def test_repeated_and_constant_channels_count_for_nothing(tiny, sigma):
    grey = NOISY.clip(0, 1)
    restored = tiny.denoise(np.dstack([grey, grey, grey, np.ones_like(grey)]), sigma)
    assert_allclose(restored[..., 1], tiny.denoise(grey, sigma), atol=1e-4)
    assert_array_equal(restored[..., 3], 1)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(
    sides=st.tuples(st.integers(1, 9), st.integers(1, 9)),
    channels=st.sampled_from([(), (1,), (3,)]),
    dtype=st.sampled_from(["uint8", "uint16", "float16", "float32"]),
    spread=st.sampled_from([1, 256]),
    sigma=st.sampled_from([None, 30]),
)
def test_any_image_keeps_its_shape_type_and_range(tiny, sides, channels, dtype, spread, sigma):
    image = (255 - np.random.default_rng(0).integers(spread, size=sides + channels)).astype(dtype)
    original, restored = image.copy(), tiny.denoise(image, sigma)
    assert (restored.shape, restored.dtype) == (image.shape, image.dtype)
    assert image.min() <= restored.min() <= restored.max() <= image.max()
    assert_array_equal(image, original)


def test_the_eight_views_are_the_symmetries_of_a_square(tiny):
    restored = tiny.denoise(NOISY[:9, :12], 0.1, views=8)
    assert_allclose(tiny.denoise(np.rot90(NOISY[:9, :12]), 0.1, views=8), np.rot90(restored), 1e-4)


@pytest.mark.parametrize("sigma", [0.04, 0.2])
def test_the_noise_is_measured_beside_a_saturated_area(sigma):
    noisy = np.hstack([GREY + sigma * normal(*GREY.shape), np.ones_like(GREY)])
    assert _noise_level.estimate(noisy[None]) == pytest.approx(sigma, rel=0.06)


def test_inpainting_beats_biharmonic_and_keeps_known_pixels(model):
    clean, missing = skimage.data.brick()[:64, :64] / 255, normal(64, 64) > 0
    restored = model.inpaint(np.where(missing, np.nan, clean), missing)
    assert_array_equal(restored[~missing], clean[~missing])
    assert psnr(restored, clean) > psnr(restoration.inpaint_biharmonic(clean, missing), clean) + 0.5


@pytest.mark.on("tensorflow")
def test_a_wide_hole_takes_the_colour_around_it(tiny):
    image, missing = np.full((30, 31, 3), (10, 200, 90), "uint8"), np.zeros((30, 31), bool)
    missing[1:, :-2] = True
    assert_array_equal(tiny.inpaint(image * ~missing[..., None], missing), image)


@pytest.mark.parametrize(
    ("message", "method", "arguments"),
    [
        ("NaN", "denoise", ([[0, np.nan]],)),
        ("NaN", "inpaint", ([[0, np.inf, 1]], [[1, 0, 0]])),
        ("masked", "denoise", (np.ma.masked_less(GREY, 0.5),)),
        ("image.shape", "denoise", (COLOUR[None],)),
        ("image.shape", "denoise", (np.moveaxis(COLOUR, 2, 0),)),
        ("image.dtype", "denoise", (GREY * 1j,)),
        ("sigma", "denoise", (GREY, -1)),
        ("mask.shape", "inpaint", (GREY, GREY[1:] > 0)),
        ("must be true", "inpaint", (GREY, GREY)),
        ("leave some pixels", "inpaint", (GREY, GREY > -1)),
    ],
)
def test_bad_input_is_refused(tiny, message, method, arguments):
    with pytest.raises(ValueError, match=message):
        getattr(tiny, method)(*arguments)
