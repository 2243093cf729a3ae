"""A bounded random sample of the windows in a stream of images."""

from collections.abc import Iterable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from keras_contrast._types import Array


def sample_windows(
    batches: Iterable[tuple[Array, Array]],
    size: tuple[int, int],
    count: int,
    random: np.random.Generator,
) -> tuple[Array, Array]:
    """Up to `count` shuffled float32 windows `(n, *size, channels)`, and their images' labels.

    Each image deals evenly spaced keys to its positions at random, and the lowest keys are kept.
    So every image gives its share of the windows, to within one.
    """
    keys, windows, labels = np.full(count, np.inf), None, np.zeros(count, "int32")
    for images, image_labels in batches:
        if images.shape[1] < size[0] or images.shape[2] < size[1]:
            continue
        view = np.moveaxis(sliding_window_view(images, size, (1, 2)), 3, 5)
        if windows is None:
            windows = np.empty((count, *view.shape[3:]), "float32")
        positions = view.shape[1] * view.shape[2]
        ranks = random.permuted(np.tile(np.arange(positions), (len(view), 1)), axis=1)
        drawn = ((ranks + random.random((len(view), 1))) / positions).ravel()
        hopeful = np.flatnonzero(drawn < keys.max())
        losers = np.argpartition(np.concatenate([keys, drawn[hopeful]]), count - 1)[count:]
        places, winners = (
            losers[losers < count],
            np.delete(hopeful, losers[losers >= count] - count),
        )
        where = np.unravel_index(winners, view.shape[:3])
        keys[places], labels[places] = drawn[winners], image_labels[where[0]]
        windows[places] = view[where]
    if windows is None:
        raise ValueError(f"The images must hold a window of {size[0]}×{size[1]}, but none does.")
    order = np.argsort(keys)[: np.isfinite(keys).sum()]
    windows = windows[order]
    if not np.isfinite(windows).all():
        raise ValueError("The images must be finite. Received: NaN or infinite values")
    return windows, labels[order]
