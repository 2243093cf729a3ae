"""Figures from arrays.

Each function returns a matplotlib `Figure`; call its `savefig`. New figures are not registered
with pyplot, so they need no display and no closing. Pass `ax` to draw into a figure of your own.
Titles and names appear as written, never as mathtext.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from keras_contrast._types import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

__all__ = [
    "filter_sheet",
    "image_rows",
    "learning_curves",
    "nonlinearity_curve",
    "pooled_filters",
    "probability_histograms",
    "score_boxes",
    "search_curve",
    "similarity_histogram",
]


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
    _check_positive("columns", columns)
    bars = None
    if norms is not None:
        bars = _vector("norms", norms, len(tiles))
        _check_weights("norms", bars)
        bars = bars / (bars.max() or 1)
    return _finish(_draw_sheet(tiles, min(columns, len(tiles)), bars, ax), title)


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
    _check_positive("units", units)
    _check_positive("per_unit", per_unit)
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
    return _finish(ax, title)


def score_boxes(
    scores: Mapping[str, ArrayLike],
    *,
    ylabel: str,
    title: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draws a box plot of each model's scores, with a red median and crosses for outliers.

    Args:
        scores: Each model's name and its scores, such as one for each validation set.
        ylabel: The name of the score.
        title: Text above the panel.
        ax: The axes to draw on, instead of a new figure.

    Returns:
        The figure.

    Examples:
        >>> figure = score_boxes({"a": [0.22, 0.23], "b": [0.3, 0.28]}, ylabel="error rate")
    """
    series = _vectors("scores", scores)
    ax = ax or _new_axes(max(4, 1 + 0.8 * len(series)), 4)
    ax.boxplot(list(series.values()), medianprops={"color": "tab:red"}, flierprops={"marker": "+"})
    ticks = range(1, len(series) + 1)
    ax.set_xticks(
        ticks, list(series), rotation=30, ha="right", rotation_mode="anchor", parse_math=False
    )
    ax.grid(axis="y", alpha=0.3)
    return _finish(ax, title, ylabel=ylabel)


