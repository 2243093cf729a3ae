"""Training on the two devices that conftest.py makes of the CPU."""

import contextlib

import keras
import numpy as np
import pytest
from catalogue import LABELS, MODELS, PATCHES
from numpy.testing import assert_allclose
from support import BACKEND

from keras_contrast import layers, models

# Keras has no data parallelism on PyTorch.
pytestmark = [pytest.mark.slow, pytest.mark.on("tensorflow", "jax")]
if BACKEND == "tensorflow":
    import tensorflow as tf


@pytest.fixture(scope="module")
def distribution():
    if BACKEND == "tensorflow":
        return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    parallel = keras.distribution.DataParallel(devices=keras.distribution.list_devices("cpu"))
    assert parallel.device_mesh.devices.size == 2
    return parallel


def dpsd():
    encoder = layers.LISTAEncoder(6, 3, seed=0, kernel_regularizer="l2")
    return models.DPSD(encoder, 2, l1=4.0, max_iterations=10, seed=0)


def recognizer():
    stage = models.Stage(
        layers.LISTAEncoder(4, 3, seed=0, implementation="fourier"),
        layers.MaxPool(2),
        normalization=layers.LocalContrastNorm(3),
        lambda_l1=0.5,
    )
    return models.Recognizer([stage], 2, seed=0)


# Models that draw no noise, with every kind of penalty.
DETERMINISTIC = {"DPSD": dpsd, "Recognizer": recognizer}


def train(create, scope, y, **options):
    # Plain SGD, because Adam would hide a wrongly scaled gradient.
    with scope:
        model = create()
        model.compile(keras.optimizers.SGD(0.02), **options)
        weights = np.linspace(0.5, 1.5, len(PATCHES))
        history = model.fit(
            PATCHES, y, sample_weight=weights, batch_size=8, epochs=2, shuffle=False, verbose=0
        )
    return model, history.history


@pytest.mark.parametrize("name", DETERMINISTIC)
def test_two_devices_match_one(name, distribution):
    alone, alone_history = train(DETERMINISTIC[name], contextlib.nullcontext(), LABELS)
    shared, shared_history = train(DETERMINISTIC[name], distribution.scope(), LABELS)
    for metric, values in alone_history.items():
        assert_allclose(shared_history[metric], values, 1e-4, err_msg=metric)
    for ours, theirs in zip(shared.get_weights(), alone.get_weights(), strict=True):
        assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.compiled
@pytest.mark.parametrize("name", [name for name in MODELS if name not in DETERMINISTIC])
def test_every_other_model_trains(name, distribution):
    create, y = MODELS[name]
    model, history = train(create, distribution.scope(), y)
    assert int(model.optimizer.iterations.numpy()) == 4
    # The denoiser's loss is an estimate, which may fall below zero.
    assert np.abs(history["loss"]).min() > 0
    assert all(np.isfinite(weight).all() for weight in model.get_weights())


class Repeats(keras.metrics.Mean):
    """How the reference logits of the second device differ from those of the first."""

    def update_state(self, y, logits, sample_weight=None):
        noise = logits[logits.shape[0] // 2 :]
        if BACKEND == "tensorflow" and not tf.distribute.in_cross_replica_context():
            difference = noise - tf.distribute.get_replica_context().all_reduce("mean", noise)
        else:
            difference = noise[: noise.shape[0] // 2] - noise[noise.shape[0] // 2 :]
        super().update_state(keras.ops.abs(difference))


@pytest.mark.parametrize("reference", ["gaussian", "marginals"])
def test_the_devices_draw_different_noise(reference, distribution):
    with distribution.scope():
        model = models.ContrastiveNoise(4, "tanh", reference=reference, seed=0)
        model.compile("sgd", metrics=[Repeats(name="difference")])
        history = model.fit(PATCHES.reshape(-1, 4), epochs=2, batch_size=64, verbose=0).history
    assert min(history["difference"]) > 0.01
    assert np.isfinite(history["loss"]).all()
