"""`estimate_noise` against noise that is known, and the `NoiseModel` that it returns."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from support import normal

from keras_contrast import data, plots
from keras_contrast.models import NoiseModel, estimate_noise
from keras_contrast.models.denoiser import _noise_model

pytestmark = pytest.mark.on("torch")
COLOUR = data.sample_photographs(grey=False)[0][20:212, 130:322].astype("float64")
GREY = COLOUR.mean(2)


def deviations_at(noise, levels, channel=0):
    return np.interp(levels, noise.levels[channel], noise.deviations[channel])


@pytest.mark.parametrize("sigma", [0.04, 0.2])
def test_white_noise_is_measured_beside_a_saturated_area(sigma):
    noise = estimate_noise(np.hstack([GREY + sigma * normal(*GREY.shape), np.ones_like(GREY)]))
    assert_allclose(noise.deviations, sigma, rtol=0.06)
    assert str(noise) == f"white noise, σ = {noise.deviations[0, 0]:.3g}"


def test_photon_noise_grows_as_a_root():
    noise = estimate_noise(np.random.default_rng(0).poisson(100 * GREY))
    assert_allclose(deviations_at(noise, [16, 36, 64]), [4, 6, 8], rtol=0.12)


def test_each_channel_has_its_own_level():
    noise = estimate_noise(COLOUR + [0.03, 0.06, 0.15] * normal(*COLOUR.shape))
    assert_allclose(np.median(noise.deviations, 1), [0.03, 0.06, 0.15], rtol=0.15)


def test_the_spectrum_is_that_of_the_filter():
    taps = np.array([1, 4, 1]) / 18**0.5
    errors = ndimage.convolve(normal(*GREY.shape), np.outer(taps, taps))
    noise = estimate_noise(GREY + 0.08 * errors)
    assert noise.correlation == pytest.approx(8 / 18, abs=0.1)
    assert np.median(noise.deviations) == pytest.approx(0.08, rel=0.1)


@pytest.mark.parametrize("shape", [(64, 24, 24, 1), (4, 9216), (9216, 1)])
def test_small_pictures_and_thin_strips_add_up(shape):
    noise = estimate_noise(0.1 * normal(*shape))
    assert np.median(noise.deviations) == pytest.approx(0.1, rel=0.1)


def test_json_keeps_everything():
    noise = estimate_noise([COLOUR[:40] + 0.1 * normal(40, 192, 3), COLOUR[:17, :30]])
    for name, values in vars(NoiseModel.from_json(noise.to_json())).items():
        assert_array_equal(values, getattr(noise, name))
    for text in ("", "[1]", '{"levels": [[0, 1]]}'):
        with pytest.raises(ValueError, match="to_json"):
            NoiseModel.from_json(text)
    with pytest.raises(ValueError, match="rising `levels`"):
        dataclasses.replace(noise, levels=-noise.levels)


def test_stabilized_photon_noise_is_even_and_comes_back_unbiased():
    levels = np.geomspace(1, 400, 40)[None]
    noise = NoiseModel(levels, levels**0.5, [[1]], np.ones((1, 9)), 0 * levels)
    counts = np.random.default_rng(0).poisson([[[8]], [[50]], [[200]]], (3, 40_000, 1))
    planes = _noise_model.stabilized(noise, counts)
    assert_allclose(planes.std(2), 1, rtol=0.05)
    means = _noise_model.restored(noise, planes.mean(2, keepdims=True), counts[:, :1])
    assert_allclose(means.ravel(), counts.mean((1, 2)), atol=0.03)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    shape=st.tuples(st.integers(14, 40), st.integers(14, 40), st.integers(1, 5)),
    rates=st.lists(st.sampled_from([0, 0.003, 0.3, 50]), min_size=5, max_size=5),
    gain=st.sampled_from([1e-9, 1, 1e9]),
)
def test_any_counts_give_a_valid_model(shape, rates, gain):
    counts = gain * np.random.default_rng(0).poisson(rates[: shape[2]], shape)
    noise = estimate_noise(counts)
    assert not noise.deviations[np.ptp(counts, axis=(0, 1)) == 0].any()
    assert noise.deviations.max() <= 2 * np.ptp(counts)


def test_the_plot_shows_the_curve_through_its_points():
    noise = estimate_noise(GREY + 0.1 * normal(*GREY.shape))
    panel = plots.noise_curves(noise).axes[0]
    assert_array_equal(panel.lines[0].get_ydata(), noise.deviations[0])
    assert panel.collections[0].get_offsets()[:, 1].mean() == pytest.approx(0.1, rel=0.1)


@pytest.mark.parametrize(
    ("message", "images"),
    [("one number of channels", [GREY, COLOUR]), ("one number", []), ("NaN", GREY * np.nan)],
)
def test_bad_input_is_refused(message, images):
    with pytest.raises(ValueError, match=message):
        estimate_noise(images)
