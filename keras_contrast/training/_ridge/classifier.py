"""A model's classifier in closed form."""

import functools
import math
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_contrast import _checks
from keras_contrast._types import Array
from keras_contrast.training._feeds import ImageList, LabelledData, image_shape
from keras_contrast.training._ridge.regression import LARGEST_DOUBLE_SIDE, Regression, Solution
from keras_contrast.training._structure import Place, inference, opened, places

# With many images, the solve holds a square matrix with a side of the features' number.
_MOST_FEATURES = 25_000
_SHARPNESSES = np.geomspace(0.25, 8, 16)


class _Fit(NamedTuple):
    kernel: Array
    bias: Array
    logits: Array


def _cross_entropy(logits: Array, labels: Array) -> Array:
    return np.logaddexp.reduce(logits, 1) - logits[np.arange(len(labels)), labels]


def checked_ridges(
    ridges: Sequence[float], data: LabelledData, classifier: keras.layers.Dense
) -> list[float]:
    width = classifier.kernel.shape[0]
    if len(data) < 2 or (len(data) > LARGEST_DOUBLE_SIDE and width > _MOST_FEATURES):
        limit = f"2 to {LARGEST_DOUBLE_SIDE}" if width > _MOST_FEATURES else "at least 2"
        raise _checks.invalid("len(x)", len(data), f"{limit} for a ridge on {width} features")
    if np.ndim(ridges) != 1 or not len(ridges):
        raise _checks.invalid("ridges", ridges, "one or more positive numbers")
    if not classifier.trainable:
        raise ValueError(f"The classifier, {classifier.name}, has trainable=False.")
    return [_checks.positive("ridges", ridge) for ridge in ridges]


def _scored_rows(labels: Array, weights: Array, width: int) -> Array:
    """All rows, unless scoring them would outlast the solve: then as many of each class."""
    if min(len(labels), width) <= LARGEST_DOUBLE_SIDE:
        return np.arange(len(labels))
    order = np.random.default_rng(0).permutation(np.flatnonzero(weights))
    classes = np.unique(labels[order])
    each = math.ceil(LARGEST_DOUBLE_SIDE / len(classes))
    return np.sort(np.concatenate([order[labels[order] == label][:each] for label in classes]))


def solve_classifier(
    place: Place,
    data: LabelledData,
    ridges: list[float],
    scratch: Path,
    verbose: int,
    scale: float = 1.0,
) -> dict[float, float]:
    """As `fit_ridge_classifier`, with the logits times `scale`."""
    stored = data.cached(inference(place.below, data.shape), scratch / "features", verbose).feed
    if len(stored.x.shape) != 2:
        raise _checks.invalid("the classifier's input shape", stored.x.shape, "(images, features)")
    labels = np.asarray(stored.y)
    weights = np.ones(len(labels)) if stored.weights is None else stored.weights.astype("float64")
    if not (weights >= 0).all() or np.count_nonzero(weights) < 2:
        raise ValueError("Sample weights must be at least 0, and positive for two or more images.")
    regression = Regression(stored.x, np.eye(data.num_classes)[labels], weights)
    scored = _scored_rows(labels, weights, stored.x.shape[1])
    labels, weights = labels[scored], weights[scored]
    shares = weights / np.bincount(labels, weights)[labels].clip(1e-300)
    balanced_mean = functools.partial(np.average, axis=0, weights=shares)

    def calibrated(solution: Solution) -> _Fit:
        centre = balanced_mean(solution.left_out)
        scores = solution.left_out - centre
        spread = np.sqrt(balanced_mean(np.square(scores))).clip(1e-6)
        return _Fit(solution.kernel / spread, -centre / spread, scores / spread)

    fits = dict(zip(ridges, map(calibrated, regression.solve(ridges, scored)), strict=True))
    accuracies = {r: float(balanced_mean(f.logits.argmax(1) == labels)) for r, f in fits.items()}
    best = fits[max(ridges, key=accuracies.__getitem__)]
    scale *= min(_SHARPNESSES, key=lambda t: balanced_mean(_cross_entropy(t * best.logits, labels)))
    solved = [scale * best.kernel, scale * (best.bias - regression.mean @ best.kernel)]
    place.layer.set_weights(
        [np.diff(part) for part in solved] if place.layer.units == 1 else solved
    )
    return accuracies


def _classifier(model: keras.Model) -> Place:
    *_, last = places(model)
    if not isinstance(last.layer, keras.layers.Dense) or not last.layer.use_bias:
        raise ValueError(
            f"`model` must end in a Dense layer with a bias. Received: one with {last.layer} last"
        )
    return last


def fit_ridge_classifier(
    model: keras.Model,
    x: Any,
    y: Any = None,
    *,
    ridges: Sequence[float] = (0.03, 0.1, 0.3, 1.0),
    batch_size: int = 32,
    verbose: int = 1,
) -> dict[float, float]:
    """Set a model's last layer by ridge regression on the labels, leaving the others alone.

    With few images of many classes this beats a softmax classifier. It needs no validation data:
    each image is scored by an exact fit to all the others, and those scores choose the penalty.
    They also set each class's logit to the same mean and spread, without which the regression
    neglects rare and hard classes, and one temperature for the softmax. All classes count
    equally, however many images they have.

    Args:
        model: A `Recognizer`, or any model that ends in a `Dense` with a unit for each class, or
            with one unit for two classes. It is changed in place. On JAX, a subclassed model
            must be built before it gets images of mixed sizes.
        x: An array of images, a list of images of mixed sizes, or a finite data set of
            `(images, labels)` or `(images, labels, sample_weights)` batches. With over 10,000
            images, the classifier may have at most 25,000 inputs.
        y: Their labels, or `None` with a data set.
        ridges: The L2 penalties to try, relative to the mean squared length of the centred
            features.
        batch_size: Images whose features are computed at once.
        verbose: Whether to show progress.

    Returns:
        The leave-one-out mean per-class accuracy for each penalty. It flatters layers that
        were trained on these labels. With over 10,000 of both images and inputs, it is
        measured on a sample of at most about 10,000 images.

    Examples:
        >>> x, y, _ = kc.data.sample_textures(16, per_class=8)
        >>> model = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(3)])
        >>> list(fit_ridge_classifier(model, x, y, ridges=[0.1, 1], verbose=0))
        [0.1, 1.0]
    """
    _checks.integer("batch_size", batch_size)
    if isinstance(x, list) and y is not None:
        x, y = ImageList(x, y, batch_size), None
    place = _classifier(opened(model, image_shape(x)))
    data = LabelledData(x, y, max(place.layer.units, 2), batch_size, None)
    ridges = checked_ridges(ridges, data, place.layer)
    with tempfile.TemporaryDirectory() as scratch:
        return solve_classifier(place, data, ridges, Path(scratch), verbose)
