"""Runs that were killed halfway, under `interrupted/FORMAT/`. Those that exist stay as they are.

With the release that writes a format on the path, run from `tests/`:
python -m saved.interrupted FORMAT [NAME ...]

Beside each run lie the outputs of the model that it ends with. Pre-training takes all the patches
in one batch, so those do not depend on how a release draws them.
"""

import argparse
import contextlib
import functools
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import keras
import numpy as np

from keras_contrast import layers, models, training
from keras_contrast.training import _checkpoints

FOLDER = Path(__file__).parent / "interrupted"
# Stored descriptions hold the bytecode of the functions below.
PYTHON = (3, 11)
X = np.random.RandomState(0).laplace(size=(8, 3, 3, 2)).astype("float32")
Y = np.arange(8) % 2
FLAGS = argparse.Namespace(gain=2.0, rate=0.1)


def stream(x, y, augmented=False):
    import tensorflow as tf

    batches = tf.data.Dataset.from_tensor_slices((x, y)).shuffle(8).batch(8)
    noise = 1e-6 * augmented
    return batches.map(lambda x, y: (x + noise * tf.random.normal(tf.shape(x)), y))


def protocol(directory, encoder, notation, x, y, preprocessing=None, patches=8, **options):
    model = models.Recognizer([models.Stage(encoder, None)], 2, preprocessing=preprocessing)
    options["pretraining"] = training.Pretraining(patches=patches, epochs=2, max_iterations=2)
    options |= {"epochs": 2, "checkpoint_dir": directory, "verbose": 0}
    training.fit_protocol(model, x, y, notation, **options)
    return model


def plain(directory, x=X):
    return protocol(directory, layers.TanhEncoder(2, 3), "D+", x + 1, Y)


def functions(directory, x=X):
    scaling = keras.layers.Lambda(lambda images: FLAGS.gain * images[..., :] + 1)
    stopping = keras.callbacks.EarlyStopping("val_loss", patience=2)
    options = {"callbacks": [stopping], "validation_data": stream(X, Y)}
    encoder = layers.TanhEncoder(2, 3)
    return protocol(directory, encoder, "D+", stream(x, Y), None, scaling, **options)


def augmented(directory, x=X):
    batches, encoder = stream(X, Y, augmented=True), layers.LISTAEncoder(2, 3)
    return protocol(directory, encoder, "U+", batches, None, patches=16, unlabelled=-x)


def linear(directory, x=X):
    return protocol(directory, layers.LinearEncoder(2, 3), "U", x, Y)


def layerwise(directory, x=X, connections=None):
    encoders = [layers.LinearEncoder(3, 3), layers.LinearEncoder(2, 1, connections=connections)]
    model = keras.Sequential([keras.Input(X.shape[1:]), *encoders])
    training.pretrain(model, x, patches=8, checkpoint_dir=directory, verbose=0)
    return model


def connected(directory, x=X):
    return layerwise(directory, x, connections=2)


def many(directory, x=X):
    """More images than format 2 described."""
    model = keras.Sequential([layers.LinearEncoder(2, 3), keras.layers.Normalization()])
    options = {"method": "kmeans", "patches": 8, "checkpoint_dir": directory, "verbose": 0}
    training.pretrain(model, np.tile(x, (520, 1, 1, 1)), **options)
    return model.layers[0]


# Each run, and the save that it did not survive.
RUNS = {
    "plain": (plain, "pretraining_1-2"),
    "functions": (functions, "pretraining_1-2"),
    "augmented": (augmented, "supervised-2"),
    "linear": (linear, "pretraining_1-2"),
    "layerwise": (layerwise, "pretraining_2-2"),
    "connected": (connected, "pretraining_2-2"),
    "many": (many, "layers-3"),
}


def search(directory, max_trials, x=X):
    from keras_contrast import tuning

    def build(lambda_l1):
        stage = models.Stage(layers.TanhEncoder(2, 3), None, lambda_l1=lambda_l1)
        return models.Recognizer([stage], 2, preprocessing=keras.layers.Lambda(lambda x: x * x))

    def score(model):
        return FLAGS.gain * model.evaluate(X, Y, verbose=0)[1]

    hypermodel = tuning.RecognizerHyperModel(build, [1, 2], score=score)
    scheduler = keras.callbacks.LearningRateScheduler(lambda epoch: FLAGS.rate)
    options = {"epochs": 1, "callbacks": [scheduler], "shuffle": False, "verbose": 0}
    options |= {"directory": directory, "max_trials": max_trials}
    return tuning.search(hypermodel, stream(x, Y), **options)


def killed(run, fatal_save):
    """Calls `run`, which dies while it writes the file that starts with `fatal_save`."""

    def die(path):
        if path.name.startswith(fatal_save):
            path.write_bytes(b"torn")
            raise KeyboardInterrupt

    with mock.patch.object(_checkpoints, "_flush", die), contextlib.suppress(KeyboardInterrupt):
        run()
        raise AssertionError(f"The run never saved {fatal_save}.")


if __name__ == "__main__":
    keras.utils.set_random_seed(0)
    for name in sys.argv[2:] or [*RUNS, "search"]:
        folder = FOLDER / sys.argv[1] / name
        if name == "search":
            if not folder.exists():
                search(folder, max_trials=1)
            continue
        run, fatal_save = RUNS[name]
        if not folder.exists():
            killed(functools.partial(run, folder), fatal_save)
        # The first format drew patches at random, so its outputs are those of the second.
        if not folder.with_suffix(".npy").exists() and hasattr(training, "pretrain"):
            with tempfile.TemporaryDirectory() as scratch:
                model = run(shutil.copytree(folder, Path(scratch, "run")))
            np.save(folder.with_suffix(".npy"), model(X))
