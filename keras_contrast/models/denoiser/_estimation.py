"""Measuring a device's noise from its pictures.

A block's energy is that of the noise and of the picture together. Blocks are ranked by flatness,
and the energy of each rank is measured in bands of frequency. Noise shows as a floor that many
ranks share, while texture keeps falling. Two small regressions, fitted to photographs under
simulated noise, read the floor from those measurements: first by brightness, then by frequency.
"""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from importlib import resources
from typing import Any

import numpy as np

from keras_contrast._types import Array
from keras_contrast.models.denoiser import _pictures, _windows
from keras_contrast.models.denoiser._noise_model import NoiseModel, power_spectrum, stabilized

# Shares of the blocks, from the flattest on, and from the darkest on.
_RANKS = (0, 0.03, 0.1, 0.25, 0.5, 0.9)
_BINS = (0, 0.03, 0.1, 0.22, 0.36, 0.5, 0.64, 0.78, 0.89, 0.96, 0.99, 1)
# A curve or a spectrum that varies by less than this, in its logarithm, is taken to be level.
_LEVEL = 0.06
# In fewer windows, as of a thumbnail, only white noise of one level can be told from texture.
_FEW_WINDOWS = 50
# The regression has seen few inputs beyond this, such as a step of a thousand deviations gives.
_FAMILIAR = 3.5
# A window that spans this many times the usual range holds such a step, and is left out.
_STEP = 50


@functools.cache
def _weights() -> dict[str, Array]:
    with (resources.files(__package__) / "estimator.npz").open("rb") as file:
        return dict(np.load(file))


def _regression(name: str, inputs: Array) -> Array:
    """Two hidden layers, and a linear one that sees both the second and the inputs."""
    w1, b1, w2, b2, w3, b3 = (_weights()[f"{name}_{index}"] for index in range(6))
    hidden = np.maximum(np.maximum(inputs @ w1 + b1, 0) @ w2 + b2, 0)
    return np.hstack([hidden, inputs]) @ w3 + b3


def _groups(keys: Array, shares: Sequence[float]) -> list[Array]:
    """Indices in the order of `keys`, cut at `shares`. No group is empty."""
    order, cuts = np.argsort(keys, kind="stable"), (np.array(shares) * len(keys)).astype(int)
    return [order[start : max(stop, start + 1)] for start, stop in itertools.pairwise(cuts)]


def _floored(energies: Array) -> Array:
    return energies + 1e-4 * np.median(energies[energies > 0])


def _by_rank(energies: Array, ranks: Sequence[float] = _RANKS) -> Array:
    """`(n, planes, bands)` to the logarithm of each rank's mean, `(planes, ranks, bands)`."""
    roughness = np.log(energies).mean(2)
    groups = _groups(roughness[:, 0] + roughness.mean(1), ranks)
    return np.log(np.stack([energies[group].mean(0) for group in groups], 1))


def _by_steepness(energies: Array) -> Array:
    """As `_by_rank` for one plane, but of each block's shape, whatever its level.

    Where the tone curve leaves the noise uneven, that shape still tells it from texture.
    """
    shapes = energies / energies[:, 3:6].mean(1, keepdims=True)
    return np.log([shapes[group].mean(0) for group in _groups(np.log(shapes).mean(1), _RANKS)])


def _varied_planes(waves: Array) -> tuple[Array, int]:
    """`principal_planes`, and how many of them are more than rounding errors."""
    planes = _windows.principal_planes(waves)
    sizes = np.square(planes.T @ waves).sum((0, 2))
    return planes, int((sizes > 1e-12 * sizes[0]).sum())


def _clipped(blocks: Array) -> Array:
    """The share of each block's pixels at the least and at the greatest value of all."""
    return np.stack([(blocks == end).mean((-1, -2)) for end in (blocks.min(), blocks.max())], -1)


@dataclasses.dataclass
class Brightnesses:
    """One channel's bins: their blocks, and what the regression sees of them."""

    members: list[Array]
    levels: Array
    inputs: Array
    references: Array


