"""The tuning that adapts the network to real noise: its mathematics, and how it is stored."""

from pathlib import Path

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, signal
from support import array, normal

from keras_contrast.models import Denoiser

pytestmark = pytest.mark.on("torch")
BLOTCHES = ndimage.gaussian_filter(normal(72, 72, 3), 0.9, axes=(0, 1))


def tuned():
    model = Denoiser(6, 4, steps=3, noise_range=(0.05, 0.2), seed=0)
    for seed, weight in enumerate(model._tuning.weights):
        weight.assign((0.02 if seed < 5 else 0.2) * normal(*weight.shape, seed=seed))
    return model


def reference(x, guide, traits, plain, weights):
    """One plane through the formulas of the guide. Maps have a row of cells for each atom."""
    synthesis, analysis, thresholds, couplings, gains = (
        stack + offset.reshape(stack.shape) for stack, offset in zip(plain, weights, strict=False)
    )
    x, guide = x.astype("float64"), guide.astype("float64")
    features, hidden, by_traits, to_scales, guidance = weights[5:]

    def analyze(bank, image):
        return np.array([signal.correlate(image, atom[..., 0])[1::2, 1::2] for atom in bank])

    def synthesize(bank, z):
        spread = np.zeros((len(z), *np.add(x.shape, 3)))
        spread[:, 1::2, 1::2] = z
        return sum(
            signal.convolve(m, a[..., 0], "valid") for m, a in zip(spread, bank, strict=True)
        )

    def mixed(matrix, maps):
        return np.tensordot(matrix, maps, 1)

    def blurred(maps):
        bell = np.maximum(np.exp(-((np.arange(-7, 8) / 3) ** 2) / 2) - 0.1, 0)
        return ndimage.convolve(maps, np.outer(bell, bell)[None], mode="constant")

    own, guided = (abs(analyze(analysis[0], plane)) for plane in (x, guide))
    local = np.log1p(abs(mixed(features, np.vstack([own, guided]))))
    inside = analyze(np.full((1, 4, 4, 1), 1 / 16), np.ones_like(x))
    around = blurred(local[:12] * inside) / (blurred(inside) + 1e-3)
    state = mixed(hidden, np.vstack([local, around])) + (by_traits @ traits)[:, None, None]
    scales = np.exp(mixed(to_scales, state.clip(0))) / (1 + abs(mixed(guidance, guided)))
    z = np.zeros_like(own)
    for k in range(len(analysis)):
        u = gains[k][..., None] * z + analyze(analysis[k], x - synthesize(synthesis[k], z))
        threshold = abs(thresholds[k])[..., None] * scales / (1 + abs(mixed(couplings[k], abs(z))))
        z = np.sign(u) * np.maximum(abs(u) - threshold, 0)
    return synthesize(synthesis[0], z)


@pytest.mark.on("tensorflow", "jax")
def test_tiles_and_batches_follow_the_formulas():
    model, (x, guides), traits = tuned(), normal(2, 2, 18, 12), normal(2, 15, seed=1)
    plain, weights = (
        [array(values).astype("float64") for values in part]
        for part in (model._network._all_steps(), model._tuning.weights)
    )
    expected = [reference(*each, plain, weights) for each in zip(x, guides, traits, strict=True)]
    tensors = map(keras.ops.convert_to_tensor, (x[..., None], guides[..., None], traits))
    batch = model._network.reconstruct_tuned(model._tuning, *tensors)
    assert_allclose(array(batch)[..., 0], expected, atol=1e-4)
    tile = np.pad([x[0], guides[0], np.ones_like(x[0])], [(0, 0), (0, 6), (0, 12)])
    result = model._network.for_tiles(model._tuning)(tile, traits[0])
    assert_allclose(result[:18, :12], expected[0], atol=1e-4)


def test_it_acts_on_noise_that_is_not_white_and_on_no_other():
    model, plain = tuned(), Denoiser(6, 4, steps=3, seed=0)
    assert_array_equal(model.denoise(BLOTCHES, 0.3), plain.denoise(BLOTCHES, 0.3))
    assert np.abs(model.denoise(BLOTCHES) - plain.denoise(BLOTCHES)).max() > 0.01


@pytest.mark.eager
def test_it_survives_training_and_saving(tmp_path):
    model = tuned()
    model.trainable = True
    model.compile("adam")
    model.fit(BLOTCHES[None, :16, :16], verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    for after, before in zip(loaded._tuning.weights, tuned()._tuning.weights, strict=True):
        assert_array_equal(array(after), array(before))


def test_weights_from_before_it_existed_replace_it():
    model, path = tuned(), Path(__file__).parents[2] / "saved" / "denoiser.keras"
    model.load_weights(path)
    assert_array_equal(model.denoise(BLOTCHES), keras.saving.load_model(path).denoise(BLOTCHES))
