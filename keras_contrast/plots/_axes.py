"""What every panel has: its axes, its texts and its legend."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def new_axes(width: float = 5.5, height: float = 3.8) -> Axes:
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), layout="constrained").add_subplot()


def finish(ax: Axes, title: str | None, xlabel: str = "", ylabel: str = "") -> Figure:
    for write, text in ((ax.set_title, title), (ax.set_xlabel, xlabel), (ax.set_ylabel, ylabel)):
        if text:
            write(text, parse_math=False)
    return ax.figure.figure  # The whole figure, also from a subfigure.


def add_legend(ax: Axes, handles: Sequence[Any], names: Iterable[str]) -> None:
    # Names are set afterwards, since a legend may drop those that start with an underscore.
    texts = ax.legend(handles, ["-"] * len(handles)).get_texts()
    for text, name in zip(texts, names, strict=True):
        text.set(text=name, parse_math=False)
