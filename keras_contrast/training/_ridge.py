"""A recogniser's classifier in closed form."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_contrast import _checks
from keras_contrast._types import Array
from keras_contrast.models import Recognizer
from keras_contrast.training._feeds import LabelledData
from keras_contrast.training._phases import Chain

# The solve holds a few matrices with an entry for each pair of images.
_MOST_IMAGES = 10_000
_FEATURES_AT_ONCE = 4096
_SHARPNESSES = np.geomspace(0.25, 8, 16)


def _cross_entropy(logits: Array, labels: Array) -> float:
    correct = logits[np.arange(len(labels)), labels]
    return float(np.mean(np.logaddexp.reduce(logits, 1) - correct))


def _solve(gram: Array, targets: Array, penalty: float) -> tuple[Array, Array]:
    """Each image's weight in the kernel, and its scores under a fit to all the other images."""
    inverse = np.linalg.inv(gram + penalty * np.eye(len(gram)))
    weights = inverse @ (targets - targets.mean(0))
    # The second term accounts for the bias, which is not penalised.
    residuals = weights / (inverse.diagonal() - 1 / (len(gram) * penalty))[:, None]
    return weights, targets - targets.mean(0) - residuals


def _centred_blocks(features: Any) -> Iterator[tuple[Array, Array]]:
    for first in range(0, features.shape[1], _FEATURES_AT_ONCE):
        block = features[:, first : first + _FEATURES_AT_ONCE]
        yield block - (mean := block.mean(0)), mean


def checked_ridges(ridges: Sequence[float], data: LabelledData) -> list[float]:
    if not 2 <= (count := int(data.class_counts.sum())) <= _MOST_IMAGES:
        raise _checks.invalid("len(x)", count, f"2 to {_MOST_IMAGES} for a ridge classifier")
    if np.ndim(ridges) != 1 or not len(ridges):
        raise _checks.invalid("ridges", ridges, "one or more positive numbers")
    return [_checks.positive("ridges", ridge) for ridge in ridges]


def solve_classifier(
    model: Recognizer, data: LabelledData, ridges: list[float], verbose: int, scale: float = 1.0
) -> dict[float, float]:
    """As `fit_ridge_classifier`, with the logits times `scale`."""
    below = Chain(model._steps()[:-1], data.shape)
    with tempfile.TemporaryDirectory() as scratch:
        stored = data.cached(below.predict_on_batch, Path(scratch, "features"), verbose).feed
        features, labels = stored.x, stored.y
        gram = np.zeros((len(labels), len(labels)))
        for block, _ in _centred_blocks(features):
            gram += block @ block.T
        if not np.isfinite(gram).all():
            raise ValueError("The features of `x` must be finite. Received: NaN or infinite values")
        targets, size = np.eye(model.num_classes)[labels], gram.diagonal().mean() or 1.0
        fits, accuracies = {}, {}
        for ridge in ridges:
            weights, scores = _solve(gram, targets, ridge * size)
            spread = scores.std(0).clip(1e-6)
            fits[ridge] = weights / spread, scores / spread
            accuracies[ridge] = float(np.mean(fits[ridge][1].argmax(1) == labels))
        weights, scores = fits[max(ridges, key=accuracies.__getitem__)]
        weights *= scale * min(_SHARPNESSES, key=lambda t: _cross_entropy(t * scores, labels))
        parts = [(block.T @ weights, mean) for block, mean in _centred_blocks(features)]
    kernel, mean = map(np.concatenate, zip(*parts, strict=True))
    model.classifier.set_weights([kernel, -mean @ kernel])
    return accuracies


def fit_ridge_classifier(
    model: Recognizer,
    x: Any,
    y: Any = None,
    *,
    ridges: Sequence[float] = (0.03, 0.1, 0.3, 1.0),
    batch_size: int = 32,
    verbose: int = 1,
) -> dict[float, float]:
    """Set a recogniser's classifier by ridge regression on the labels, leaving its stages alone.

    With few images of many classes this beats a softmax classifier. It needs no validation data:
    each image is scored by an exact fit to all the others, and those scores choose the penalty.
    They also give each class's logit the same spread, without which the regression neglects
    the classes that it finds hard, and one temperature for the softmax.

    Args:
        model: The recogniser, changed in place.
        x: From 2 to 10,000 images, or a finite data set of `(images, labels)` batches.
        y: Their labels, or `None` with a data set.
        ridges: The L2 penalties to try, relative to the mean squared length of the centred
            features.
        batch_size: Images whose features are computed at once.
        verbose: Whether to show progress.

    Returns:
        The leave-one-out accuracy for each penalty. It flatters stages that were trained on
        these labels.

    Examples:
        >>> x, y, _ = kc.data.sample_textures(16, per_class=8)
        >>> stage = kc.models.Stage(kc.layers.LISTAEncoder(4, 5), kc.layers.AvgPool(4))
        >>> model = kc.models.Recognizer([stage], 3)
        >>> list(fit_ridge_classifier(model, x, y, ridges=[0.1, 1], verbose=0))
        [0.1, 1.0]
    """
    if not isinstance(model, Recognizer):
        raise _checks.invalid("model", model, "a Recognizer")
    data = LabelledData(x, y, model.num_classes, _checks.integer("batch_size", batch_size), None)
    ridges = checked_ridges(ridges, data)
    if not model.built:
        model.build((None, *data.shape))
    return solve_classifier(model, data, ridges, verbose)
