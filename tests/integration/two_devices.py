"""Run as a script by test_distribution.py, as devices must be set up before anything else."""

import contextlib

import keras
import numpy as np
from numpy.testing import assert_allclose

import keras_contrast as kc

if keras.backend.backend() == "tensorflow":
    import tensorflow as tf

    halves = [tf.config.LogicalDeviceConfiguration()] * 2
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], halves)
    distribution = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    assert distribution.num_replicas_in_sync == 2
else:
    distribution = keras.distribution.DataParallel(devices=keras.distribution.list_devices("cpu"))
    assert distribution.device_mesh.devices.size == 2

X = np.random.default_rng(0).normal(size=(32, 8, 8, 1)).astype("float32")
Y, WEIGHTS = np.arange(32) % 3, np.linspace(0.5, 1.5, 32)


def dpsd():
    encoder = kc.layers.LISTAEncoder(6, 3, seed=0, kernel_regularizer="l2")
    return kc.models.DPSD(encoder, 3, l1=4.0, max_iterations=10, seed=0)


def recognizer():
    stage = kc.models.Stage(
        kc.layers.LISTAEncoder(4, 3, seed=0, implementation="fourier"),
        kc.layers.MaxPool(2),
        normalization=kc.layers.LocalContrastNorm(3),
        lambda_l1=0.5,
    )
    return kc.models.Recognizer([stage], 3, seed=0)


def train(create, scope, *labels):
    # Plain SGD, because Adam would hide a wrongly scaled gradient.
    with scope:
        model = create()
        model.compile(keras.optimizers.SGD(0.02))
        history = model.fit(
            X, *labels, sample_weight=WEIGHTS, batch_size=16, epochs=2, shuffle=False, verbose=0
        )
    return model, history.history


for create in (dpsd, recognizer):
    alone, alone_history = train(create, contextlib.nullcontext(), Y)
    shared, shared_history = train(create, distribution.scope(), Y)
    for name, values in alone_history.items():
        assert_allclose(shared_history[name], values, 1e-4, err_msg=name)
    for ours, theirs in zip(shared.get_weights(), alone.get_weights(), strict=True):
        assert_allclose(ours, theirs, atol=1e-4)

with distribution.scope():
    model = kc.models.ContrastiveNoise(4, "tanh", reference="marginals", seed=0)
    model.compile("adam")
    history = model.fit(X.reshape(-1, 4), batch_size=64, verbose=0).history
    assert np.isfinite(history["loss"]).all()


class Repeats(keras.metrics.Mean):
    """How the reference logits of the second device differ from those of the first."""

    def update_state(self, y, logits, sample_weight=None):
        noise = logits[logits.shape[0] // 2 :]
        if keras.backend.backend() == "tensorflow" and not tf.distribute.in_cross_replica_context():
            context = tf.distribute.get_replica_context()
            difference = noise - context.all_reduce("mean", noise)
        else:
            difference = noise[: noise.shape[0] // 2] - noise[noise.shape[0] // 2 :]
        super().update_state(keras.ops.abs(difference))


with distribution.scope():
    model = kc.models.ContrastiveNoise(4, "tanh", seed=0)
    model.compile("adam", metrics=[Repeats(name="difference")])
    assert min(model.fit(X, batch_size=16, epochs=2, verbose=0).history["difference"]) > 0.01
