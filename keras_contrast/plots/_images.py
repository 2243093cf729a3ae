"""Rows of pictures."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from keras_contrast._types import Array
from keras_contrast.plots._axes import finish

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def image_rows(
    rows: Mapping[str, Iterable[ArrayLike]],
    *,
    captions: Mapping[str, Sequence[str]] | None = None,
    title: str | None = None,
) -> Figure:
    """Draws labelled rows of pictures, such as originals above their reconstructions.

    Args:
        rows: Each row's label and its images, `(h, w)`, `(h, w, 1)` or `(h, w, 3)`. An image with
            values outside [0, 1] is rescaled to fit.
        captions: For any of the labels, a text to put under each image of that row.
        title: Text above the figure.

    Returns:
        The figure.

    Examples:
        >>> import numpy as np
        >>> figure = image_rows({"clean": [np.eye(8)]}, captions={"clean": ["31.2 dB"]})
    """
    from matplotlib.figure import Figure

    pictures = {label: [_picture(image) for image in row] for label, row in rows.items()}
    lengths = {label: len(row) for label, row in pictures.items()}
    if not lengths or not all(lengths.values()):
        raise ValueError(f"`rows` must hold images in every row. Received: row lengths {lengths}")
    captions = captions or {}
    for label, texts in captions.items():
        if len(texts) != lengths.get(label):
            raise ValueError(
                f"`captions` must match the row lengths {lengths}. "
                f"Received: {len(texts)} in captions[{label!r}]"
            )
    columns = max(lengths.values())
    aspects = [max(p.shape[0] / p.shape[1] for p in row) for row in pictures.values()]
    heights = 2.2 * np.clip(aspects, 0.4, 2)
    size = (2.2 * columns + 0.4, heights.sum() + 0.25 * len(captions) + 0.3 * bool(title))
    figure = Figure(figsize=size, layout="constrained")
    grid = figure.add_gridspec(len(pictures), columns, height_ratios=heights)
    for i, (label, row) in enumerate(pictures.items()):
        for j, picture in enumerate(row):
            ax = figure.add_subplot(grid[i, j], xticks=[], yticks=[])
            ax.imshow(picture)
            finish(ax, None, captions[label][j] if label in captions else "", "" if j else label)
    if title:
        figure.suptitle(title, parse_math=False)
    return figure


def _picture(image: ArrayLike) -> Array:
    """An image as RGB in [0, 1]."""
    picture = np.asarray(image, "float64")
    if picture.ndim < 2 or picture.shape[2:] not in ((), (1,), (3,)) or not picture.size:
        raise ValueError(
            "`rows` must hold images shaped (h, w), (h, w, 1) or (h, w, 3). "
            f"Received: an image of shape {picture.shape}"
        )
    # Widening [0, 1] only as far as needed keeps a slight overshoot from changing the contrast.
    finite = picture[np.isfinite(picture)]
    low, high = finite.min(initial=0), finite.max(initial=1)
    if low < -0.25 * finite.max(initial=0) and np.ptp(finite):  # Signed data has no fixed scale.
        high = finite.max()
    picture = np.nan_to_num((np.atleast_3d(picture) - low) / (high - low)).clip(0, 1)
    return np.broadcast_to(picture, (*picture.shape[:2], 3))
