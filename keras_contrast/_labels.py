"""Class labels in any of the usual forms: `(n,)`, `(n, 1)` or one-hot."""

import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from keras_contrast import _checks
from keras_contrast._ops.precision import widen
from keras_contrast._saving import serializable
from keras_contrast._types import Array, Shape, Tensor

UNLABELLED = -1


def _is_one_hot(shape: Shape, num_classes: int) -> bool:
    if shape[1:] not in ((), (1,), (num_classes,)):
        raise ValueError(
            f"`y` must have the shape (n,), (n, 1) or (n, {num_classes}). Received: y.shape={shape}"
        )
    return shape[1:] == (num_classes,)


def flat_labels(labels: ArrayLike, name: str, soft: bool = False) -> Array:
    """One integer or string a sample, from a vector, a column or one-hot rows.

    With `soft`, a row may hold any scores, and one of zeros is `UNLABELLED`.
    """
    labels = np.asarray(labels)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and (
        soft or (np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all())
    ):
        labels = np.where(labels.any(1), labels.argmax(1), UNLABELLED)
    if labels.ndim != 1 or labels.size == 0:
        raise ValueError(
            f"`{name}` must be a vector or a column of classes, or one-hot rows. "
            f"Received: {name}.shape={labels.shape}"
        )
    if labels.dtype.kind in "OSU":
        try:
            return np.array([y.decode() if isinstance(y, bytes) else str(y) for y in labels])
        except UnicodeDecodeError as error:
            raise _checks.invalid(name, error.object, "text in UTF-8") from None
    whole = np.isfinite(labels) & (labels == np.floor(labels))
    if not whole.all():
        row = whole.argmin()
        raise ValueError(f"`{name}` must be whole numbers. Received: {name}[{row}]={labels[row]}")
    return labels.astype("int64")


def check_labels(y: Array, num_classes: int) -> Array:
    """`flat_labels` for a model of `num_classes`. Only a row of zeros may be `UNLABELLED`."""
    in_rows = _is_one_hot(y.shape, num_classes)
    ids = flat_labels(y, "y", soft=True) if len(y) else np.zeros(0, "int64")
    if not in_rows and (wrong := ids[~np.isin(ids, np.arange(num_classes))]).size:
        raise ValueError(
            f"Labels in `y` must be integers from 0 to {num_classes - 1}, as "
            f"num_classes={num_classes}. Received: the label {wrong[0].item()!r}"
        )
    return ids


def one_hot(y: Tensor, num_classes: int, dtype: str) -> Tensor:
    """A label outside the classes gives a row of zeros."""
    y = ops.cast(y, dtype)
    if _is_one_hot(tuple(y.shape), num_classes):
        return y
    return ops.cast(ops.equal(ops.reshape(y, (-1, 1)), ops.arange(num_classes, dtype=dtype)), dtype)


@serializable
def label_crossentropy(y: Tensor, logits: Tensor, smoothing: float = 0.0) -> Tensor:
    """Compiled code cannot raise, so a bad label makes the value NaN, but not the gradient."""
    logits = widen(logits)
    labels = one_hot(y, logits.shape[-1], logits.dtype)
    alarm = ops.cast(ops.where(ops.sum(labels, 1) > 0, 0.0, np.nan), logits.dtype)
    if smoothing:
        labels = labels + smoothing * (ops.mean(labels, 1, keepdims=True) - labels)
    return alarm - ops.sum(labels * ops.log_softmax(logits), 1)


@serializable
def probability_crossentropy(y: Tensor, probabilities: Tensor) -> Tensor:
    return label_crossentropy(y, ops.log(widen(probabilities) + 1e-7))


def is_correct(labels: Tensor, logits: Tensor) -> Tensor:
    return ops.cast(ops.equal(ops.argmax(labels, 1), ops.argmax(logits, 1)), "float32")
