"""`denoise` and `inpaint`, with the shipped weights."""

import io

import keras
import numpy as np
import pytest
import skimage.data
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageDraw
from scipy import ndimage
from skimage import restoration
from support import array, normal

from keras_contrast import data
from keras_contrast.models import Denoiser, NoiseModel, estimate_noise, pretrained_denoiser
from keras_contrast.models.denoiser import _adaptive_lista, _planes, _restoration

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


def correlated(*shape, seed=0):
    noise = ndimage.gaussian_filter(normal(*shape, seed=seed), 0.9, axes=(0, 1))
    return noise / noise.std()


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
    assert psnr(model.denoise(GREY, views=1)) > 40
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
def test_new_sizes_are_not_compiled_and_match_the_model(tiny, monkeypatch):
    noisy = NOISY[:21, :30]
    expected = array(tiny([noisy[None, ..., None], np.float32([0.1])]))[0, ..., 0]
    assert_allclose(tiny.denoise(noisy, 0.1, views=1), expected, atol=1e-5)
    if keras.backend.backend() != "torch":
        monkeypatch.setattr(_adaptive_lista, "_reconstruct", None)
        tiny.denoise(NOISY[:50, :71], 0.1)


def test_tiles_leave_no_seams(model, monkeypatch):
    whole = model.denoise(NOISY, 0.1, views=1)
    monkeypatch.setattr(_planes, "_SIDES", (64,))
    assert 0 < np.abs(model.denoise(NOISY, 0.1, views=1) - whole).max() < 3 / 255


def test_the_parts_of_a_large_picture_leave_no_seams(tiny, monkeypatch):
    noisy = np.tile(GREY[:32], 4) + 0.1 * correlated(32, 384)
    whole = tiny.denoise(noisy, views=1)
    monkeypatch.setattr(_restoration, "_PART", 256)
    assert 0 < np.abs(tiny.denoise(noisy, views=1) - whole).max() < 1 / 255


def test_no_channel_ends_worse_than_it_began(model):
    noisy = COLOUR + [0.01, 0.01, 0.15] * normal(*COLOUR.shape)
    before, after = (np.std(x - COLOUR, (0, 1)) for x in (noisy, model.denoise(noisy, views=1)))
    assert (after < [1, 1, 0.3] * before).all()


@pytest.mark.parametrize("sigma", [None, 30])
def test_faint_noise_goes_on_both_sides_of_a_huge_step(model, sigma):
    clean = np.where(np.arange(96) < 48, 1000, 40_000) + 100 * GREY
    noisy = np.uint16(clean + 30 * normal(96, 96))
    assert np.std(model.denoise(noisy, sigma, views=1) - clean) < 13


@pytest.mark.parametrize("kind", ["clipped", "bare", "photons"])
def test_noisy_dots_on_black_are_no_drawing(model, kind):
    seeds = np.random.default_rng(0).random((96, 96)) < 0.002
    dots = ndimage.gaussian_filter(seeds * 1.0, 3) * 56
    if kind == "photons":
        clean = 0.05 + 20 * dots
        noisy = np.random.default_rng(0).poisson(clean) * 1.0
    else:
        floor = {"clipped": 10, "bare": 40}[kind]
        clean, noisy = ((200 * dots - floor + s * normal(96, 96)).clip(0) for s in (0, 10))
    restored = model.denoise(noisy, views=1)
    assert psnr(restored, clean) > psnr(noisy, clean) + 3
    assert restored.mean() == pytest.approx(noisy.mean(), rel=0.05)


@pytest.mark.parametrize("fill", [0, 65_535, -9999])
@pytest.mark.parametrize("shape", ["band", "corner"])
def test_a_border_changes_nothing(model, fill, shape):
    rows, columns = np.indices(GREY.shape)
    border = columns < 14 if shape == "band" else rows + columns < 52
    restored = model.denoise(np.where(border, fill, 2000 + 1000 * NOISY), views=1)
    assert_array_equal(restored[border], fill)
    assert psnr((restored[~border] - 2000) / 1000, GREY[~border]) > psnr(NOISY) + 7.5


@pytest.mark.parametrize(("zoom", "gain"), [(1.5, 7), (3, 5)])
def test_an_enlarged_picture_is_denoised(model, zoom, gain):
    clean, noisy = (ndimage.zoom(x[:64, :64], zoom) for x in (GREY, NOISY))
    assert psnr(model.denoise(noisy, views=1), clean) > psnr(noisy, clean) + gain


def test_an_exact_model_of_smooth_noise_spares_the_detail(model):
    spectrum = 3.2 * np.exp(-2 * (0.9 * np.pi * NoiseModel.frequencies) ** 2) + 0.02
    noise = NoiseModel([[0, 1]], [[0.05, 0.05]], [[1]], [spectrum], [[0, 0]])
    noisy = GREY + 0.05 * correlated(96, 96)
    assert psnr(model.denoise(noisy, noise=noise, views=1)) > psnr(noisy) + 2.5


