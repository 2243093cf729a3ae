"""How much each filter resembles a Gabor function."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from keras_contrast._colour import LUMA
from keras_contrast._types import Array


class GaborFits(NamedTuple):
    """The best Gabor function for each of `n` filters.

    A constant filter has an explained variance of 0 and NaN for its parameters.

    Attributes:
        explained_variance: The share of the filter's variance that the fit explains, `(n,)`.
        frequency: Cycles per pixel, at most 0.5, `(n,)`.
        orientation: The direction in which the wave runs, in [0, π), `(n,)`. Vertical stripes
            have 0, and the angle turns from increasing columns towards increasing rows.
        phase: The wave's phase at the centre, in [−π, π], `(n,)`. 0 is a bright bar.
        center: The envelope's row and column, `(n, 2)`.
        sigma: The envelope's standard deviations across and along the stripes, `(n, 2)`.
        fitted: The fitted functions, `(n, h, w)`.
    """

    explained_variance: Array
    frequency: Array
    orientation: Array
    phase: Array
    center: Array
    sigma: Array
    fitted: Array


def fit_gabors(filters: ArrayLike) -> GaborFits:
    """Fits a Gabor function to each filter by least squares.

    With u across the stripes and v along them, both measured from the centre, the function is

        amplitude · exp(−u² / 2σ_u² − v² / 2σ_v²) · cos(2π · frequency · u + phase) + offset.

    Nine parameters explain part of any small filter, so compare with random ones of that size.

    Args:
        filters: `(n, h, w)`, `(n, h, w, 1)`, or RGB `(n, h, w, 3)`, whose luminance is fitted.
            Both sides must be at least 3.

    Returns:
        The parameters, the fitted functions and the variance that they explain.

    Examples:
        >>> import numpy as np
        >>> y, x = np.mgrid[-5:6, -5:6]
        >>> fits = fit_gabors([np.exp(-(x**2 + y**2) / 8) * np.cos(2 * np.pi * 0.2 * x)])
        >>> print(fits.explained_variance.round(2), fits.frequency.round(2))
        [1.] [0.2]
    """
    images = np.asarray(filters, "float64")
    shape = images.shape
    if images.ndim == 4 and shape[-1] in (1, 3):
        images = images @ LUMA if shape[-1] == 3 else images[..., 0]
    if images.ndim != 3 or min(shape[1:3]) < 3 or not len(images):
        raise ValueError(
            "`filters` must be (n, h, w), (n, h, w, 1) or (n, h, w, 3) with sides of at least 3. "
            f"Received: filters.shape={shape}"
        )
    if not np.isfinite(images).all():
        raise ValueError("`filters` must be finite. Received: filters with NaN or infinity")

    explained, fitted = np.zeros(len(images)), images.copy()
    parameters = np.full((len(images), 9), np.nan)
    for i in np.flatnonzero(np.ptp(images, axis=(1, 2))):
        mean, scale = images[i].mean(), images[i].std()
        result = _fit((images[i] - mean) / scale)
        parameters[i], explained[i] = result.x, 1 - np.mean(result.fun**2)
        fitted[i] += scale * result.fun.reshape(shape[1:3])

    angle, frequency, even, odd = parameters[:, 4:8].T
    # Half a turn reverses u, and with it the sign of the odd part.
    half_turns = np.floor(angle / np.pi + 1e-9)
    orientation = np.maximum(angle - np.pi * half_turns, 0)
    phase = np.arctan2(np.where(half_turns % 2, odd, -odd), even)
    center, sigma = parameters[:, :2], parameters[:, 2:4]
    return GaborFits(explained, frequency, orientation, phase, center, sigma, fitted)


def _fit(image: Array) -> Any:
    """SciPy's best result for a standardised filter."""
    from scipy.optimize import least_squares

    grid, target = np.indices(image.shape).reshape(2, -1), image.ravel()
    h, w = image.shape
    lower = [-1, -1, 0.3, 0.3, -np.inf, 0, -np.inf, -np.inf, -np.inf]
    upper = [h, w, 4 * max(h, w), 4 * max(h, w), np.inf, 0.5, np.inf, np.inf, np.inf]
    results = []
    for start in _starts(image, grid):
        # The last three parameters are linear, so they can start at their optimum.
        basis = _gabor(np.r_[start, 0, 0, 0], grid)[1][:, 6:]
        results.append(
            least_squares(
                lambda p: _gabor(p, grid)[0] - target,
                np.r_[start, np.linalg.lstsq(basis, target, rcond=1e-3)[0]],
                lambda p: _gabor(p, grid)[1],
                bounds=(lower, upper),
                ftol=1e-4,
                max_nfev=40,
            )
        )
    return min(results, key=lambda result: result.cost)


def _starts(image: Array, grid: Array) -> list[list[float]]:
    """Envelopes at the energy's centroid and at its peak, each with its strongest wave."""
    energy = image.ravel() ** 4  # The fourth power keeps background noise from pulling.
    centroid = grid @ energy / energy.sum()
    spread = max(1.0, np.sqrt(((grid.T - centroid) ** 2).sum(axis=1) @ energy / energy.sum()))
    peak = grid[:, energy.argmax()]
    side = 4 * max(image.shape)
    starts = []
    for center, sigma in ((centroid, spread), (centroid, side / 8), (peak, 1.5)):
        window = np.exp(-((grid.T - center) ** 2).sum(axis=1) / (4 * sigma**2))
        spectrum = np.abs(np.fft.rfft2(image * window.reshape(image.shape), (side, side)))
        row, column = np.unravel_index(spectrum.argmax(), spectrum.shape)
        down, across = np.fft.fftfreq(side)[row], column / side
        # At 0 and 0.5 cycles a pixel the odd part vanishes and the fit cannot move.
        frequency = np.clip(np.hypot(down, across), 0.04, 0.46)
        starts.append([*center, sigma, sigma, np.arctan2(down, across), frequency])
    return starts


def _gabor(parameters: Array, grid: Array) -> tuple[Array, Array]:
    """The function at each pixel, and its Jacobian."""
    row, column, sigma_u, sigma_v, angle, frequency, even, odd, offset = parameters
    cos, sin, k = np.cos(angle), np.sin(angle), 2 * np.pi * frequency
    y, x = grid[0] - row, grid[1] - column
    u, v = x * cos + y * sin, y * cos - x * sin
    envelope = np.exp(-0.5 * ((u / sigma_u) ** 2 + (v / sigma_v) ** 2))
    d_even, d_odd = envelope * np.cos(k * u), envelope * np.sin(k * u)
    value, d_phase = even * d_even + odd * d_odd, odd * d_even - even * d_odd
    d_u, d_v = k * d_phase - value * u / sigma_u**2, -value * v / sigma_v**2
    jacobian = [
        -sin * d_u - cos * d_v,
        sin * d_v - cos * d_u,
        value * u**2 / sigma_u**3,
        value * v**2 / sigma_v**3,
        v * d_u - u * d_v,
        2 * np.pi * u * d_phase,
        d_even,
        d_odd,
        np.ones_like(u),
    ]
    return value + offset, np.array(jacobian).T
