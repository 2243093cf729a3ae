"""A model's classifier in closed form."""

import math
import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_contrast import _checks, _internals
from keras_contrast._types import Array
from keras_contrast.layers import InvariantProjection
from keras_contrast.layers.adapting import AdaptingLayer
from keras_contrast.training._feeds import ImageList, LabelledData, image_shape
from keras_contrast.training._ridge.copies import copy_groups
from keras_contrast.training._ridge.regression import LARGEST_DOUBLE_SIDE
from keras_contrast.training._ridge.specimens import named_specimens, suspected_specimens
from keras_contrast.training._ridge.trial import Trial
from keras_contrast.training._structure import Place, inference, opened, places

# With many images, the solve holds a square matrix with a side of the features' number.
_MOST_FEATURES = 25_000
_IMAGES_FOR_A_CHOICE = 1000
# An accuracy that may be off by more than this is not stated.
_MOST_DOUBT = 0.1
RIDGES = (0.03, 0.1, 0.3, 1.0)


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


def balanced_sample(labels: Array, weights: Array, size: int) -> Array:
    """The rows of positive weight; if they exceed `size`, as many of each class."""
    if len(rows := np.flatnonzero(weights)) <= size:
        return rows
    order, classes = np.random.default_rng(0).permutation(rows), np.unique(labels[rows])
    each = math.ceil(size / len(classes))
    return np.sort(np.concatenate([order[labels[order] == label][:each] for label in classes]))


def _labels_and_weights(stored: LabelledData) -> tuple[Array, Array]:
    labels, weights = np.asarray(stored.feed.y), stored.feed.weights
    weights = np.ones(len(labels)) if weights is None else weights.astype("float64")
    if not (weights >= 0).all() or np.count_nonzero(weights) < 2:
        raise ValueError("Sample weights must be at least 0, and positive for two or more images.")
    return labels, weights


def clearly_helps(
    change: Callable[[Array], Array],
    features: Array,
    labels: Array,
    weights: Array,
    classes: int,
    ridges: Sequence[float],
    specimens: Array | None = None,
) -> bool:
    """Whether changed features predict the labels better, by two standard errors."""
    rows = balanced_sample(labels, weights, _IMAGES_FOR_A_CHOICE)
    features, labels, weights = features[rows], labels[rows], weights[rows]
    specimens = None if specimens is None else specimens[rows]
    groups = copy_groups(features, labels, np.arange(len(rows)), weights > 0, specimens)
    before, after = (
        Trial(x, labels, weights, classes, ridges, groups).errors()
        for x in (features, change(features))
    )
    gains = before - after
    return bool(len(gains) and gains.mean() > 2 * gains.std() / len(gains) ** 0.5)


def solve_classifier(
    place: Place,
    data: LabelledData,
    ridges: list[float],
    scratch: Path,
    verbose: int,
    scale: float = 1.0,
    projection: InvariantProjection | None = None,
    specimens: Array | None = None,
) -> tuple[float, dict[float, float]]:
    """As `fit_ridge_classifier`, with the logits times `scale`. The chosen ridge comes first."""
    stored = data.cached(inference(place.below, data.shape), scratch / "features", verbose)
    if len(stored.shape) != 1:
        shape = (len(stored), *stored.shape)
        raise _checks.invalid("the classifier's input shape", shape, "(images, features)")
    restore = None if projection is None else projection.restore
    labels, weights = _labels_and_weights(stored)
    if restore and clearly_helps(
        restore, stored.feed.x, labels, weights, data.num_classes, ridges, specimens
    ):
        # Each call reads the projection's whole basis.
        stored.feed.batch_size = _IMAGES_FOR_A_CHOICE
        stored = stored.cached(restore, scratch / "restored", 0)
    else:
        restore = None
    sample = balanced_sample(labels, weights, LARGEST_DOUBLE_SIDE)

    def tried(ridges: list[float], specimens: Array | None) -> Trial:
        groups = copy_groups(stored.feed.x, labels, sample, weights > 0, specimens)
        return Trial(stored.feed.x, labels, weights, data.num_classes, ridges, groups)

    trial = tried(ridges, specimens)
    fits = dict(zip(ridges, trial.fits(), strict=True))
    ridge = max(ridges, key=lambda ridge: fits[ridge].accuracy)
    kernel, bias, *_ = fits[ridge]
    # Restoring is a symmetric linear map, so the kernel can take it over.
    solved = [scale * (restore(kernel.T).T if restore else kernel), scale * bias]
    place.layer.set_weights(
        [np.diff(part) for part in solved] if place.layer.units == 1 else solved
    )
    known = not trial.alone.any()
    if known and specimens is None:
        suspects = suspected_specimens(stored.feed.x, labels, sample)
        if suspects is not None:
            grouped, chance = tried([ridge], suspects).fits()[0].accuracy, 1 / len(set(labels))
            known = _agree(fits[ridge].accuracy, max(grouped, chance))
    return ridge, {r: fit.accuracy if known else math.nan for r, fit in fits.items()}


