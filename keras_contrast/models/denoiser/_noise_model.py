"""A description of a device's noise, and the transforms that make that noise white."""

import dataclasses
import json
from typing import ClassVar

import numpy as np

from keras_contrast._types import Array


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class NoiseModel:
    """How noise varies with brightness, channel and frequency. `estimate_noise` makes one.

    Attributes:
        levels: Rising brightnesses for each channel, `(channels, k)`, in the picture's units.
        deviations: The noise's standard deviation at each of them. Beyond the ends it stays level.
        planes: An orthogonal matrix. Each column mixes the channels, once they have been divided
            by their deviations, into a plane that is denoised as a grey picture.
        spectra: Each plane's deviation at `frequencies`, which are in cycles a pixel. It is 1
            throughout for white noise.
        measured: The plain deviation of flat areas at each of `levels`, or 0 if none was seen.

    Examples:
        >>> from keras_contrast.models import estimate_noise
        >>> noise = estimate_noise(np.random.default_rng(0).normal(100, 5, (128, 128)))
        >>> NoiseModel.from_json(noise.to_json()).deviations.mean().round()
        np.float64(5.0)
    """

    frequencies: ClassVar[Array] = np.array([1.1, 2.1, 3.2, 4.8, 6.9, 8.9, 11.2, 13.9, 17.4]) / 32

    levels: Array
    deviations: Array
    planes: Array
    spectra: Array
    measured: Array

    def __post_init__(self) -> None:
        for name, values in vars(self).items():
            object.__setattr__(self, name, np.array(values, "float64"))
        if not (
            self.levels.ndim == 2
            and self.levels.size
            and self.levels.shape == self.deviations.shape == self.measured.shape
            and self.planes.shape == (self.channels, self.channels)
            and self.spectra.shape == (self.channels, len(self.frequencies))
            and all(np.isfinite(values).all() for values in vars(self).values())
            and (np.diff(self.levels) > 0).all()
            and ((self.deviations > 0).all(1) | (self.deviations == 0).all(1)).all()
            and ((self.spectra > 0).all(1) | (self.spectra == 0).all(1)).all()
            and np.allclose(self.planes.T @ self.planes, np.eye(self.channels), atol=1e-3)
        ):
            shapes = {name: values.shape for name, values in vars(self).items()}
            raise ValueError(
                "A NoiseModel needs rising `levels`, orthogonal `planes`, and `deviations` and "
                f"`spectra` that are positive or all zero, for each channel. Received: {shapes}"
            )

    @property
    def channels(self) -> int:
        """The number of channels that it describes."""
        return len(self.levels)

    @property
    def correlation(self) -> float:
        """The correlation between the noise of neighbouring pixels."""
        power = power_spectrum(self)
        return float(power.sum(0) @ np.cos(np.pi * np.arange(0.5, 32) / 32) / (power.sum() or 1))

    def to_json(self) -> str:
        """The model as text, for `from_json`."""
        return json.dumps({name: values.tolist() for name, values in vars(self).items()})

    @classmethod
    def from_json(cls, text: str | bytes) -> "NoiseModel":
        """The model that `to_json` wrote."""
        try:
            return cls(**json.loads(text))
        except (TypeError, json.JSONDecodeError) as error:
            raise ValueError(f"`text` must come from `NoiseModel.to_json`: {error}") from None

    def __repr__(self) -> str:
        if not self.deviations.any():
            return "no noise"
        ranges = [
            " to ".join(
                dict.fromkeys(f"{float(f'{value:.3g}'):g}" for value in (min(row), max(row)))
            )
            for row in self.deviations
        ]
        text = "σ = " + ", ".join(ranges if len(set(ranges)) > 1 else ranges[:1])
        text += " by brightness" * bool(np.ptp(self.deviations, axis=1).any())
        if abs(self.correlation) < 0.1:
            return f"white noise, {text}"
        return f"noise of {text}; neighbours correlate at {self.correlation:.2f}"


def is_white(noise: NoiseModel) -> bool:
    """Whether it is the same at every frequency and brightness."""
    varies = np.ptp(noise.spectra, axis=1).any() or np.ptp(noise.deviations, axis=1).any()
    return not (varies and noise.deviations.any())


def stabilized(noise: NoiseModel, pixels: Array) -> Array:
    """`(..., c)` as planes `(c, ...)` whose noise is the same at every brightness."""
    channels = np.zeros((noise.channels, *pixels.shape[:-1]))
    for c in np.flatnonzero(noise.deviations[:, 0]).tolist():
        channels[c] = _mapped(pixels[..., c], *_tone_curve(noise, c))
    return np.tensordot(noise.planes.T, channels, 1)


def restored(noise: NoiseModel, planes: Array, pixels: Array) -> Array:
    """Undo `stabilized` for denoised planes. Channels without noise come from `pixels`."""
    channels, result = np.tensordot(noise.planes, planes, 1), pixels.astype("float64")
    for c in np.flatnonzero(noise.deviations[:, 0]).tolist():
        levels, steps = _tone_curve(noise, c)
        # The curve bends, so the mean brightness is that of the noise on both sides.
        means = (_mapped(steps - 1, steps, levels) + _mapped(steps + 1, steps, levels)) / 2
        result[..., c] = _mapped(channels[c], steps, means)
    return result


def gains(spectrum: Array, shape: tuple[int, ...]) -> Array:
    """One of `spectra` at the frequencies of the DCT of a whole plane."""
    radii = np.hypot(*np.ix_(*(np.arange(side) / (2 * side) for side in shape)))
    return np.exp(np.interp(radii, NoiseModel.frequencies, np.log(spectrum)))


def power_spectrum(noise: NoiseModel) -> Array:
    """The channels' mean variance at 32×32 frequencies, once `stabilized`."""
    planes = [
        gains(spectrum, (64, 64))[1::2, 1::2] ** 2 for spectrum in noise.spectra if spectrum.any()
    ]
    return sum(planes, np.zeros((32, 32))) / (np.count_nonzero(noise.deviations[:, 0]) or 1)


def _tone_curve(noise: NoiseModel, channel: int) -> tuple[Array, Array]:
    """Brightnesses, and how many deviations of the noise each lies above the first."""
    levels, deviations = noise.levels[channel], noise.deviations[channel]
    # Two more points at each end carry the curve past its last bend.
    reach = np.array([2, 4])
    levels = np.r_[
        levels[0] - reach[::-1] * deviations[0], levels, levels[-1] + reach * deviations[-1]
    ]
    deviations = np.pad(deviations, 2, "edge")
    knots, between = np.arange(len(levels)), np.arange(8 * len(levels) - 7) / 8
    levels, deviations = (np.interp(between, knots, values) for values in (levels, deviations))
    return levels, np.r_[0, np.cumsum(2 * np.diff(levels) / (deviations[1:] + deviations[:-1]))]


def _mapped(values: Array, x: Array, y: Array) -> Array:
    """Linear interpolation that goes on straight beyond the ends."""
    below, above = np.diff(y)[[0, -1]] / np.diff(x)[[0, -1]]
    values = values.astype("float64", copy=False)
    beyond = values - np.clip(values, x[0], x[-1])
    return np.interp(values, x, y) + beyond * np.where(beyond < 0, below, above)
