"""Labelled images, and the splits and scores that go by class."""

import warnings
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from keras_contrast import _checks
from keras_contrast._labels import flat_labels
from keras_contrast._types import Array
from keras_contrast.data._arguments import seeded


class LabelledImages(NamedTuple):
    """Images with one class each.

    Attributes:
        images: One `(n, h, w, c)` array if all sizes agree, otherwise a list of images.
        labels: Class ids, `(n,)`.
        class_names: The name of each class id.
    """

    images: Array | list[Array]
    labels: Array
    class_names: list[str]


def split_per_class(labels: ArrayLike, per_class: int, *, seed: int = 0) -> tuple[Array, Array]:
    """Draws the same number of samples from every class.

    Args:
        labels: Class ids, `(n,)` or `(n, 1)`, or one-hot rows.
        per_class: How many to choose from each class. No class may be smaller.
        seed: Seeds the choice.

    Returns:
        The indices of the chosen samples and of all the others, each in random order.

    Examples:
        >>> chosen, others = split_per_class([0, 0, 0, 1, 1, 1, 1], 2)
        >>> len(chosen), len(others)
        (4, 3)
    """
    per_class = _checks.integer("per_class", per_class)
    labels = flat_labels(labels, "labels")
    classes, counts = np.unique(labels, return_counts=True)
    if counts.min() < per_class:
        raise ValueError(
            f"`per_class` must be at most {counts.min()}, the size of class "
            f"{classes[counts.argmin()]}. Received: per_class={per_class}"
        )
    rng = seeded(seed)
    order = interleave_classes(labels, rng)
    chosen, others = np.split(order, [per_class * len(classes)])
    return rng.permutation(chosen), rng.permutation(others)


def mean_per_class_accuracy(labels: ArrayLike, predictions: ArrayLike) -> float:
    """Averages the accuracies of the classes in `labels`, so that large ones count no more.

    It is scikit-learn's `balanced_accuracy_score`, for labels and predictions in Keras's forms.

    Args:
        labels: Class ids, `(n,)` or `(n, 1)`, or one-hot rows.
        predictions: Class ids, `(n,)` or `(n, 1)`, or logits, `(n, classes)`.

    Returns:
        A score in [0, 1].

    Examples:
        >>> mean_per_class_accuracy([0, 0, 0, 1], [0, 0, 0, 0])
        0.5
    """
    from sklearn.metrics import balanced_accuracy_score

    labels, predictions = flat_labels(labels, "labels"), np.asarray(predictions)
    if predictions.shape[:1] != labels.shape:
        raise ValueError(
            f"`predictions` must have a row for each of the {len(labels)} labels. "
            f"Received: predictions.shape={predictions.shape}"
        )
    if predictions.ndim == 2 and predictions.shape[1] > 1:
        predictions = predictions.argmax(axis=1)
    predictions = flat_labels(predictions, "predictions")
    with warnings.catch_warnings():
        # It remarks on few or many classes, and on predictions of a class that `labels` lacks.
        warnings.simplefilter("ignore", UserWarning)
        return float(balanced_accuracy_score(labels, predictions))


def interleave_classes(labels: Array, rng: np.random.Generator) -> Array:
    """A random order that takes one sample of every class, then a second of each, and so on."""
    shuffled = rng.permutation(len(labels))
    by_class = np.argsort(labels[shuffled], kind="stable")
    grouped = labels[shuffled][by_class]
    turn = np.empty(len(labels), "int64")
    turn[by_class] = np.arange(len(labels)) - np.searchsorted(grouped, grouped)
    return shuffled[np.argsort(turn, kind="stable")]
