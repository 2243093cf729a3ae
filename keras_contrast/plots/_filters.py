"""Sheets of filters."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from keras_contrast import _checks
from keras_contrast._types import Array
from keras_contrast.plots._axes import finish, new_axes
from keras_contrast.plots._series import as_vector

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def filter_sheet(
    filters: ArrayLike,
    *,
    norms: ArrayLike | None = None,
    columns: int | None = None,
    title: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draws filters in a grid, each scaled to the full range with zero at mid-grey.

    Args:
        filters: `(n, h, w)`, `(n, h, w, 1)` or `(n, h, w, 3)`.
        norms: A non-negative number for each filter, drawn as a bar under it. The largest spans
            a filter's width.
        columns: Filters in a row. By default the grid is about square.
        title: Text above the panel.
        ax: The axes to draw on, instead of a new figure.

    Returns:
        The figure.

    Examples:
        >>> import numpy as np
        >>> filters = np.random.default_rng(0).normal(size=(16, 9, 9))
        >>> figure = filter_sheet(filters, norms=np.linalg.norm(filters, axis=(1, 2)))
    """
    tiles = _tiles(filters)
    if columns is None:
        columns = math.ceil(math.sqrt(len(tiles)))
    _checks.integer("columns", columns)
    bars = None
    if norms is not None:
        bars = as_vector("norms", norms, len(tiles))
        _check_weights("norms", bars)
        bars = bars / (bars.max() or 1)
    return finish(_draw_sheet(tiles, min(columns, len(tiles)), bars, ax), title)


def pooled_filters(
    filters: ArrayLike,
    pooling: ArrayLike,
    *,
    units: int = 12,
    per_unit: int = 8,
    title: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draws a row for each second-layer unit, with the filters that it weights most.

    The bar under a filter is its weight relative to the largest in the row.

    Args:
        filters: The first layer, `(n, h, w)`, `(n, h, w, 1)` or `(n, h, w, 3)`.
        pooling: Non-negative weights, `(n, second_layer_units)`.
        units: The most rows to draw. The first units are shown.
        per_unit: The most filters in a row.
        title: Text above the panel.
        ax: The axes to draw on, instead of a new figure.

    Returns:
        The figure.
    """
    tiles, weights = _tiles(filters), np.asarray(pooling, "float64")
    _checks.integer("units", units)
    _checks.integer("per_unit", per_unit)
    if weights.ndim != 2 or len(weights) != len(tiles) or not weights.size:
        raise ValueError(
            f"`pooling` must be ({len(tiles)}, second_layer_units), a row for each filter. "
            f"Received: pooling.shape={weights.shape}"
        )
    _check_weights("pooling", weights)
    weights = weights.T[:units]
    strongest = np.argsort(-weights, axis=1, kind="stable")[:, :per_unit]
    bars = np.take_along_axis(weights, strongest, axis=1)
    bars = bars / np.where(bars[:, :1] > 0, bars[:, :1], 1)
    names = [f"unit {i}" for i in range(len(weights))]
    ax = _draw_sheet(tiles[strongest.ravel()], strongest.shape[1], bars.ravel(), ax, names)
    return finish(ax, title)


def _draw_sheet(
    tiles: Array, columns: int, bars: Array | None, ax: Axes | None, names: Sequence[str] = ()
) -> Axes:
    """Draws all tiles as one image, which is far quicker than axes for each."""
    n, h, w = tiles.shape[:3]
    gap = max(1, round(max(h, w) / 12))
    pitch_y, pitch_x = h + (gap if bars is None else 3 * gap), w + gap
    row, column = np.divmod(np.arange(n), columns)
    tops, lefts = gap + row * pitch_y, gap + column * pitch_x
    sheet = np.ones((tops[-1] + pitch_y, gap + columns * pitch_x, 3))
    for tile, top, left in zip(tiles, tops, lefts, strict=True):
        sheet[top : top + h, left : left + w] = tile
    inches = np.clip(0.65 * max(columns, row[-1] + 1), 3, 12) / max(sheet.shape[:2])
    ax = ax or new_axes(
        max(3, inches * sheet.shape[1] + 0.9 * bool(names)), inches * sheet.shape[0] + 0.4
    )
    ax.imshow(sheet, interpolation="nearest", extent=(0, sheet.shape[1], sheet.shape[0], 0))
    if bars is not None:
        ax.barh(tops + h + 0.9 * gap, bars * w, gap, left=lefts, color="black")
    ax.set(xticks=[], xlim=(0, sheet.shape[1]), ylim=(sheet.shape[0], 0), frame_on=False)
    ax.set_yticks(tops[::columns][: len(names)] + h / 2, names)
    ax.tick_params(length=0)
    return ax


def _tiles(filters: ArrayLike) -> Array:
    """Filters as `(n, h, w, c)` in [0, 1], with zero at 0.5."""
    tiles = np.asarray(filters, "float64")
    if tiles.ndim < 3 or tiles.shape[3:] not in ((), (1,), (3,)) or not tiles.size:
        raise ValueError(
            "`filters` must be (n, h, w), (n, h, w, 1) or (n, h, w, 3). "
            f"Received: filters.shape={tiles.shape}"
        )
    if not np.isfinite(tiles).all():
        raise ValueError("`filters` must be finite. Received: filters with NaN or infinity")
    tiles = tiles.reshape(*tiles.shape[:3], -1)
    peaks = np.abs(tiles).max(axis=(1, 2, 3), keepdims=True)
    return 0.5 + 0.5 * tiles / np.where(peaks > 0, peaks, 1)


def _check_weights(name: str, weights: Array) -> None:
    if (wrong := weights[~np.isfinite(weights) | (weights < 0)]).size:
        raise ValueError(
            f"`{name}` must be finite and non-negative. Received: {name} with {wrong[0]:g}"
        )
