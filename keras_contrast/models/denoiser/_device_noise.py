"""Removing noise that is not plain white, from the planes that `stabilized` makes."""

import math
from collections.abc import Sequence

import numpy as np

from keras_contrast._types import Array
from keras_contrast.models.denoiser import _noise_model, _planes
from keras_contrast.models.denoiser._noise_model import NoiseModel

# Real noise has heavy tails, and the rest of it would be taken for detail. So it is overstated,
# and not quite whitened.
_CAUTION, _WHITENING = 1.17, 0.9
# Blotches that the local mean lets through are found at this fraction of the size.
_COARSE = 4
# The side of the areas whose brightness is restored.
_AREA = 33


def remove(
    network: _planes.Network, planes: Array, noise: NoiseModel, views: Sequence[int]
) -> None:
    """In place. The first plane holds most of the picture, and once clean it guides the others."""
    from scipy import fft

    guides: dict[bool, Array] = {}
    for index in noisy_planes(noise):
        found = []
        for coarse in (False, True):
            scale = whitened(planes[index], noise.spectra[index], coarse)
            hints = guides.get(coarse), traits(noise, index, coarse)
            clean = _planes.cleaned(network, scale.detail, views[:1] if coarse else views, *hints)
            guides.setdefault(coarse, clean)
            found.append(fft.dctn(scale.noise(clean), norm="ortho"))
        fine, small = found
        low = fine[: small.shape[0], : small.shape[1]]
        low += coarse_shares(small.shape) * (small - low)
        planes[index] -= fft.idctn(fine, norm="ortho")


def noisy_planes(noise: NoiseModel) -> list[int]:
    return np.flatnonzero(noise.spectra[:, 0]).tolist()


def reduced(plane: Array) -> Array:
    """The coarse copy. White noise is as strong in it as before."""
    from scipy import fft

    rows, columns = (math.ceil(side / _COARSE) for side in plane.shape)
    return fft.idctn(fft.dctn(plane, norm="ortho")[:rows, :columns], norm="ortho")


def coarse_shares(shape: Sequence[int]) -> Array:
    """How much of the result the coarse copy gives, at each frequency of its DCT."""
    return np.clip(1.5 - 2 * np.hypot(*np.ix_(*(np.arange(side) / side for side in shape))), 0, 1)


def whitened(plane: Array, spectrum: Array, coarse: bool) -> _planes.Whitened:
    softened = spectrum**_WHITENING * np.median(spectrum[2:5]) ** (1 - _WHITENING)
    gains = _noise_model.gains(_CAUTION * softened, plane.shape)
    plane = reduced(plane) if coarse else plane
    return _planes.whitened(plane, gains[: plane.shape[0], : plane.shape[1]])


def traits(noise: NoiseModel, index: int, coarse: bool) -> Array:
    """What the tuning knows of a plane: its spectrum, its part, and how strong the noise is."""
    first, *others = noisy_planes(noise)
    logs, noisy = np.log(noise.spectra[index]), noise.deviations[:, 0] > 0
    steps = np.ptp(noise.levels[noisy], axis=1) / np.median(noise.deviations[noisy], axis=1)
    return np.r_[
        logs - logs.mean(),
        np.clip(logs.mean() - np.log(noise.spectra[first]).mean(), -2, 2),
        np.log(steps.mean()).clip(1, 5) - 3,
        (index != first, bool(others), coarse, 1),
    ]


def lost_brightness(noise: NoiseModel, pixels: Array, clean: Array) -> Array:
    """What brings wide areas of `clean` to the mean of `pixels`, or in colour up to their median.

    A camera's tone curve stretches the darker half of the noise, which lowers the mean but keeps
    the median. The noise of counted photons leans the other way, and there the mean is right. A
    grey picture may be a measurement, so it always keeps its mean.
    """
    lost = np.zeros(clean.shape, "float32")
    for c in np.flatnonzero(noise.deviations[:, 0]).tolist():
        deviations = np.interp(clean[..., c], noise.levels[c], noise.deviations[c])
        errors = ((pixels[..., c] - clean[..., c]) / deviations).astype("float32")
        shifts = _wide_mean(errors * deviations) / _wide_mean(deviations)
        if len(noisy_planes(noise)) > 2:
            # A smooth sign, as whole levels make the median jump. Gaussian noise gives zero.
            shifts += _wide_mean(1.7 * (np.tanh(3 * errors) - 0.76 * errors)).clip(0)
        lost[..., c] = deviations * shifts
    return lost


def _wide_mean(plane: Array) -> Array:
    from scipy import ndimage

    for _ in range(3):
        plane = ndimage.uniform_filter(plane, _AREA)
    return plane
