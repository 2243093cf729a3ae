"""Training the denoiser's network on the planes that `denoise` makes of simulated recordings."""

import keras
import numpy as np
from keras import ops
from parts import devices

import keras_contrast as kc
from keras_contrast.models.denoiser import _noise_model, _planes, _windows

SIDE, CROPS_A_PLANE = 128, 4


def device_crops(photographs: list[np.ndarray], side: int, count: int, seed: int) -> np.ndarray:
    """Crops of the network's input, its target, and the weight of each frequency of the error."""
    random, found = np.random.default_rng(seed), []
    while len(found) < count:
        pair = devices.recording(photographs[random.integers(len(photographs))], SIDE, random)
        noise = kc.models.estimate_noise(pair[0])
        planes = [_noise_model.stabilized(noise, picture) for picture in pair]
        for p, (noisy, clean, spectrum) in enumerate(zip(*planes, noise.spectra, strict=True)):
            if not spectrum.any():
                continue
            gains = _noise_model.gains(spectrum, noisy.shape)
            x = _planes._filtered(_planes._detail(noisy, gains.max()), 1 / gains)
            errors = _planes._filtered(noisy - clean, 1 / gains)
            # Where the estimate has failed, the network cannot tell.
            if not 0.5 < errors.std() < 1.4 or x.std() > 2 * _planes._CONTRAST:
                continue
            weights = _noise_model.gains(spectrum, (side, side))
            weights /= np.sqrt(np.mean(weights**2))
            for top, left in random.integers(SIDE - side, size=(CROPS_A_PLANE // (1 + (p > 0)), 2)):
                crop = np.s_[top : top + side, left : left + side]
                found.append(np.dstack([x[crop], (x - errors)[crop], weights]).astype("float32"))
    return random.permutation(found)[:count]


def white_crops(crops: np.ndarray, seed: int) -> np.ndarray:
    """The same for clean grey crops under white noise, weighted as `Denoiser.fit` does."""
    random, found = np.random.default_rng(seed), []
    for clean, sigma in zip(crops[..., 0], random.uniform(5, 55, len(crops)) / 255, strict=True):
        errors = random.standard_normal(clean.shape)
        x = _planes._detail(clean / sigma + errors, 1)
        found.append(np.dstack([x, x - errors, np.full_like(x, sigma**0.4)]))
    return np.float32(found)


class Trainer(keras.Model):
    """A denoiser's network. The first half of a batch is white, and the rest from devices."""

    def __init__(self, model: kc.models.Denoiser) -> None:
        super().__init__()
        self.network, self.built = model._network, True

    def call(self, crops: np.ndarray) -> np.ndarray:
        return self.network.reconstruct(crops[..., :1])

    def compute_loss(self, x, y, y_pred, sample_weight=None, training=True) -> np.ndarray:
        cosines = np.float32(_windows.cosines(x.shape[1]))
        errors = ops.matmul(ops.matmul(cosines, y_pred[..., 0] - x[..., 1]), cosines.T)
        white, real = ops.split(ops.mean(ops.square(errors * x[..., 2]), (1, 2)), 2)
        # The root gives flat crops, which have little error left, a say in the mean PSNR.
        return ops.mean(white + 0.1 * ops.sqrt(real + 0.005)) / 2
