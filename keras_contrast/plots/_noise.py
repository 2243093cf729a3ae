"""The picture of a noise model."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from keras_contrast.plots._axes import finish

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def noise_curves(noise: Any, *, title: str | None = None) -> Figure:
    """Draws a `models.NoiseModel` by brightness, with the measured points, and by frequency.

    Where a picture has flat areas, the points lie on the curves. Points above them hold texture.

    Args:
        noise: What `models.estimate_noise` returns.
        title: Text above the panels.

    Returns:
        The figure.
    """
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    curves = zip(noise.levels, noise.deviations, noise.measured, strict=True)
    for c, (levels, deviations, measured) in enumerate(curves):
        if deviations.any():
            colour = "rgb"[c] if noise.channels == 3 else f"C{c}"
            left.plot(levels, deviations, colour, label=f"channel {c}")
            seen = measured > 0
            left.scatter(levels[seen], measured[seen], 14, colour)
    for p, spectrum in enumerate(noise.spectra):
        if spectrum.any():
            right.plot(
                noise.frequencies, spectrum, color=str(0.8 * p / noise.channels), label=f"plane {p}"
            )
    for ax in (left, right):
        ax.set_ylim(0, 1.1 * ax.get_ylim()[1])
        ax.grid(alpha=0.3)
        if len(ax.lines) > 1:
            ax.legend()
    if title:
        figure.suptitle(title, parse_math=False)
    finish(left, "Model (lines) and flat areas (points)", "Brightness", "σ")
    return finish(right, "Spectrum", "Cycles a pixel", "σ, relative to white noise")
