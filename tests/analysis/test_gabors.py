import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from keras_contrast.analysis.gabors import fit_gabors

pytestmark = pytest.mark.on("tensorflow")


def gabor(frequency=0.2, angle=1.0, phase=0.5, center=(6.0, 8.0), sigma=(1.8, 2.6)):
    y, x = np.mgrid[:14, :16] - np.reshape(center, (2, 1, 1))
    u, v = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    envelope = np.exp(-(u**2) / (2 * sigma[0] ** 2) - v**2 / (2 * sigma[1] ** 2))
    return envelope * np.cos(2 * np.pi * frequency * u + phase)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    st.floats(0.12, 0.38),
    st.floats(0.05, 3.1),
    st.floats(-3, 3),
    st.tuples(st.floats(3, 10), st.floats(3, 12)),
)
def test_recovers_planted_parameters(frequency, angle, phase, center):
    planted = 7 * gabor(frequency, angle, phase, center) + 2
    fits = fit_gabors([planted])
    assert fits.explained_variance[0] > 0.999
    found = np.concatenate([np.ravel(field) for field in fits[1:6]])
    assert_allclose(found, [frequency, angle, phase, *center, 1.8, 2.6], atol=0.02)
    assert_allclose(fits.fitted[0], planted, atol=0.02)


def test_noise_is_not_explained():
    noise = np.random.default_rng(0).normal(size=(6, 14, 16))
    assert fit_gabors(noise).explained_variance.max() < 0.2
    noisy = gabor() + 0.5 * gabor().std() * noise
    assert_allclose(fit_gabors(noisy).explained_variance, 0.8, atol=0.06)


def test_constant_filter():
    fits = fit_gabors([np.full((14, 16), 0.1), np.zeros((14, 16)), gabor() * 1e-12])
    assert_allclose(fits.explained_variance, [0, 0, 1], atol=1e-4)
    assert np.isnan(fits.frequency).tolist() == [True, True, False]
    assert_allclose(fits.fitted[0], 0.1)


def test_colour_is_fitted_by_luminance():
    green = gabor()[None, ..., None] * [0, 1, 0]
    assert_allclose(fit_gabors(green).fitted[0], 0.587 * gabor(), atol=1e-3)
    assert_allclose(fit_gabors(green[..., 1:2]).fitted[0], gabor(), atol=1e-3)


@pytest.mark.parametrize("shape", [(9, 9), (2, 9, 9, 2), (2, 2, 9), (0, 9, 9)])
def test_bad_shape(shape):
    with pytest.raises(ValueError, match=r"Received: filters\.shape="):
        fit_gabors(np.ones(shape))


def test_nan():
    with pytest.raises(ValueError, match="must be finite"):
        fit_gabors(np.full((1, 5, 5), np.nan))
