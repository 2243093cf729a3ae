"""Searches that were run for one trial of two, in each format. Their folders stay as they are."""

from pathlib import Path

import numpy as np

from keras_contrast import layers, models, tuning

FOLDER = Path(__file__).parent / "first_searches"
SECOND_FOLDER = Path(__file__).parent / "second_searches"
IMAGES = np.random.RandomState(0).laplace(size=(32, 4, 4, 1)).astype("float32")
LABELS = np.arange(32) % 2


def eager(model):
    model.compile("sgd", run_eagerly=True)
    return model


def contrastive(units, u0):
    whitening = layers.Whitening(3, remove_dc=True)
    whitening.adapt(IMAGES)
    return eager(models.ContrastiveNoise(units, layers.SymmetricLogistic(u0), whitening=whitening))


def dpsd(units, l1):
    return eager(models.DPSD(layers.LISTAEncoder(units), 2, l1=l1, max_iterations=2))


def recognizer(units, lambda_l1):
    parts = layers.TanhEncoder(units, 2), layers.PyramidAvgPool((1,))
    stage = models.Stage(*parts, normalization=layers.LocalContrastNorm(3), lambda_l1=lambda_l1)
    return eager(models.Recognizer([stage], 2, dropout=0.1))


HYPERMODELS = {
    "u0": (tuning.ContrastiveNoiseHyperModel, contrastive, (IMAGES,)),
    "l1": (tuning.DPSDHyperModel, dpsd, (IMAGES, LABELS)),
    "lambda_l1": (tuning.RecognizerHyperModel, recognizer, (IMAGES, LABELS)),
}


def run(name, directory, max_trials, units=2, **more):
    kind, build, data = HYPERMODELS[name]
    hypermodel = kind(lambda value: build(units, value), [1, 2])
    options = {"epochs": 1, "validation_data": data, "verbose": 0, **more}
    return tuning.search(hypermodel, *data, directory=directory, max_trials=max_trials, **options)