def by_brightness(windows: Array) -> list[Brightnesses]:
    blocks = _windows.centres(windows)
    waves = _windows.waves(blocks)
    sizes = np.array([np.median(e[e > 0]) ** 0.5 for e in np.square(waves).mean(2).T])
    # Little of a colour picture lies in its last plane, which shows the noise almost alone.
    planes, count = _varied_planes(waves / sizes[:, None])
    last = _windows.energies(planes[:, count - 1] / sizes @ waves)
    found = []
    for c, size in enumerate(sizes):
        own, levels = _windows.energies(waves[:, c]), blocks[:, c].mean((1, 2))
        varied = np.flatnonzero(own.any(1))
        energies = _floored(np.stack([own, last * size**2 if count > 1 else own], 1))
        energies = (energies[..., ::2] + energies[..., 1::2]) / 2
        members = [varied[group] for group in _groups(levels[varied], _BINS)]
        whole, *bins = (_by_rank(energies[m], (0, 0.08, 0.3, 0.8)) for m in [varied, *members])
        references, clipped = np.array(bins)[:, 0, 1].mean(1), _clipped(blocks[:, c])
        means = np.array([levels[m].mean() for m in members])
        spans = np.log1p(np.abs(means - means[0]) / np.exp(references / 2)) / 2
        rows = np.pad(np.reshape(bins, (len(bins), -1)), [(1, 1), (0, 0)], "edge")
        shared = np.tile(np.r_[whole.ravel(), rows.mean(0)], (len(bins), 1))
        inputs = np.c_[
            (np.c_[rows[:-2], rows[1:-1], rows[2:], shared] - references[:, None]) / 2,
            [
                [*np.sqrt(clipped[m].mean(0)), np.log(min(len(m), 64)) / 4, count > 1]
                for m in members
            ],
            spans,
            _BINS[1:],
        ]
        found.append(Brightnesses(members, means, inputs, references))
    return found


def _curve(bins: Brightnesses, brightest: float) -> tuple[Array, Array]:
    """Levels and deviations. Beyond the last bin, a rising variance goes on rising."""
    logs = (_regression("curve", bins.inputs)[:, 0] + bins.references) / 2
    # Clipping hides the noise near white, but a steep fall would make outliers of clipped pixels.
    logs = np.maximum(logs, np.maximum.accumulate(logs) - 0.9)
    shares = np.diff(_BINS)
    if np.sqrt(shares @ np.square(logs - shares @ logs)) < _LEVEL:
        logs[:] = shares @ logs
    variances, offsets = np.exp(2 * logs), bins.levels - shares @ bins.levels
    slope = max(shares @ (offsets * variances) / (shares @ (offsets**2 + variances / 4)), 0)
    top = max(brightest, bins.levels[-1])
    rises = variances[-1] > 1.1 * variances[-3]
    deviations = np.sqrt(np.r_[variances, variances[-1] + rises * slope * (top - bins.levels[-1])])
    apart = 1e-3 * deviations.min() * np.arange(len(deviations))
    return np.r_[bins.levels, top] + apart, deviations


def _plain_deviations(windows: Array, bins: Brightnesses) -> list[float]:
    """For the plot alone: in each bin, the deviation of the blocks with the flattest surround."""
    surround = windows[:, np.pad(np.zeros((8, 8), bool), 4, constant_values=True)].var(1)
    variances = _windows.centres(windows).var((1, 2), ddof=1)
    flattest = (m[_groups(surround[m], (0, 0.25))[0]] for m in bins.members)
    return [*(variances[m].mean() ** 0.5 for m in flattest), 0]


def _white(deviations: Array) -> Array:
    return np.outer(deviations, np.ones_like(NoiseModel.frequencies))


def curves(windows: Array) -> NoiseModel:
    """A model of white noise that follows the brightness."""
    found, channels = by_brightness(windows), windows.shape[1]
    levels, deviations = np.stack([*map(_curve, found, windows.max((0, 2, 3)))], 1)
    measured = np.array([*map(_plain_deviations, windows.swapaxes(0, 1), found)])
    return NoiseModel(levels, deviations, np.eye(channels), _white(np.ones(channels)), measured)


def by_frequency(windows: Array, noise: NoiseModel) -> tuple[Array, Array, Array]:
    """The planes, and for each that varies the regression's inputs and their reference."""
    even = np.moveaxis(stabilized(noise, np.moveaxis(windows, 1, -1)), 0, 1)
    spans = np.ptp(even, axis=(2, 3)).max(1)
    even = even[spans <= _STEP * np.median(spans)]
    scales = [_windows.waves(blocks) for blocks in (_windows.centres(even), _windows.halved(even))]
    planes, count = _varied_planes(scales[0])
    energies = [_floored(_windows.energies(planes.T[:count] @ waves)) for waves in scales]
    ranks = np.concatenate([_by_rank(each) for each in energies], 1)
    shared = [
        count > 1,
        np.log(min(len(windows), 512)) / 6,
        np.log(noise.deviations).std(1).mean(),
        *np.sqrt(_clipped(_windows.centres(windows)).mean((0, 1))),
    ]
    references = ranks[:, 2].mean(1)
    shapes = map(_by_steepness, np.concatenate(energies, 2).swapaxes(0, 1))
    inputs = [
        np.r_[(ranks[[p, 0, -1]].ravel() - reference) / 2, p > 0, shared, shape.ravel() / 2 - 0.5]
        for p, (reference, shape) in enumerate(zip(references, shapes, strict=True))
    ]
    return planes, np.clip(inputs, -_FAMILIAR, _FAMILIAR), references


