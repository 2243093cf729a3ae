"""Restoring one NumPy image of any size, type and colour with a denoiser of grey tiles."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_contrast import _batches, _checks
from keras_contrast._types import Array
from keras_contrast.models.denoiser import (
    _device_noise,
    _estimation,
    _noise_model,
    _pictures,
    _planes,
)
from keras_contrast.models.denoiser._noise_model import NoiseModel
from keras_contrast.models.denoiser._planes import Network

# A large picture is worked on in parts, which bounds the memory.
_PART, _MARGIN = 992, 64
# The levels that inpainting descends through, as shares of the image's deviation.
_INPAINTING_LEVELS = np.geomspace(0.4, 0.07, 16)
_INPAINTING_MOMENTUM = 0.5


def denoise(
    network: Network, image: Any, sigma: float | None, noise: NoiseModel | None, views: int
) -> Array:
    image = _pictures.checked(image)
    if not _checks.is_integer(views) or not 1 <= views <= 8:
        raise _checks.invalid("views", views, "an integer from 1 to 8")
    pixels = np.atleast_3d(image)
    noise = _chosen_noise(pixels, sigma, noise)
    result, inside = pixels.copy(), _pictures.interior(pixels)
    marked, usual = np.zeros(pixels.shape, bool), pixels
    for marker in _pictures.markers(pixels):
        marked |= pixels == marker
    if marked.any():
        usual = pixels.copy()
        usual[marked] = pixels.mean(dtype="float64", where=~marked)
    _denoise_parts(network, usual[inside], noise, range(views), result[inside])
    np.copyto(result, pixels, where=marked)
    return result.reshape(image.shape)


def _chosen_noise(pixels: Array, sigma: float | None, noise: NoiseModel | None) -> NoiseModel:
    least, greatest = _pictures.finite_range(pixels)
    if noise is not None:
        if sigma is not None:
            raise ValueError("Pass `sigma` or `noise`, not both.")
        if not isinstance(noise, NoiseModel) or noise.channels != pixels.shape[2]:
            channels = f"a NoiseModel of pictures with {pixels.shape[2]} channels, like `image`"
            raise _checks.invalid("noise", noise, channels)
        return noise
    if sigma is None:
        return _estimation.estimate_noise(pixels)
    sigma = _checks.number("sigma", sigma)
    if pixels.dtype.kind == "f" and least < greatest and sigma > abs(least) + abs(greatest):
        units = f"in the units of `image`, whose values run from {least:.3g} to {greatest:.3g}"
        raise _checks.invalid("sigma", sigma, units)
    return _estimation.white_noise(pixels, sigma)


def _denoise_parts(
    network: Network, pixels: Array, noise: NoiseModel, views: Sequence[int], result: Array
) -> None:
    limits = _pictures.finite_range(pixels)
    is_white = _noise_model.is_white(noise)
    for read, written in _planes.tiles(pixels.shape[:2], _PART, _MARGIN):
        planes = _noise_model.stabilized(noise, pixels[read])
        if is_white:
            for index in _device_noise.noisy_planes(noise):
                plane = _planes.whitened(planes[index], noise.spectra[index, :1])
                planes[index] -= plane.noise(_planes.cleaned(network, plane.detail, views))
        else:
            _device_noise.remove(network, planes, noise, views)
        clean = _noise_model.restored(noise, planes, pixels[read])
        if not is_white:
            clean += _device_noise.lost_brightness(noise, pixels[read], clean)
        result[read][written] = _pictures.cast(clean[written].clip(*limits), result.dtype)


def inpaint(network: Network, image: Any, mask: Any) -> Array:
    """Denoise at falling levels, and put the known pixels back each time."""
    image, mask = _pictures.checked(image), _batches.to_numpy(mask)
    if mask.shape not in (image.shape, image.shape[:2], (*image.shape[:2], 1)):
        raise _checks.invalid("mask.shape", mask.shape, f"{image.shape[:2]}, or that of `image`")
    if not ((mask == 0) | (mask == 1) | (mask == 255)).all():
        raise ValueError("`mask` must be true (1 or 255) where a pixel is missing, and else false.")
    pixels = np.atleast_3d(image)
    missing = np.broadcast_to(np.atleast_3d(mask != 0), pixels.shape)
    if missing.all((0, 1)).any():
        raise ValueError("`mask` must leave some pixels known. It is true where they are missing.")
    _pictures.finite_range(pixels[~missing])
    result = pixels.copy()
    if missing.any():
        filled = _interpolated(np.where(missing, 0, pixels).astype("float64"), ~missing)
        noise = _estimation.white_noise(filled, filled.std((0, 1)).max())
        ahead, smooth = filled.copy(), filled.copy()
        for turn, level in enumerate(_INPAINTING_LEVELS):
            fainter = dataclasses.replace(noise, spectra=level * noise.spectra)
            _denoise_parts(network, ahead, fainter, [turn % 8], smooth)
            np.copyto(ahead, smooth + _INPAINTING_MOMENTUM * (smooth - filled), where=missing)
            np.copyto(filled, smooth, where=missing)
        result[missing] = _pictures.cast(filled[missing], image.dtype)
    return result.reshape(image.shape)


def _interpolated(values: Array, known: Array) -> Array:
    """`values`, zero where unknown, with each gap filled from the finest scale that covers it."""
    from scipy import ndimage

    if known.all():
        return values
    sums, weights = (ndimage.gaussian_filter(a, (0.7, 0.7, 0)) for a in (values, known * 1.0))
    covered = weights > 0
    means = np.divide(sums, weights, out=sums, where=covered)
    if not covered.all():
        coarse = _interpolated(means[::2, ::2], covered[::2, ::2])
        coarse = coarse.repeat(2, 0).repeat(2, 1)[: values.shape[0], : values.shape[1]]
        means = np.where(covered, means, coarse)
    return np.where(known, values, means)
