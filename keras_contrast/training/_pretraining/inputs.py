"""What a layer inside a model sees of a pool of images."""

import functools
from collections.abc import Callable, Iterator

import keras
import numpy as np

from keras_contrast._batches.reservoir import sample_windows
from keras_contrast._types import Array
from keras_contrast.training._feeds import in_batches
from keras_contrast.training._pretraining.pool import ImagePool, Pass
from keras_contrast.training._structure import Place, inference, output_shape

_MOST_PATCH_VALUES = 2**27
_LARGE_MAP, _IMAGES_WITH_LARGE_MAPS = 5, 2000
_SMALLEST_CROP = 0.7


class LayerInputs:
    def __init__(self, place: Place, pool: ImagePool, seed: int | None, verbose: int) -> None:
        self.pool, self.seed, self._place, self._verbose = pool, seed, place, verbose
        self.shape = output_shape(place.below, pool.shape)

    @functools.cached_property
    def _below(self) -> Callable[[Array], Array]:
        return inference(self._place.below, self.pool.shape)

    def _images(self, images: Pass) -> Iterator[tuple[Array, Array]]:
        progress = keras.utils.Progbar(images.length, verbose=self._verbose, unit_name="image")
        for x, labels in in_batches(images.pairs, self.pool.batch_size):
            yield x, labels
            progress.add(len(x))

    def _sample(self) -> Pass:
        # Fewer images give as good a measure if each has many positions.
        is_large = len(self.shape) == 4 and (self.shape[2] or _LARGE_MAP) >= _LARGE_MAP
        return self.pool.sample(_IMAGES_WITH_LARGE_MAPS) if is_large else self.pool.sample()

    def batches(self) -> Iterator[Array]:
        """The inputs for a sample of the images, enough for their means and covariances."""
        return (self._below(x) for x, _ in self._images(self._sample()))

    def positions(self, count: int, axis: int) -> Array:
        """The channels, which lie on `axis` of a batch, at random positions of that sample."""
        count = min(count, _MOST_PATCH_VALUES // self.shape[axis])
        return self._windows(self._sample(), (1, 1), count, axis)[0][:, 0, 0]

    def patches(
        self, size: tuple[int, int], count: int, axis: int, labelled: bool
    ) -> tuple[Array, Array]:
        """Patches from all the images, with their channels last, and their labels.

        An image gives a second patch only when each has given one, and is not read if it gives
        none. So the layers below run on at most `count` images.
        """
        count = min(count, _MOST_PATCH_VALUES // (size[0] * size[1] * self.shape[axis]))
        return self._windows(self.pool.spread(count, labelled), size, count, axis)

    def _windows(
        self, images: Pass, size: tuple[int, int], count: int, axis: int
    ) -> tuple[Array, Array]:
        maps = (
            (_as_maps(np.moveaxis(self._below(x), axis, -1)), y) for x, y in self._images(images)
        )
        return sample_windows(maps, size, count, np.random.default_rng(self.seed))

    def pairs(self) -> tuple[Array, Array]:
        """The inputs for the images, and for a changed view of each."""
        if len(self.pool.shape) != 3:
            raise ValueError(
                f"`x` must hold images, (h, w, c), for {self._place.layer.name} to see other views "
                f"of them. Received: samples of shape {self.pool.shape}"
            )
        random = np.random.default_rng(self.seed)
        first, second = [], []
        for images, _ in self._images(self.pool.sample()):
            first.append(self._below(images))
            second.append(self._below(np.stack([_view(image, random) for image in images])))
        return np.concatenate(first), np.concatenate(second)


def _as_maps(x: Array) -> Array:
    return x if x.ndim == 4 else x.reshape(len(x), -1, 1, x.shape[-1])


def _view(image: Array, random: np.random.Generator) -> Array:
    """`image` cropped and mirrored, with other saturation and white balance."""
    first = keras.config.image_data_format() == "channels_first"
    image = np.moveaxis(image, 0 if first else 2, 2).astype("float32")
    share = random.uniform(_SMALLEST_CROP, 1)
    for axis, side in enumerate(image.shape[:2]):
        start = side * random.uniform(-0.05, 1.05 - share)
        positions = (start + share * np.arange(side)).clip(0, side - 1)
        below = positions.astype(int)
        part = np.expand_dims(positions - below, (1 - axis, 2)).astype("float32")
        low, high = (image.take(index, axis, mode="clip") for index in (below, below + 1))
        image = low + part * (high - low)
    grey = image.mean(2, keepdims=True)
    image = (grey + random.uniform(0, 2) * (image - grey)) * random.uniform(
        0.8, 1.2, image.shape[2]
    )
    return np.moveaxis(image[:, ::-1], 2, 0 if first else 2)
