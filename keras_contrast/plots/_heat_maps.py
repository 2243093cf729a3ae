"""Pictures under the maps of their scores."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLUMNS, _SIDE = 8, 1.7


def heat_maps(
    images: Sequence[ArrayLike],
    maps: Sequence[ArrayLike],
    limits: tuple[float, float],
    *,
    captions: Sequence[str] | None = None,
) -> Figure:
    """Draws each picture, and below it the same under its heat map, up to eight to a row.

    Args:
        images: `(h, w, c)` each. Their brightness is evened out.
        maps: A map for each image, `(h, w, 1)`.
        limits: The values that are drawn coldest and hottest, the same for all maps.
        captions: A text to put above each image.

    Returns:
        The figure.

    Examples:
        >>> figure = heat_maps([np.ones((8, 8, 1))], [np.eye(8)], (0, 1), captions=["novel"])
    """
    from matplotlib.figure import Figure

    captions = [""] * len(images) if captions is None else captions
    if not 0 < len(images) == len(maps) == len(captions):
        raise ValueError(
            "`images`, `maps` and `captions` must have one length, of at least 1. "
            f"Received: the lengths {len(images)}, {len(maps)} and {len(captions)}"
        )
    height, width = np.shape(images[0])[:2]
    # A panel keeps about its area, so a long picture gets the room of several.
    stretch = min(max(math.sqrt(width / height), 1 / 3), _COLUMNS)
    columns = min(len(images), max(1, round(_COLUMNS / max(stretch, 1))))
    rows = math.ceil(len(images) / columns)
    size = max(_SIDE * stretch, _SIDE) * columns + 1, (2 * _SIDE / stretch + 0.4) * rows
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.subplots(2 * rows, columns, squeeze=False)
    for ax in axes.flat:
        ax.set_axis_off()
    for rank, (image, values, caption) in enumerate(zip(images, maps, captions, strict=True)):
        row, column = divmod(rank, columns)
        above, below = axes[2 * row : 2 * row + 2, column]
        pixels = np.asarray(image, "float64")
        pixels = np.atleast_3d(pixels / (2 * pixels.mean() + 1e-9)).clip(0, 1)
        grey = pixels.mean(2)
        above.imshow(pixels if pixels.shape[2] == 3 else grey, "gray", clim=(0, 1))
        above.set_title(caption, fontsize=8, parse_math=False)
        below.imshow(grey, "gray", clim=(0, 1))
        heat = below.imshow(np.asarray(values), "inferno", clim=limits, alpha=0.7)
    figure.colorbar(heat, ax=axes, shrink=0.5)
    return figure
