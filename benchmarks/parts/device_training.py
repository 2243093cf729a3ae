"""Training a denoiser's tuning on the planes that `denoise` makes of simulated recordings."""

import dataclasses
import functools
from pathlib import Path

import keras
import numpy as np
from keras import ops
from parts import devices
from scipy import fft, ndimage

import keras_contrast as kc
from keras_contrast.models.denoiser import _device_noise, _noise_model, _planes, _windows

# A picture's coarse copy is one crop.
CROP, SIDE = 48, 192
SHELF, COARSE_SHARE = 250, 0.3
# The shelves after so many have smooth noise, whose true spectrum is given.
USUAL = 14
# In levels of 255: the photographs' own grain, and noise that is not worth the time.
GRAIN, FAINT = 4, 2
# A real camera's blotches are stronger than their estimate, by up to this much in the logarithm.
SHORTFALL = 0.45
# A batch: the first planes of colour pictures and of grey ones, then another plane of the former.
COLOUR, GREY = 3, 2
# Factors on the learning rate, for weights of different sizes.
PACES = {"analysis": 2, "threshold": 0.7, "coupling": 4, "gain": 4, "guidance": 4}
PACES |= {"features": 4, "hidden": 4, "traits": 8, "scales": 2}


def _scale(pair: list, noise: kc.models.NoiseModel, index: int, coarse: bool) -> tuple:
    """The network's input with its true noise, the weight of each frequency, and the traits."""
    noisy, errors = pair[0][index], pair[0][index] - pair[1][index]
    x = _device_noise.whitened(noisy, noise.spectra[index], coarse)
    # `denoise` sets the brightness of wide areas itself.
    errors -= ndimage.gaussian_filter(errors, 16, truncate=2)
    errors = _planes.filtered(_device_noise.reduced(errors) if coarse else errors, 1 / x.gains)
    shares = _device_noise.coarse_shares((CROP, CROP))
    if not coarse:
        shares = 1 - np.pad(shares, (0, SIDE - CROP))
    weights = (x.gains * np.sqrt(shares))[:: len(shares) // CROP, :: len(shares) // CROP]
    maps = np.dstack([x.detail, errors, x.shares])
    return np.float16(maps), np.float32(weights), _device_noise.traits(noise, index, coarse)


def _with_true_spectra(noise: kc.models.NoiseModel, pair: list) -> kc.models.NoiseModel:
    powers = fft.dctn(pair[0] - pair[1], axes=(1, 2), norm="ortho") ** 2
    radii = np.hypot(*np.indices((SIDE, SIDE))) / (2 * SIDE)
    rings = [np.abs(radii - frequency) < 0.015 for frequency in noise.frequencies]
    spectra = np.transpose([powers[:, ring].mean(1) ** 0.5 for ring in rings])
    size = np.sqrt(powers.mean())
    spectra = np.maximum(spectra / size, 1e-3) * (noise.spectra > 0)
    return dataclasses.replace(noise, deviations=noise.deviations * size, spectra=spectra)


def _picture(photograph: np.ndarray, random: np.random.Generator, smooth: bool) -> list | None:
    """For both scales, the first plane and at most one other."""
    pair = devices.recording(photograph, SIDE, random, smooth)
    if np.std(pair[0] - pair[1]) < FAINT:
        return None
    if _noise_model.is_white(noise := kc.models.estimate_noise(pair[0])):
        return None
    if smooth:
        noise = _with_true_spectra(noise, [_noise_model.stabilized(noise, x) for x in pair])
    first, *others = _device_noise.noisy_planes(noise)
    indices = [first, *random.permutation(others)[:1].tolist()]
    pair = [_noise_model.stabilized(noise, picture) for picture in pair]
    scales = [[_scale(pair, noise, index, coarse) for index in indices] for coarse in (False, True)]
    # Where the estimate has failed outright, the network cannot tell.
    return scales if all(0.3 < np.float32(m[..., 1]).std() < 2.5 for m, _, _ in scales[0]) else None


def recordings(photographs: list[np.ndarray], count: int, folder: Path) -> list:
    """They are kept in `folder`, a shelf at a time."""
    found, denoiser = [], kc.models.pretrained_denoiser()

    @functools.cache
    def scene(index: int) -> np.ndarray:
        """Enlarged, a photograph's grain would teach that blotches are detail."""
        return denoiser.denoise(np.float32(photographs[index]), GRAIN, views=1)

    for seed in range(count // SHELF):
        if not (path := folder / f"recordings-{seed}.npy").exists():
            random, shelf = np.random.default_rng(seed), np.empty(SHELF, object)
            for place in range(SHELF):
                while shelf[place] is None:
                    index = random.integers(len(photographs))
                    photograph = photographs[index] if seed >= USUAL else scene(index)
                    shelf[place] = _picture(photograph, random, seed >= USUAL)
            np.save(folder / "draft.npy", shelf)
            (folder / "draft.npy").replace(path)
        found += [(scales, seed >= USUAL) for scales in np.load(path, allow_pickle=True)]
    return found


def _crops(scales: list, is_exact: bool, random: np.random.Generator) -> list[tuple]:
    planes, view = scales[int(random.random() < COARSE_SHARE)], random.integers(8)
    top, left = random.integers(len(planes[0][0]) - CROP + 1, size=2)
    # The other plane stands for two.
    weights = [plane[1] * np.sqrt(count) for count, plane in enumerate(planes, 1)]
    size = np.sqrt(np.square(weights).mean((1, 2)).sum())
    steepness = np.clip((planes[0][2][0] - planes[0][2][8]) / 2, 0, 1)
    gain = np.exp(random.uniform(0, SHORTFALL) * steepness * (len(planes) > 1 and not is_exact))
    crops = (
        np.rot90(maps[top : top + CROP, left : left + CROP], view) * np.float32([gain, gain, 1])
        for maps, _, _ in planes
    )
    return [
        (np.dstack([crop[:: 1 if view < 4 else -1], weight / (size * gain)]), plane[2])
        for crop, weight, plane in zip(crops, weights, planes, strict=True)
    ]


def batches(pictures: list, count: int, seed: int):
    random = np.random.default_rng(seed)
    kinds = [[picture for picture in pictures if len(picture[0][0]) == n] for n in (2, 1)]
    for _ in range(count):
        colour, grey = (
            [_crops(*kind[index], random) for index in random.integers(len(kind), size=size)]
            for kind, size in zip(kinds, (COLOUR, GREY), strict=True)
        )
        rows = [planes[0] for planes in colour + grey] + [planes[1] for planes in colour]
        yield tuple(np.float32(column) for column in zip(*rows, strict=True))


class Trainer(keras.Model):
    """A trainable tuning for a denoiser's network, which stays as it is."""

    def __init__(self, model: kc.models.Denoiser) -> None:
        super().__init__()
        self.network, self.tuning = model._network, model._network.new_tuning()
        self.network.trainable, self.built = False, True
        random = np.random.default_rng(0)
        for weight in self.tuning.weights:
            if weight.name in ("features", "hidden", "traits"):
                weight.assign(random.normal(0, weight.shape[1] ** -0.5, weight.shape))
            elif weight.name == "guidance":
                weight.assign(0.05 * np.eye(len(weight.numpy())))

    def call(self, inputs: tuple) -> np.ndarray:
        (x, other_x), (traits, other_traits) = (
            ops.split(part, [COLOUR + GREY]) for part in (inputs[0][..., :1], inputs[1])
        )
        first = self.network.reconstruct_tuned(self.tuning, x, ops.zeros_like(x), traits)
        guides = ops.stop_gradient(first[:COLOUR])
        other = self.network.reconstruct_tuned(self.tuning, other_x, guides, other_traits)
        return ops.concatenate([first, other])[..., 0]

    def compute_loss(self, x, y, y_pred, sample_weight=None, training=True) -> np.ndarray:
        detail, noise, shares, weights = ops.unstack(x[0], axis=3)
        cosines = np.float32(_windows.cosines(CROP))
        errors = ops.matmul(ops.matmul(cosines, (detail - y_pred) * shares - noise), cosines.T)
        first, other = ops.split(ops.mean(ops.square(errors * weights), (1, 2)), [COLOUR + GREY])
        # As in a mean of PSNRs, crops that have little error left count too.
        return ops.mean(ops.log(first + ops.pad(other, [(0, GREY)]) + 0.04))
