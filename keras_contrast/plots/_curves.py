"""Line plots."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from keras_contrast.plots._axes import add_legend, finish, new_axes
from keras_contrast.plots._series import as_vector, named_vectors

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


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
    u = as_vector("u", u)
    series = named_vectors("curves", curves, len(u))
    ax = ax or new_axes()
    add_legend(ax, [ax.plot(u, values)[0] for values in series.values()], series)
    ax.axhline(0, color="0.4", linewidth=0.8, zorder=1)
    ax.grid(alpha=0.3)
    return finish(ax, title, "u", "g(u)")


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
    x = as_vector("values", values)
    y = as_vector("scores", scores, len(x))
    ax = ax or new_axes()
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
        add_legend(ax, [line], [f"best: {best:.3g}"])
    ax.grid(alpha=0.3)
    return finish(ax, title, xlabel, ylabel)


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
    series = named_vectors(
        "history", {name: history[k] for name, k in keys.items() if k in history}
    )
    ax = ax or new_axes()
    lines = []
    for values in series.values():
        every = max(1, len(series["training"]) // len(values))
        lines += ax.plot(every * np.arange(1, len(values) + 1), values, ".-")
    add_legend(ax, lines, series)
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.grid(alpha=0.3)
    return finish(ax, title, "epoch", metric)
