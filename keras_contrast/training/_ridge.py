"""A recogniser's classifier in closed form."""

import functools
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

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


class _Fit(NamedTuple):
    weights: Array
    bias: Array
    logits: Array


def _cross_entropy(logits: Array, labels: Array) -> Array:
    return np.logaddexp.reduce(logits, 1) - logits[np.arange(len(labels)), labels]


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
    model: Recognizer,
    data: LabelledData,
    ridges: list[float],
    scratch: Path,
    verbose: int,
    scale: float = 1.0,
) -> dict[float, float]:
    """As `fit_ridge_classifier`, with the logits times `scale`."""
    below = Chain(model.steps()[:-1], data.shape)
    stored = data.cached(below.predict_on_batch, scratch / "features", verbose).feed
    features, labels = stored.x, np.asarray(stored.y)
    gram = np.zeros((len(labels), len(labels)))
    for block, _ in _centred_blocks(features):
        gram += block @ block.T
    if not np.isfinite(gram).all():
        raise ValueError("The features of `x` must be finite. Received: NaN or infinite values")
    targets, size = np.eye(model.num_classes)[labels], gram.diagonal().mean() or 1.0
    balanced_mean = functools.partial(np.average, axis=0, weights=1 / data.class_counts[labels])

    def calibrated(ridge: float) -> _Fit:
        weights, scores = _solve(gram, targets, ridge * size)
        centre = balanced_mean(scores)
        spread = np.sqrt(balanced_mean(np.square(scores - centre))).clip(1e-6)
        return _Fit(weights / spread, -centre / spread, (scores - centre) / spread)

    fits = {ridge: calibrated(ridge) for ridge in ridges}
    accuracies = {r: float(balanced_mean(f.logits.argmax(1) == labels)) for r, f in fits.items()}
    best = fits[max(ridges, key=accuracies.__getitem__)]
    scale *= min(_SHARPNESSES, key=lambda t: balanced_mean(_cross_entropy(t * best.logits, labels)))
    parts = [(block.T @ best.weights, mean) for block, mean in _centred_blocks(features)]
    kernel, mean = map(np.concatenate, zip(*parts, strict=True))
    model.classifier.set_weights([scale * kernel, scale * (best.bias - mean @ kernel)])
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
    They also set each class's logit to the same mean and spread, without which the regression
    neglects rare and hard classes, and one temperature for the softmax. All classes count
    equally, however many images they have.

    Args:
        model: The recogniser, changed in place.
        x: From 2 to 10,000 images, or a finite data set of `(images, labels)` batches.
        y: Their labels, or `None` with a data set.
        ridges: The L2 penalties to try, relative to the mean squared length of the centred
            features.
        batch_size: Images whose features are computed at once.
        verbose: Whether to show progress.

    Returns:
        The leave-one-out mean per-class accuracy for each penalty. It flatters stages that
        were trained on these labels.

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
    with tempfile.TemporaryDirectory() as scratch:
        return solve_classifier(model, data, ridges, Path(scratch), verbose)
