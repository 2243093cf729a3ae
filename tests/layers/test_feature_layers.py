"""The layers of `feature_network` and their kin, against float64 formulas."""

from unittest import mock

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose
from PIL import Image
from scipy.linalg import sqrtm
from support import array, assert_matches, normal

from keras_contrast import data, layers
from keras_contrast._batches.reservoir import sample_windows
from keras_contrast._ops import resizing
from keras_contrast.layers import invariant_projection

IMAGES = data.sample_textures(12, per_class=6)[0] * [1.0, 0.5, 0.2] + 0.02 * normal(18, 12, 12, 3)
IMAGES = IMAGES.astype("float32")
sides = st.integers(1, 12)


def patches_of(x, size):
    windows = np.moveaxis(sliding_window_view(x, size, (1, 2)), 3, 5)
    return windows.reshape(*windows.shape[:3], -1)


def test_patch_whitening_equals_whitening_each_patch():
    def centred(x):
        patches = patches_of(np.float64(x), (3, 2))
        return patches - patches.mean(3, keepdims=True)

    def normalized(x):
        return centred(x) / np.sqrt(centred(x).var(3, keepdims=True) + 0.05 * centred(IMAGES).var())

    rows = normalized(IMAGES).reshape(-1, 18)
    covariance = np.cov(rows.T, bias=True)
    matrix = np.linalg.inv(sqrtm(covariance + 0.2 * covariance.trace() / 18 * np.eye(18)))
    matrix /= ((rows - rows.mean(0)) @ matrix).std()
    (layer := layers.PatchWhitening((3, 2), ridge=0.2, floor=0.05)).adapt(IMAGES)
    assert_matches(layer, IMAGES[:2], lambda x: (normalized(x) - rows.mean(0)) @ matrix)


def test_patch_whitening_ignores_units_and_offset_and_bears_flat_images():
    outputs = []
    for x in (IMAGES, 255 * IMAGES + 1000):
        (layer := layers.PatchWhitening(3)).adapt(x)
        outputs.append(array(layer(x)))
        assert_allclose(array(layer(0 * x + 200.37))[0, 0, 0], array(layer.bias), atol=1e-3)
    assert_allclose(*outputs, atol=2e-3)


def test_patch_whitening_keeps_the_strongest_components():
    x = normal(50, 6, 6, 3) * np.float32([1, 30, 10]) + 5
    (layer := layers.PatchWhitening(1, 2, normalize=False, ridge=1e-9)).adapt(iter([x[:9], x[9:]]))
    y = array(layer(x)).reshape(-1, 2)
    assert_allclose(y.T @ y / len(y), np.eye(2), atol=1e-4)
    assert np.abs(array(layer.kernel)[0, 0, 0]).max() < 1e-3


def test_idle_channels_do_not_change_the_whitening_of_a_few_samples():
    x, unseen = normal(5, 1, 1, 8), normal(3, 1, 1, 8, seed=1)
    outputs = []
    for idle in (0, 200):
        padding = [(0, 0)] * 3 + [(0, idle)]
        (layer := layers.PatchWhitening(1, 4, normalize=False, ridge=1.0)).adapt(np.pad(x, padding))
        outputs.append(np.abs(array(layer(np.pad(unseen, padding)))))
    assert_allclose(*outputs, atol=1e-4)


def test_standardised_whitening_ignores_each_channels_units():
    outputs = []
    for x in (IMAGES, IMAGES * np.float32([1, 3, 9])):
        (layer := layers.PatchWhitening(1, normalize=False, standardize=True, floor=1e-9)).adapt(x)
        outputs.append(array(layer(x)))
    assert_allclose(*outputs, atol=1e-4)


