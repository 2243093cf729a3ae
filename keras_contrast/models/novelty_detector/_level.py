"""How good images look at one scale: local features, and a Gaussian for them in each place."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_contrast import _batches, layers
from keras_contrast._batches.kmeans import spherical_kmeans
from keras_contrast._batches.reservoir import sample_windows
from keras_contrast._ops.resizing import resize
from keras_contrast._types import Array, Shape, Tensor
from keras_contrast._weights import add_constant_weight

_PATCH, _FILTERS, _PATCHES, _COMPONENTS, _POOL = 5, 32, 20_000, 32, 4
# Relative to the usual variance of a patch. Weaker patches keep their contrast.
_CONTRAST_FLOOR = 1.5
_ENERGY_FLOOR, _COLOUR_WEIGHT, _BLUR = 0.05, 3.0, 0.7
# Neighbouring cells share a covariance beyond this many, which bounds the model's size.
_MOST_COVARIANCES = 1600
_SHARED, _RIDGE, _SMALLEST_VARIANCE = 0.2, 0.01, 1e-4


def _border_gains(grid: tuple[int, int]) -> Array:
    """The blur averages fewer cells at a border. Their features would vary more, and seem novel."""
    gains = []
    for count in grid:
        weights = np.exp(-0.5 * np.square(np.subtract.outer(*[np.arange(count)] * 2) / _BLUR))
        variances = np.square(weights).sum(1) / np.square(weights.sum(1))
        gains.append(np.sqrt(variances.min() / variances))
    return np.outer(*gains).astype("float32")[..., None]


class Level(keras.layers.Layer):
    """Gives each cell's squared Mahalanobis distance, for images shrunk by `factor`."""

    def __init__(self, factor: int, stride: int, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.factor, self.stride = factor, stride

    def build(self, input_shape: Shape) -> None:
        _, *sides, channels = input_shape
        cells = [side / (self.factor * self.stride * _POOL) for side in sides]
        self.block = math.ceil(math.sqrt(math.prod(cells) / _MOST_COVARIANCES))
        self.blocks = [max(1, round(count / self.block)) for count in cells]
        self.grid = (self.block * self.blocks[0], self.block * self.blocks[1])
        self._gains = _border_gains(self.grid)
        options: dict[str, Any] = {"data_format": "channels_last", "dtype": "float32"}
        self.blur = layers.GaussianPool(self.grid, _BLUR, **options)
        self.projection = layers.PatchWhitening(
            1, _COMPONENTS, normalize=False, ridge=1.0, **options
        )
        self.blur.build((None, *self.grid, 2 * _FILTERS + channels))
        self.projection.build((None, *self.grid, 2 * _FILTERS + channels))

        def weight(name: str, *shape: int) -> keras.Variable:
            return add_constant_weight(self, name, 0, shape, trainable=False)

        self.kernel = weight("kernel", _PATCH, _PATCH, channels, _FILTERS)
        self.bias, self.floor = weight("bias", _FILTERS), weight("floor")
        count = math.prod(self.blocks)
        self.means = weight("means", count, self.block**2, _COMPONENTS)
        self.whiteners = weight("whiteners", count, _COMPONENTS, _COMPONENTS)

    def _shrunk(self, images: Tensor) -> Tensor:
        rows, columns = (count * self.stride * _POOL for count in self.grid)
        return resize(images, (rows, columns))

    def features(self, images: Tensor) -> Tensor:
        """Each cell's colour, and the logarithm of each filter's energy for either sign."""

        def mean(x: Tensor, side: int, stride: int) -> Tensor:
            return ops.average_pool(x, side, stride, data_format="channels_last")

        images = self._shrunk(images)
        x = ops.pad(images - 1, [(0, 0), *[(_PATCH // 2,) * 2] * 2, (0, 0)], "reflect")
        moments = mean(ops.stack([ops.mean(x, 3), ops.mean(x * x, 3)], 3), _PATCH, self.stride)
        variance = ops.relu(moments[..., 1:] - ops.square(moments[..., :1]))
        responses = ops.conv(x, self.kernel, self.stride, data_format="channels_last")
        responses = responses * ops.rsqrt(variance + self.floor) + self.bias
        energies = [mean(ops.square(ops.relu(r)), _POOL, _POOL) for r in (responses, -responses)]
        side = _POOL * self.stride
        x = self.blur(ops.concatenate([*energies, mean(images, side, side)], 3))
        energies, colour = x[..., : 2 * _FILTERS], x[..., 2 * _FILTERS :]
        return ops.concatenate([ops.log(energies + _ENERGY_FLOOR), _COLOUR_WEIGHT * colour], 3)

    def by_block(self, images: Tensor) -> Tensor:
        """The features as `(images, blocks, a block's cells, components)`."""
        (rows, columns), side = self.blocks, self.block
        x = ops.multiply(self.projection(self.features(images)), self._gains)
        x = ops.swapaxes(ops.reshape(x, (-1, side, columns, side * _COMPONENTS)), 1, 2)
        return ops.reshape(x, (-1, rows * columns, side**2, _COMPONENTS))

    def learn_filters(self, images: Array, random: np.random.Generator) -> None:
        """By k-means on whitened patches."""
        batches = [(self._shrunk(image[None]), np.zeros(1)) for image in images]
        padded = ((np.pad(x, [(0, 0), (0, 1), (0, 1), (0, 0)], "edge"), y) for x, y in batches)
        patches, _ = sample_windows(padded, (_PATCH, _PATCH), _PATCHES, random)
        whitening = layers.PatchWhitening(
            _PATCH, floor=_CONTRAST_FLOOR, data_format="channels_last", dtype="float32"
        )
        whitening.adapt(patches)
        white = _batches.to_numpy(whitening(patches)).reshape(len(patches), -1)
        atoms = spherical_kmeans(white, _FILTERS, 5, True).T
        atoms /= (white @ atoms).std()
        self.kernel.assign(whitening.kernel.numpy() @ atoms)
        self.bias.assign(whitening.bias.numpy() @ atoms)
        self.floor.assign(_CONTRAST_FLOOR * patches.var((1, 2, 3)).mean())

    def learn_gaussians(self, count: int, sums: Array, products: Array) -> None:
        """From the sums over `count` images of `by_block`, and of each block's outer products."""
        means = sums / count
        covariances = (products / count - means.mT @ means) / self.block**2
        shared = covariances.mean(0)
        ridge = _RIDGE * shared.diagonal().mean() + _SMALLEST_VARIANCE
        covariances += _SHARED * (shared - covariances) + ridge * np.eye(_COMPONENTS)
        self.means.assign(means)
        self.whiteners.assign(np.linalg.inv(np.linalg.cholesky(covariances)).mT)

    def call(self, inputs: Tensor) -> Tensor:
        (rows, columns), side = self.blocks, self.block
        x = ops.swapaxes(self.by_block(inputs) - self.means, 0, 1)
        x = ops.reshape(x, (rows * columns, -1, _COMPONENTS))
        x = ops.sum(ops.square(ops.matmul(x, self.whiteners)), 2)
        x = ops.swapaxes(ops.reshape(x, (rows * columns, -1, side**2)), 0, 1)
        x = ops.swapaxes(ops.reshape(x, (-1, columns, side, side)), 1, 2)
        return ops.reshape(x, (-1, *self.grid, 1))
