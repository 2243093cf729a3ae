"""Sparse pre-training finds the penalty, the label weight and the origin of its input."""

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import array, normal

from keras_contrast.layers import LinearEncoder, LISTAEncoder, TanhEncoder
from keras_contrast.training import Pretraining, pretrain
from keras_contrast.training._checkpoints import Checkpoints
from keras_contrast.training._pretraining.sparse import SparseLearner

OFFSET = np.float32([0, 20])


def learn(encoder, x, y=None, **settings):
    encoder.build((None, None, None, x.shape[-1]))
    checkpoints, convolutional = Checkpoints(None), x.shape[1:3] != encoder.kernel_size
    learner = SparseLearner(encoder, Pretraining(**settings), convolutional, checkpoints, 0, 0)
    learner.learn("phase", x, y, None if y is None else 2)
    return checkpoints.histories()["phase"]


@pytest.mark.on("torch")
@pytest.mark.eager
def test_a_constant_in_one_channel_leaves_the_atoms_of_another_alive():
    encoder = LISTAEncoder(8, 3, connections=1, seed=0)
    history = learn(encoder, normal(16, 6, 6, 2) + OFFSET, l1=2.0, epochs=1, max_iterations=20)
    assert history["dead_atoms"] == [0]


@pytest.mark.on("torch")
@pytest.mark.eager
def test_a_bias_takes_up_the_mean():
    x, codes = normal(32, 3, 3, 2), []
    for offset in (0, OFFSET):
        learn(encoder := TanhEncoder(4, 3, seed=0), x + offset, epochs=2, max_iterations=2)
        codes.append(array(encoder(x + offset)))
    assert_allclose(*codes, atol=1e-4)


@pytest.mark.on("torch")
def test_by_default_large_patches_get_sparse_codes_and_a_label_term_that_counts():
    y = np.arange(512) % 2
    x = normal(512, 5, 5, 32) + normal(2, 5, 5, 32, seed=1)[y] / 10
    options = {"epochs": 5, "batch_size": 32, "max_iterations": 10}
    default, faint = (
        learn(LISTAEncoder(32, 5, seed=0), x, y, discriminative_weight=weight, **options)
        for weight in (None, 1.0)
    )
    assert default["sparsity"][-1] == pytest.approx(0.85, abs=0.03)
    assert default["accuracy"][-1] > faint["accuracy"][-1] + 0.02


@pytest.mark.on("tensorflow")
def test_the_label_term_leaves_the_codes_able_to_reconstruct():
    y = np.arange(512) % 2
    codes = normal(512, 32) * (normal(512, 32, seed=1) > 1)
    x = (codes @ normal(32, 800, seed=2)).reshape(512, 5, 5, 32)
    options = {"epochs": 6, "batch_size": 16, "max_iterations": 10, "discriminative_weight": 200}
    without, with_labels = (
        learn(LISTAEncoder(32, 5, seed=0), x, labels, **options)["reconstruction"][-1]
        for labels in (None, y)
    )
    assert with_labels < 1.3 * without


@pytest.mark.on("torch")
def test_a_dilated_encoder_learns_from_the_pixels_that_it_will_see():
    # Next to each other, pixels differ across alone. Two apart, they differ downwards alone.
    x = normal(8, 6, 1, 1).repeat(2, 1) + np.tile([1.0, -1.0], 6)[:, None]
    encoder = LinearEncoder(1, 2, dilation_rate=2)
    pretrain(keras.Sequential([encoder]), x, method="kmeans", patches=200, verbose=0)
    kernel = array(encoder.kernel)[..., 0, 0]
    assert_allclose(kernel / kernel[0, 0], [[1, 1], [-1, -1]], atol=1e-3)