def _measure(windows: Array) -> NoiseModel:
    windows = windows[_windows.usable(windows)]
    noise = curves(windows)
    planes, inputs, references = by_frequency(windows, noise)
    logs = (_regression("spectrum", inputs) + references[:, None]) / 2
    # Most of a plane's frequencies are high ones.
    shares = NoiseModel.frequencies / NoiseModel.frequencies.sum()
    means = (logs @ shares)[:, None]
    level = np.sqrt(np.square(logs - means) @ shares) < _LEVEL
    spectra = np.zeros_like(noise.spectra)
    spectra[: len(logs)] = np.exp(np.where(level[:, None], means, logs))
    noise = dataclasses.replace(noise, planes=planes, spectra=spectra)
    if len(windows) < _FEW_WINDOWS:
        lowest = np.quantile(noise.deviations, 0.25, axis=1, keepdims=True)
        spectra, deviations = _white(spectra.min(1)), lowest + 0 * noise.deviations
        noise = dataclasses.replace(noise, deviations=deviations, spectra=spectra)
    size = power_spectrum(noise).mean() ** 0.5
    return dataclasses.replace(noise, deviations=noise.deviations * size, spectra=spectra / size)


def _among(channels: int, noisy: Sequence[int], noise: NoiseModel | None) -> NoiseModel:
    """The model of the `noisy` channels, among others that have no noise."""
    width = 2 if noise is None else noise.levels.shape[1]
    levels, planes = np.tile(np.arange(width, dtype=float), (channels, 1)), np.eye(channels)
    deviations, measured, spectra = 0 * levels, 0 * levels, _white(np.zeros(channels))
    if noise is not None:
        levels[noisy], deviations[noisy] = noise.levels, noise.deviations
        measured[noisy], spectra[noisy] = noise.measured, noise.spectra
        planes[np.ix_(noisy, noisy)] = noise.planes
    return NoiseModel(levels, deviations, planes, spectra, measured)


def _colour_windows(pictures: Sequence[Array]) -> Array:
    """Without alpha, and with channels that nearly repeat each other made equal."""
    windows = _windows.sample(pictures)
    windows = windows[:, :-1] if _windows.has_alpha(windows) else windows
    return windows[:, _windows.originals(windows)]


def estimate_noise(images: Any) -> NoiseModel:
    """Measure how the noise of a device varies with brightness, channel and frequency.

    Args:
        images: One picture, `(h, w)` or `(h, w, c)`, or a list or a batch of pictures from one
            device with one setting. Their sizes may differ, but not their channels or units.

    Returns:
        A model for `Denoiser.denoise`. It gives no noise to alpha, to clean drawings, or to
        pictures of under about 16×16 pixels.
    """
    several = isinstance(images, list | tuple) or np.ndim(images) == 4
    pictures = [np.atleast_3d(_pictures.checked(one)) for one in (images if several else [images])]
    if len(counts := sorted({pixels.shape[2] for pixels in pictures})) != 1:
        raise ValueError(f"`images` must hold pictures with one number of channels, not {counts}.")
    for pixels in pictures:
        _pictures.finite_range(pixels)
    windows = _colour_windows(pictures)
    blocks = _windows.centres(windows).swapaxes(0, 1)
    noisy = [c for c, channel in enumerate(blocks) if not _windows.is_drawn(channel)]
    noise = _measure(windows[:, noisy]) if noisy else None
    return _among(counts[0], noisy, noise)


def white_noise(pixels: Array, sigma: float) -> NoiseModel:
    """Noise of one deviation in each channel that varies, but for alpha."""
    windows = _colour_windows([pixels])
    noisy = [c for c in range(windows.shape[1]) if pixels[..., c].min() < pixels[..., c].max()]
    if not (sigma and noisy):
        return _among(pixels.shape[2], [], None)
    windows = windows[:, noisy]
    planes = _windows.principal_planes(_windows.waves(_windows.centres(windows)))
    # Channels that repeat each other repeat their noise too.
    originals = _windows.originals(windows)
    variances = np.diag(planes.T @ (originals[:, None] == originals) @ planes).round(6)
    levels, deviations = (np.tile(row, (len(noisy), 1)) for row in ([0, sigma], [sigma, sigma]))
    noise = NoiseModel(levels, deviations, planes, _white(np.abs(variances) ** 0.5), 0 * levels)
    return _among(pixels.shape[2], noisy, noise)