def _agree(independent: float, grouped: float) -> bool:
    if independent - grouped > _MOST_DOUBT:
        warnings.warn(
            "The images come in small groups that look alike, so their accuracy is unknown: about "
            f"{grouped:.0%} if each group shows one specimen, and {independent:.0%} if all images "
            "are independent. The classifier is fitted. Name each image's specimen with "
            "`fit_ridge_classifier(..., groups=names)`, or pass `groups=range(len(y))`.",
            stacklevel=4,
        )
    return independent - grouped <= _MOST_DOUBT


def _classifier(model: keras.Model) -> Place:
    *_, last = places(model)
    if not isinstance(last.layer, keras.layers.Dense) or not last.layer.use_bias:
        raise ValueError(
            f"`model` must end in a Dense layer with a bias. Received: one with {last.layer} last"
        )
    for layer in _internals.parts(model):
        if isinstance(layer, AdaptingLayer) and not layer.adapted:
            raise ValueError(layer.adapt_first())
    return last


def _projection(given: Any, model: keras.Model, width: int) -> InvariantProjection | None:
    def fits(layer: Any) -> bool:
        return isinstance(layer, InvariantProjection) and layer.built and layer.size <= width

    if given is None:
        return next(filter(fits, _internals.parts(model)), None)
    if not fits(given):
        expectation = f"an adapted InvariantProjection of at most {width} features"
        raise _checks.invalid("projection", given, expectation)
    return given


def fit_ridge_classifier(
    model: keras.Model,
    x: Any,
    y: Any = None,
    *,
    groups: Any = None,
    ridges: Sequence[float] = RIDGES,
    projection: InvariantProjection | None = None,
    batch_size: int = 32,
    verbose: int = 1,
) -> dict[float, float]:
    """Set a model's last layer by ridge regression on the labels, leaving the others alone.

    With few images of many classes this beats a softmax classifier. It needs no validation data:
    each image is scored by an exact fit to all the others, less its own copies, and those scores
    choose the penalty. They also set each class's logit to the same mean and spread, without which
    the regression neglects rare and hard classes, and one temperature for the softmax. All classes
    count equally, however many images they have.

    If the labels are predicted clearly better without the damping of an `InvariantProjection`, as
    when they tell "b" from "d", the classifier undoes it.

    Args:
        model: A `Recognizer`, or any model that ends in a `Dense` with a unit for each class, or
            with one unit for two classes. It is changed in place. On JAX, a subclassed model
            must be built before it gets images of mixed sizes.
        x: An array of images, a list of images of mixed sizes, or a finite data set of
            `(images, labels)` or `(images, labels, sample_weights)` batches. With over 10,000
            images, the classifier may have at most 25,000 inputs.
        y: Their labels, or `None` with a data set.
        groups: A name or a number for each image's specimen, if several images show the same one.
            A specimen's images are left out together. A data set must then keep its order.
        ridges: The L2 penalties to try, relative to the mean squared length of the centred
            features.
        projection: The layer that damped the first features; by default the model's own. Pass it
            if `x` holds features that were computed beforehand.
        batch_size: Images whose features are computed at once.
        verbose: Whether to show progress.

    Returns:
        The leave-one-out mean per-class accuracy for each penalty, on at most about 10,000
        images. The classifier has the best of them. All are NaN if a class has only one distinct
        image or specimen, which leaves none to test, and without `groups`, if the images seem to
        repeat their specimens. They hold for layers that never saw these labels.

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
    projection = _projection(projection, model, place.layer.kernel.shape[0])
    options = 1.0, projection, named_specimens(groups, len(data))
    with tempfile.TemporaryDirectory() as scratch:
        return solve_classifier(place, data, ridges, Path(scratch), verbose, *options)[1]
