"""One small instance of every public layer and model. A line here joins the shared checks."""

import keras
import numpy as np

from keras_contrast import layers, models

SHAPE = (11, 10, 3)
IMAGES = np.random.RandomState(0).uniform(0, 4, (4, *SHAPE)).astype("float32")

IMAGE_LAYERS = {
    "SmoothShrink": lambda **k: layers.SmoothShrink(1.0, 3.0, **k),
    "LISTAEncoder": lambda **k: layers.LISTAEncoder(
        4, 3, steps=2, connections=2, seed=1, inhibition_initializer="ones", **k
    ),
    "TanhEncoder": lambda **k: layers.TanhEncoder(3, (3, 2), connections=np.eye(3), seed=1, **k),
    "UnrolledLISTA": lambda **k: layers.UnrolledLISTA(
        4, 3, steps=2, strides=2, padding="full", seed=1, **k
    ),
    "LocalContrastNorm": lambda **k: layers.LocalContrastNorm(5, padding="valid", **k),
    "PyramidAvgPool": lambda **k: layers.PyramidAvgPool((3, 1), **k),
    "MaxPool": lambda **k: layers.MaxPool(3, 2, **k),
    "AvgPool": lambda **k: layers.AvgPool(4, 2, **k),
    "YUVContrastNorm": layers.YUVContrastNorm,
    "GrayContrastNorm": lambda **k: layers.GrayContrastNorm(3, **k),
    "BoundedResizing": lambda **k: layers.BoundedResizing(10, 8, **k),
    "GaussianPool": lambda **k: layers.GaussianPool((3, 2), **k),
    "LinearEncoder": lambda **k: layers.LinearEncoder(2, 3, seed=1, **k),
    "OrientedEncoder": lambda **k: layers.OrientedEncoder(2, 3, seed=1, **k),
    "PatchWhitening": lambda **k: layers.PatchWhitening((3, 2), **k),
    "PyramidMaxPool": lambda **k: layers.PyramidMaxPool((4, 3, 2), **k),
    "RandomShift": lambda **k: layers.RandomShift(1, seed=1, **k),
    "TwoSidedRectifier": lambda **k: layers.TwoSidedRectifier(0.5, **k),
}
LAYERS = IMAGE_LAYERS | {
    "ExemplarSimilarity": lambda **k: layers.ExemplarSimilarity(12, threshold=0.3, **k),
    "InvariantProjection": lambda **k: layers.InvariantProjection(2, **k),
    "ClassifierHead": lambda **k: layers.ClassifierHead(
        ["cat", "007"], kernel_initializer=keras.initializers.GlorotUniform(1), **k
    ),
    "PowerNorm": layers.PowerNorm,
    "SymmetricLogistic": lambda **k: layers.SymmetricLogistic(2.0, learn_u0=True, **k),
    "ThresholdPower": lambda **k: layers.ThresholdPower(1.0, 1.5, learn_u0=True, **k),
    "LearnedNonlinearity": lambda **k: layers.LearnedNonlinearity(
        (1, -0.4), (2, 1), (1.5, 1.1), **k
    ),
    "AbsRectifier": layers.AbsRectifier,
    "SparseState": layers.SparseState,
    "EnergyPooling": lambda **k: layers.EnergyPooling(2, seed=1, **k),
    "Whitening": lambda **k: layers.Whitening(3, **k),
    "Stage": lambda **k: models.Stage(
        layers.LISTAEncoder(4, 3, seed=1, dtype=k.get("dtype")),
        layers.MaxPool(2, dtype=k.get("dtype")),
        normalization=layers.LocalContrastNorm(3, dtype=k.get("dtype")),
        pool_first=True,
        lambda_l1=0.1,
        **k,
    ),
}

# It needs channels in eights, so the checks of `tests/models/test_texture.py` stand for these.
TESTED_IN_NETWORKS = {"OrientationPool"}
# Layers whose weights fix the size of their input.
FIXED_SIZE = {"InvariantProjection", "Whitening"}


def make(name, images=IMAGES, **options):
    layer = LAYERS[name](**options)
    if name == "InvariantProjection":
        layer.adapt(images, images[:, ::-1])
    elif hasattr(layer, "adapt"):
        layer.adapt(images)
    return layer


def texture_network(channels):
    """With arbitrary weights in place of pre-training, which would compile a dozen times."""
    network = models.feature_network("texture", channels=channels, resolution=32, seed=0)
    random = np.random.RandomState(0)
    for layer in network.layers:
        if isinstance(layer, layers.PatchWhitening):
            kernel, bias, *_ = layer.get_weights()
            kernel = random.normal(size=kernel.shape) / kernel.shape[2] ** 0.5
            layer.set_weights([kernel, bias, np.ones(()), np.ones(())])
            layer._awaits_data = False
    return network


def side_by_side(branches):
    """One model with every branch as an output: it compiles far sooner than a model for each."""
    inputs = keras.Input(SHAPE)
    return keras.Model(inputs, {name: branch(inputs) for name, branch in branches.items()})


PATCHES = np.random.RandomState(0).normal(size=(16, 8, 8, 1)).astype("float32")
LABELS = np.arange(16) % 2

# How to create each model, and the labels that it trains on with `PATCHES`.
MODELS = {
    "ContrastiveNoise": (lambda: models.ContrastiveNoise(3, "tanh"), None),
    "NoveltyDetector": (
        lambda: models.NoveltyDetector(
            8, reference="spots", scorer=keras.layers.Conv2D(1, 4, 4), seed=0
        ),
        None,
    ),
    "PSD": (lambda: models.DPSD(layers.LISTAEncoder(4), max_iterations=3), None),
    "SteeredPSD": (
        lambda: models.DPSD(layers.UnrolledLISTA(4, steps=2), sparsity=0.5, max_iterations=3),
        None,
    ),
    "DPSD": (lambda: models.DPSD(layers.TanhEncoder(4, 3), 2, max_iterations=3), LABELS),
    "Denoiser": (lambda: models.Denoiser(4, 4, steps=2, clean=False), None),
    "Recognizer": (
        lambda: models.Recognizer([models.Stage(layers.TanhEncoder(2, 3), layers.MaxPool(2))], 2),
        LABELS,
    ),
}
