"""Class labels in any of the usual forms: `(n,)`, `(n, 1)` or one-hot."""

import numpy as np
from keras import ops

from keras_contrast._ops.precision import widen
from keras_contrast._saving import serializable
from keras_contrast._types import Array, Shape, Tensor


def _is_one_hot(shape: Shape, num_classes: int) -> bool:
    if shape[1:] not in ((), (1,), (num_classes,)):
        raise ValueError(
            f"`y` must have the shape (n,), (n, 1) or (n, {num_classes}). Received: y.shape={shape}"
        )
    return shape[1:] == (num_classes,)


def check_labels(y: Array, num_classes: int) -> None:
    if not _is_one_hot(y.shape, num_classes):
        wrong = y[~np.isin(y, np.arange(num_classes))]
        if wrong.size:
            raise ValueError(
                f"Labels in `y` must be integers from 0 to {num_classes - 1}, as "
                f"num_classes={num_classes}. Received: the label {wrong.flat[0].item()!r}"
            )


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


def is_correct(labels: Tensor, logits: Tensor) -> Tensor:
    return ops.cast(ops.equal(ops.argmax(labels, 1), ops.argmax(logits, 1)), "float32")