def probability_histograms(
    data_probabilities: ArrayLike,
    reference_probabilities: ArrayLike,
    *,
    title: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draws how probable a classifier finds it that data (blue) and reference (red) are data.

    Args:
        data_probabilities: The probabilities for data, in [0, 1]. The ideal is 1.
        reference_probabilities: The probabilities for reference samples. The ideal is 0.
        title: Text above the panel.
        ax: The axes to draw on, instead of a new figure.

    Returns:
        The figure.
    """
    series = {}
    for kind, given in (("data", data_probabilities), ("reference", reference_probabilities)):
        name = f"{kind}_probabilities"
        values = series[kind] = _vector(name, given)
        if not 0 <= values.min() <= values.max() <= 1:
            raise ValueError(
                f"`{name}` must lie in [0, 1]; apply a sigmoid to logits. "
                f"Received: {name} from {values.min():g} to {values.max():g}"
            )
    ax = ax or _new_axes()
    _draw_histograms(ax, series, 0, ["tab:blue", "tab:red"])
    ax.axvline(0.5, color="0.4", linestyle=":")
    return _finish(ax, title, "probability of being data", "fraction of samples")


def similarity_histogram(
    features: Mapping[str, ArrayLike], *, title: str | None = None, ax: Axes | None = None
) -> Figure:
    """Draws the distribution of the cosine between each pair of a model's features.

    Args:
        features: Each model's name and its features, `(n, ...)`. Zero features are left out.
        title: Text above the panel.
        ax: The axes to draw on, instead of a new figure.

    Returns:
        The figure.
    """
    series = {}
    for name, given in features.items():
        rows = np.atleast_2d(np.asarray(given, "float64"))
        rows = rows.reshape(len(rows), math.prod(rows.shape[1:]))
        lengths = np.linalg.norm(rows, axis=1)
        rows = rows[lengths > 0] / lengths[lengths > 0, None]
        if len(rows) < 2:
            raise ValueError(
                "`features` must hold two or more non-zero features for each name. "
                f"Received: {len(rows)} in features[{name!r}]"
            )
        series[name] = (rows @ rows.T)[np.triu_indices(len(rows), 1)].clip(-1, 1)
    series = _vectors("features", series)
    ax = ax or _new_axes()
    _draw_histograms(ax, series, -1, [f"C{i}" for i in range(len(series))])
    return _finish(ax, title, "cosine between two features", "fraction of pairs")


def nonlinearity_curve(
    u: ArrayLike,
    curves: Mapping[str, ArrayLike],
    *,
    title: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draws nonlinearities g(u).

    Args:
        u: The inputs, in increasing order.
        curves: Each nonlinearity's name and its value at every input.
        title: Text above the panel.
        ax: The axes to draw on, instead of a new figure.

    Returns:
        The figure.
    """
    u = _vector("u", u)
    series = _vectors("curves", curves, len(u))
    ax = ax or _new_axes()
    _legend(ax, [ax.plot(u, values)[0] for values in series.values()], series)
    ax.axhline(0, color="0.4", linewidth=0.8, zorder=1)
    ax.grid(alpha=0.3)
    return _finish(ax, title, "u", "g(u)")


def search_curve(
    values: ArrayLike,
    scores: ArrayLike,
    *,
    xlabel: str,
    ylabel: str,
    best: float | None = None,
    log: bool = False,
    title: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draws the score of each trial of a search against the value that it tried.

    Args:
        values: The hyperparameter's value in each trial, in any order.
        scores: Each trial's score. A failed trial may have `None` or NaN.
        xlabel: The name of the hyperparameter.
        ylabel: The name of the score.
        best: The winning value (not its index), to mark.
        log: Whether the x axis is logarithmic. Zero gets a place at the left.
        title: Text above the panel.
        ax: The axes to draw on, instead of a new figure.

    Returns:
        The figure.

    Examples:
        >>> figure = search_curve(
        ...     [0, 0.01, 1], [0.7, 0.8, 0.6], xlabel="l1", ylabel="accuracy", best=0.01, log=True
        ... )
    """
    x = _vector("values", values)
    y = _vector("scores", scores, len(x))
    ax = ax or _new_axes()
    if log and x.min() > 0:
        ax.set_xscale("log")
    elif log and x.any():
        # Linear up to the power of ten below the smallest other value, so 0 is a decade from it.
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(np.abs(x[x != 0]).min())))
    order = np.argsort(x, kind="stable")
    order = order[np.isfinite(y[order])]
    ax.plot(x[order], y[order], "o-")
    if best is not None:
        line = ax.axvline(best, color="tab:red", linestyle="--", zorder=1)
        winner = np.isclose(x, best, atol=0)
        ax.plot(x[winner], y[winner], "o", color="tab:red", markersize=9)
        _legend(ax, [line], [f"best: {best:.3g}"])
    ax.grid(alpha=0.3)
    return _finish(ax, title, xlabel, ylabel)


def learning_curves(
    history: Mapping[str, ArrayLike],
    metric: str,
    *,
    title: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draws a metric by epoch, on training data and, if it was logged, on validation data.

    Args:
        history: The `history` attribute of what `fit` returns.
        metric: A key of `history`. `val_` and this name is drawn too, spread evenly over the
            epochs if it was logged less often.
        title: Text above the panel.
        ax: The axes to draw on, instead of a new figure.

    Returns:
        The figure.

    Examples:
        >>> figure = learning_curves({"loss": [0.7, 0.5], "val_loss": [0.8, 0.6]}, "loss")
    """
    if metric not in history:
        raise ValueError(f"`metric` must be one of {list(history)}. Received: metric={metric!r}")
    keys = {"training": metric, "validation": f"val_{metric}"}
    series = _vectors("history", {name: history[k] for name, k in keys.items() if k in history})
    ax = ax or _new_axes()
    lines = []
    for values in series.values():
        every = max(1, len(series["training"]) // len(values))
        lines += ax.plot(every * np.arange(1, len(values) + 1), values, ".-")
    _legend(ax, lines, series)
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.grid(alpha=0.3)
    return _finish(ax, title, "epoch", metric)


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
            _finish(ax, None, captions[label][j] if label in captions else "", "" if j else label)
    if title:
        figure.suptitle(title, parse_math=False)
    return figure


def _new_axes(width: float = 5.5, height: float = 3.8) -> Axes:
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), layout="constrained").add_subplot()


def _finish(ax: Axes, title: str | None, xlabel: str = "", ylabel: str = "") -> Figure:
    for write, text in ((ax.set_title, title), (ax.set_xlabel, xlabel), (ax.set_ylabel, ylabel)):
        if text:
            write(text, parse_math=False)
    return ax.figure.figure  # The whole figure, also from a subfigure.


def _legend(ax: Axes, handles: Sequence[Any], names: Iterable[str]) -> None:
    # Names are set afterwards, since a legend may drop those that start with an underscore.
    texts = ax.legend(handles, ["-"] * len(handles)).get_texts()
    for text, name in zip(texts, names, strict=True):
        text.set(text=name, parse_math=False)


def _draw_histograms(ax: Axes, series: dict[str, Array], low: float, colors: list[str]) -> None:
    edges = np.linspace(low, 1, 51)
    handles = []
    for values, color in zip(series.values(), colors, strict=True):
        fractions = np.histogram(values, edges)[0] / len(values)
        handles.append(ax.stairs(fractions, edges, fill=True, color=color, alpha=0.5))
    _legend(ax, handles, series)
    ax.set_xlim(low, 1)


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
    ax = ax or _new_axes(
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


def _vector(name: str, values: ArrayLike, length: int | None = None) -> Array:
    vector = np.asarray(values, "float64")
    if vector.shape[1:] not in ((), (1,)) or not vector.size or length not in (None, vector.size):
        raise ValueError(
            f"`{name}` must be a vector of {length or 'one or more'} numbers. "
            f"Received: {name}.shape={vector.shape}"
        )
    return vector.ravel()


def _vectors(
    name: str, series: Mapping[str, ArrayLike], length: int | None = None
) -> dict[str, Array]:
    if not series:
        raise ValueError(f"`{name}` must have at least one entry. Received: {name}={{}}")
    return {key: _vector(f"{name}[{key!r}]", values, length) for key, values in series.items()}


def _check_positive(name: str, value: int) -> None:
    if not isinstance(value, int | np.integer) or value < 1:
        raise ValueError(f"`{name}` must be a positive integer. Received: {name}={value!r}")


def _check_weights(name: str, weights: Array) -> None:
    if (wrong := weights[~np.isfinite(weights) | (weights < 0)]).size:
        raise ValueError(
            f"`{name}` must be finite and non-negative. Received: {name} with {wrong[0]:g}"
        )
