"""Tiny models and a short search, for the tests of `tuning`."""

import keras
import numpy as np
import pytest

from keras_contrast import layers, models, tuning

X = (np.random.default_rng(0).laplace(size=(64, 4)) / np.sqrt(2)).astype("float32")
Y = np.arange(64) % 2
FIT = {"batch_size": 64, "verbose": 0}
any_winner = pytest.mark.filterwarnings("ignore:The winner is at the edge")


def eager(model):
    # Compiling would take longer than these few steps.
    model.compile(keras.optimizers.Adam(0.05), run_eagerly=True)
    return model


def contrastive(u0, **options):
    return eager(models.ContrastiveNoise(3, layers.SymmetricLogistic(u0), seed=0, **options))


def dpsd(l1, discriminative_weight=1.0, classes=None):
    options = {"l1": l1, "discriminative_weight": discriminative_weight, "max_iterations": 2}
    return eager(models.DPSD(layers.LISTAEncoder(3, seed=0), classes, **options))


def recognizer(lambda_l1):
    stage = models.Stage(layers.TanhEncoder(3, seed=0), None, lambda_l1=lambda_l1)
    return eager(models.Recognizer([stage], 2, seed=0))


def run(directory, hypermodel=None, x=X, **options):
    hypermodel = hypermodel or tuning.ContrastiveNoiseHyperModel(contrastive, [1, 2, 4])
    options = {"epochs": 1, "validation_data": (X,), **FIT, **options}
    return tuning.search(hypermodel, x, directory=directory, **options)


def tried(tuner, name="u0"):
    return tuning.trial_scores(tuner, name)[0].tolist()