@pytest.mark.parametrize("quality", [75, 90])
def test_a_noisy_jpeg_needs_no_sigma(model, quality):
    file, noisy = io.BytesIO(), GREY + 0.05 * normal(*GREY.shape)
    Image.fromarray(np.uint8(255 * noisy.clip(0, 1) + 0.5)).save(file, "JPEG", quality=quality)
    noisy = np.asarray(Image.open(file)) / 255
    assert psnr(model.denoise(noisy, views=1)) > psnr(model.denoise(noisy, 0.05, views=1)) - 0.3


@pytest.mark.parametrize("side", [9, 32, 56])
def test_clean_thumbnails_stay_clean(model, side):
    for photograph in (skimage.data.astronaut(), skimage.data.camera(), skimage.data.coffee()):
        small = np.asarray(Image.fromarray(photograph).resize((side, side)))
        assert np.std(model.denoise(small, views=1) - 1.0 * small) < 2.55


@pytest.mark.parametrize("sigma", [None, 0.1])
@pytest.mark.parametrize("alpha", [GREY > 0.5, GREY.T, np.linspace(0, 1, 96) + 0 * GREY])
def test_alpha_is_no_colour(tiny, sigma, alpha):
    noisy = (COLOUR + 0.1 * normal(*COLOUR.shape)).clip(0, 1)
    restored = tiny.denoise(np.dstack([noisy, alpha]), sigma)
    assert_array_equal(restored[..., 3], alpha)
    assert_allclose(restored[..., :3], tiny.denoise(noisy, sigma), atol=1e-5)


def test_a_noisy_fourth_channel_is_no_alpha(tiny):
    noise = 0.1 * normal(48, 48, 4)
    assert (tiny.denoise(noise).std((0, 1)) < 0.09).all()


def test_a_channels_first_model_takes_its_own_layout(tiny):
    noisy, first = COLOUR[:48, :48], Denoiser(16, 4, steps=2, data_format="channels_first")
    planes, missing = np.moveaxis(noisy, 2, 0), normal(48, 48) > 2
    assert_allclose(np.moveaxis(first.denoise(planes, 0.1), 0, 2), tiny.denoise(noisy, 0.1))
    assert_allclose(first.denoise(noisy, 0.1), tiny.denoise(noisy, 0.1))
    assert_allclose(np.moveaxis(first.inpaint(planes, missing), 0, 2), tiny.inpaint(noisy, missing))


@pytest.mark.parametrize("sigma", [None, 0.1])
def test_a_red_pixel_in_a_grey_picture_costs_nothing(model, sigma):
    noisy = np.dstack([NOISY] * 3)
    noisy[5, 5] = 1, 0, 0
    restored, grey = (model.denoise(x, sigma, views=1)[20:] for x in (noisy, NOISY))
    assert psnr(restored, GREY[20:, :, None]) > psnr(grey, GREY[20:]) - 0.1


def test_blotchy_noise_goes_with_the_model_of_another_picture(model):
    other = COLOUR[::-1] + 0.05 * correlated(96, 96, 3, seed=1)
    noisy = COLOUR + 0.05 * correlated(96, 96, 3)
    restored = model.denoise(noisy, noise=estimate_noise(other), views=1)
    assert psnr(restored, COLOUR) > psnr(model.denoise(noisy, 0.05, views=1), COLOUR) + 2
    assert_allclose(restored.mean((0, 1)), noisy.mean((0, 1)), atol=1 / 255)
    with pytest.raises(ValueError, match="not both"):
        model.denoise(noisy, 0.05, noise=estimate_noise(other))
    with pytest.raises(ValueError, match="with 1 channels"):
        model.denoise(GREY, noise=estimate_noise(other))


def test_a_tone_curve_does_not_darken_the_result(model):
    light = 0.02 + 0.1 * COLOUR**2.2
    clean, noisy = (x.clip(0) ** (1 / 2.2) for x in (light, light + 0.03 * correlated(96, 96, 3)))
    darkening = np.mean(clean - noisy)
    assert abs(np.mean(clean - model.denoise(noisy, views=1))) < darkening / 2 > 0.005


@pytest.mark.parametrize(
    "light",
    [1 + 10 * COLOUR, 1 + 10 * GREY, 200 * (GREY - 0.7).clip(0)],
    ids=["rgb", "grey", "dark"],
)
def test_counted_photons_keep_their_mean(model, light):
    counts = np.random.default_rng(0).poisson(light).astype("float32")
    assert model.denoise(counts, views=1).mean() == pytest.approx(counts.mean(), rel=0.01)


def test_the_shipped_tuning_gains_where_a_camera_has_damped_the_finest_noise(model):
    clean, untuned = ndimage.zoom(COLOUR[16:80, 16:80], (2, 2, 1)), Denoiser()
    blotches = ndimage.gaussian_filter(normal(128, 128, 3, seed=1), 2, axes=(0, 1))
    noisy = clean + 0.02 * correlated(128, 128, 1) + 0.15 * blotches
    untuned._network.set_weights(model._network.get_weights())
    ours, theirs = (psnr(m.denoise(noisy, views=1), clean) for m in (model, untuned))
    assert ours > theirs + 0.15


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
        ("channels last", "denoise", (np.zeros((3, 48, 48)),)),
        ("in the units of `image`", "denoise", (NOISY, 25)),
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
