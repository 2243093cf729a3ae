"""The part of `NoveltyDetector` that remembers how good images look, in each place."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_contrast._batches import likeness
from keras_contrast._ops.resizing import resize
from keras_contrast._types import Array, Shape, Tensor
from keras_contrast._weights import add_constant_weight
from keras_contrast.models.novelty_detector import _image_lists
from keras_contrast.models.novelty_detector._level import Level

_COARSEST_SIDE, _SIDE_FOR_STRIDES, _WORST_CELLS = 48, 192, 4
# An image that is a little odd all over, as under another lamp, is less suspect than its spots.
_BACKGROUND_SHARE = 0.4
# Of the logarithms of brightness and sharpness: how far beyond the good images' is free, and the
# cost of more.
_MARGIN, _EXCESS_COST = math.log(1.5), 5.0
_STRAY = np.log([10, 2])
_IMAGES_FOR_FEATURES, _PIXELS_FOR_FEATURES = 32, 2**21


def _normalized(images: Tensor) -> tuple[Tensor, Tensor]:
    """The images at a mean magnitude of one, and the logarithms of brightness and sharpness."""
    brightness = ops.mean(ops.abs(images), (1, 2, 3)) + 1e-12
    x = images / brightness[:, None, None, None]
    sharpness = ops.mean(ops.abs(x[:, 1:, 1:] - x[:, :-1, :-1]), (1, 2, 3)) + 1e-6
    return x, ops.log(ops.stack([brightness, sharpness], 1))


def _bounds(overall: Array) -> Array:
    """The least and the most of each column, less strays such as one blank frame."""
    low, high = np.quantile(overall, [0.1, 0.9], axis=0, method="nearest")
    is_stray = ((overall < low - _STRAY) | (overall > high + _STRAY)).any(1)
    usual = overall if is_stray.all() else overall[~is_stray]
    return np.array([usual.min(0) - _MARGIN, usual.max(0) + _MARGIN])


class Memory(keras.layers.Layer):
    """Gives each image's score and its map. It has no weights until it is built for `adapt`.

    Attributes:
        sketches: Of the images that it learned from, which are no use for calibration.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.sketches = likeness.sketches([])

    def build(self, input_shape: Shape) -> None:
        self.image_shape: Any = tuple(input_shape[1:])
        side = math.sqrt(input_shape[1] * input_shape[2])
        count = max(3, 1 + int(math.log2(side / _COARSEST_SIDE)))
        stride = 2 if side >= _SIDE_FOR_STRIDES else 1
        self.levels = [Level(2**i, 1 if i else stride) for i in range(count)]
        for level in self.levels:
            level.build(input_shape)
        self.bounds = add_constant_weight(self, "bounds", 0, (2, 2), trainable=False)
        # The usual score and its deviation, of this layer and of the scorer.
        self.standards = add_constant_weight(self, "standards", 0, (2, 2), trainable=False)

    def _learn_features(self, batches: list[Array], seed: int | None) -> None:
        batches = [x / (np.abs(x).mean((1, 2, 3), keepdims=True) + 1e-12) for x in batches]
        random = np.random.default_rng(seed)
        for level in self.levels:
            level.learn_filters(np.concatenate(batches), random)
        features = _image_lists.on_batches(
            lambda x: [level.features(x) for level in self.levels], self.image_shape[:2]
        )
        for level, *maps in zip(self.levels, *map(features, batches), strict=True):
            level.projection.adapt(np.concatenate(maps))
            level.projection.forget_scale()  # These are no pixels.

    def _described(self, images: Tensor) -> list[Tensor]:
        images, overall = _normalized(images)
        return [overall, *(level.by_block(images) for level in self.levels)]

    def adapt(self, batches: Iterator[Array], seed: int | None) -> None:
        """Learn from batches of float32 images in one pass, and the features from the first."""
        size = self.image_shape[:2]
        count = min(_IMAGES_FOR_FEATURES, _PIXELS_FOR_FEATURES / math.prod(size))
        first = list(itertools.islice(batches, math.ceil(count / _image_lists.batch_size(size))))
        self._learn_features(first, seed)

        describe = _image_lists.on_batches(self._described, size)
        sums, products = ([np.zeros(()) for _ in self.levels] for _ in range(2))
        overall: list[Array] = []
        sketches: list[Array] = []
        for batch in itertools.chain(first, batches):
            measures, *described = describe(batch)
            overall.extend(measures)
            sketches.extend(likeness.sketches(batch))
            for i, features in enumerate(described):
                rows = features.swapaxes(0, 1).reshape(features.shape[1], -1, features.shape[3])
                sums[i] = sums[i] + features.sum(0, "float64")
                products[i] = products[i] + rows.mT @ rows
        for level, *moments in zip(self.levels, sums, products, strict=True):
            level.learn_gaussians(len(overall), *moments)
        self.bounds.assign(_bounds(np.array(overall)))
        self.add_seen(np.array(sketches))

    def add_seen(self, sketches: Array) -> None:
        self.sketches = np.unique(np.concatenate([self.sketches, sketches]), axis=0)

    def call(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        images, overall = _normalized(inputs)
        grid = self.levels[0].grid
        cells = sum(resize(ops.log(level(images) + 1), grid) for level in self.levels)
        cells = cells / len(self.levels)
        bounds = ops.convert_to_tensor(self.bounds)
        excess = ops.sum(ops.relu(bounds[0] - overall) + ops.relu(overall - bounds[1]), 1)
        background = ops.mean(cells, (1, 2, 3), keepdims=True)
        cells = cells - _BACKGROUND_SHARE * background + _EXCESS_COST * excess[:, None, None, None]
        count = math.prod(grid)
        worst, _ = ops.top_k(ops.reshape(cells, (-1, count)), min(_WORST_CELLS, count))
        return ops.mean(worst, 1), cells

    def save_own_variables(self, store: Any) -> None:
        if self.built:
            super().save_own_variables(store)
            store["shape"], store["sketches"] = np.array(self.image_shape), self.sketches

    def load_own_variables(self, store: Any) -> None:
        saved = {key: store[key] for key in store.keys()}  # noqa: SIM118 (no `__iter__`)
        if saved:
            shape, self.sketches = np.array(saved.pop("shape")), np.array(saved.pop("sketches"))
            if not self.built:
                self.build((None, *shape.tolist()))
        super().load_own_variables(saved)