def test_windows_are_sampled_evenly_and_keep_their_labels():
    batches = ((np.full((2, 9, 9, 1), label), np.full(2, label)) for label in range(40))
    windows, labels = sample_windows(batches, (2, 3), 1000, np.random.default_rng(0))
    assert windows.shape == (1000, 2, 3, 1)
    assert (labels == windows.T).all()
    assert np.abs(np.bincount(labels // 10) - 250).max() < 45


def test_rectifier_and_power():
    x = normal(3, 7)
    both = lambda x: np.maximum(np.concatenate([x, -x], 1) - 0.4, 0)  # noqa: E731
    assert_matches(layers.TwoSidedRectifier(0.4), x, both)
    assert_matches(layers.TwoSidedRectifier(0.4, power=2), x, lambda x: both(x) ** 2)
    assert_matches(layers.TwoSidedRectifier(0.4, power=4), x / 2, lambda x: both(x) ** 4)
    for power in (0.5, 0.3):
        root = lambda x, p=power: np.sign(x) * ((np.abs(x) + 0.01) ** p - 0.01**p)  # noqa: E731
        assert_matches(layers.PowerNorm(power, epsilon=0.01), x * (x < 1), root)


@given(sides, sides)
@pytest.mark.on("tensorflow")
def test_pooling_of_any_size(height, width):
    x = normal(2, height, width, 2)
    down, across = ((np.arange(side) + 0.5) / side for side in (height, width))
    cell = np.exp(-np.add.outer((3 * down - 2.5) ** 2, (2 * across - 0.5) ** 2) / (2 * 0.4**2))
    expected = np.einsum("nhwc,hw->nc", x, cell / cell.sum())
    assert_allclose(array(layers.GaussianPool((3, 2), 0.4)(x))[:, 2, 0], expected, atol=1e-5)

    def bins(side, count):
        return [slice(i * side // count, -(-(i + 1) * side // count)) for i in range(count)]

    levels = (2, 4, 3, 1)
    maxima = [
        x[:, i, j].max((1, 2)) for n in levels for i in bins(height, n) for j in bins(width, n)
    ]
    assert_allclose(array(layers.PyramidMaxPool(levels)(x)), np.concatenate(maxima, 1))


def test_a_lone_grey_image_is_not_taken_for_a_batch():
    images = keras.Input((None, None, 1))
    with pytest.raises(ValueError, match=r"image\[None\]"):
        keras.Model(images, layers.BoundedResizing(4, 2)(images))(normal(6, 6, 1))


@pytest.mark.parametrize(("shape", "bounded"), [((30, 7), (9, 7)), ((2, 13), (5, 9))])
def test_resizing_is_pillows(shape, bounded):
    x = normal(*shape)
    expected = Image.fromarray(x).resize(bounded[::-1], Image.Resampling.BILINEAR)
    y = layers.BoundedResizing(9, 5)(x[None, ..., None])
    assert_allclose(array(y)[0, ..., 0], expected, atol=1e-5)


@pytest.mark.parametrize(("own", "for_this_fit"), [(0.02, None), (5.0, 0.02)])
def test_invariant_projection_follows_its_formula(own, for_this_fit):
    first = np.float64(normal(40, 5))
    second = first + normal(40, 5, seed=1) * [2, 1, 0.1, 0, 0]
    (layer := layers.InvariantProjection(8, ridge=own)).adapt(first, second, ridge=for_this_fit)
    changes = (first - second).T @ (first - second) / 80
    floor = 0.02 * (first.var(0) + second.var(0)).sum() / 2
    assert_matches(layer, normal(3, 5), lambda x: x @ np.linalg.inv(np.eye(5) + changes / floor))
    x = normal(3, 7)
    assert_allclose(layer.restore(np.hstack([array(layer(x[:, :5])), x[:, 5:]])), x, atol=1e-3)


@pytest.mark.parametrize("exemplars", [30, 40])
def test_exemplar_similarity_follows_its_formula(exemplars):
    def unit(x):
        return x / np.linalg.norm(x, axis=1, keepdims=True)

    samples = np.float64(normal(30, 9)) * np.arange(1, 10) + 3
    (layer := layers.ExemplarSimilarity(exemplars, components=5)).adapt(samples)
    rows = unit(samples - samples.mean(0))
    basis = np.linalg.svd(rows)[2][:5].T
    stored = unit(rows @ basis)
    cap = max(
        np.median(np.sort(stored @ stored.T)[:, -2]),
        1.8 * np.sqrt(np.mean((stored @ stored.T) ** 2)),
    )

    def formula(x):
        cosines = unit((x - samples.mean(0)) @ basis) @ stored.T
        capped, rms = np.minimum(cosines, cap), np.sqrt(np.mean(cosines**2, 1))
        excess = capped - np.minimum(1.5 * rms, 0.8 * capped.max(1))[:, None]
        return np.pad(unit(excess.clip(0)), [(0, 0), (0, exemplars - 30)])

    assert_matches(layer, np.float32([*samples[:2], *(5 * normal(2, 9, seed=1))]), formula)


def test_exemplar_similarity_gives_each_point_of_a_cluster_its_own_cluster():
    cluster = np.arange(60) % 2
    x = np.float32(normal(60, 8) + 20 * cluster[:, None])
    (layer := layers.ExemplarSimilarity(30)).adapt(x[:30])
    assert ((array(layer(x)) > 0) == (cluster[:, None] == cluster[:30])).all()


@pytest.mark.on("tensorflow")
def test_exemplar_similarity_needs_vectors_that_vary():
    layer = layers.ExemplarSimilarity(4)
    with pytest.raises(ValueError, match="never adapted"):
        layer(normal(2, 3))
    for message, rows in (("all alike", np.ones((5, 3))), ("of 3 values", normal(5, 2))):
        with pytest.raises(ValueError, match=message):
            layer.adapt(rows)


@pytest.mark.parametrize("per_image", [True, False])
def test_shifts_move_whole_images_in_training_only(per_image):
    x = np.tile(normal(1, 5, 4, 2), (200, 1, 1, 1))
    layer = layers.RandomShift(1, per_image=per_image, seed=0)
    assert (array(layer(x)) == x).all()
    options = patches_of(np.pad(x[:1], [(0, 0), (1, 1), (1, 1), (0, 0)]), (5, 4)).reshape(9, -1)
    matches = (array(layer(x, training=True)).reshape(200, 1, -1) == options).all(2)
    assert matches.any(1).all()
    assert matches.any(0).sum() == (9 if per_image else 1)


def test_patch_whitening_is_refused_until_it_is_adapted():
    layer, x = layers.PatchWhitening(2), normal(3, 5, 5, 1)
    with pytest.raises(ValueError, match="never adapted"):
        layer(x)
    layer.adapt(x)
    layer(x)


@pytest.mark.on("tensorflow")
def test_invariant_projection_adapts_to_many_pairs_in_bounded_memory(monkeypatch):
    sides, eigh = [], np.linalg.eigh
    monkeypatch.setattr(np.linalg, "eigh", lambda matrix: sides.append(len(matrix)) or eigh(matrix))
    monkeypatch.setattr(invariant_projection, "_MOST_PAIRS", 100)
    layer, first = layers.InvariantProjection(1), normal(1000, 2)
    layer.adapt(first, first * [1, -1])
    assert sides == [100]
    assert_allclose(array(layer(np.float32([[3, 4]]))), [[3, 0]], atol=0.01)


@given(sides, sides, sides, sides)
def test_long_sides_are_resized_as_short_ones_are(height, width, new_height, new_width):
    x, size = normal(2, height, width, 2), (new_height, new_width)
    expected = resizing.resize(x, size)
    with mock.patch.object(resizing, "_DENSE", 0):
        assert_allclose(resizing.resize(x, size), expected, atol=1e-5)
        assert_allclose(array(resizing.resize(keras.ops.array(x), size)), expected, atol=1e-5)
