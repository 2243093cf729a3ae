"""Box plots and histograms."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from keras_contrast._types import Array
from keras_contrast.plots._axes import add_legend, finish, new_axes
from keras_contrast.plots._series import as_vector, named_vectors

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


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
    series = named_vectors("scores", scores)
    ax = ax or new_axes(max(4, 1 + 0.8 * len(series)), 4)
    ax.boxplot(list(series.values()), medianprops={"color": "tab:red"}, flierprops={"marker": "+"})
    ticks = range(1, len(series) + 1)
    ax.set_xticks(
        ticks, list(series), rotation=30, ha="right", rotation_mode="anchor", parse_math=False
    )
    ax.grid(axis="y", alpha=0.3)
    return finish(ax, title, ylabel=ylabel)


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
        values = series[kind] = as_vector(name, given)
        if not 0 <= values.min() <= values.max() <= 1:
            raise ValueError(
                f"`{name}` must lie in [0, 1]; apply a sigmoid to logits. "
                f"Received: {name} from {values.min():g} to {values.max():g}"
            )
    ax = ax or new_axes()
    _draw_histograms(ax, series, 0, ["tab:blue", "tab:red"])
    ax.axvline(0.5, color="0.4", linestyle=":")
    return finish(ax, title, "probability of being data", "fraction of samples")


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
    series = named_vectors("features", series)
    ax = ax or new_axes()
    _draw_histograms(ax, series, -1, [f"C{i}" for i in range(len(series))])
    return finish(ax, title, "cosine between two features", "fraction of pairs")


def _draw_histograms(ax: Axes, series: dict[str, Array], low: float, colors: list[str]) -> None:
    edges = np.linspace(low, 1, 51)
    handles = []
    for values, color in zip(series.values(), colors, strict=True):
        fractions = np.histogram(values, edges)[0] / len(values)
        handles.append(ax.stairs(fractions, edges, fill=True, color=color, alpha=0.5))
    add_legend(ax, handles, series)
    ax.set_xlim(low, 1)
