"""What adapts the network to the noise of real devices, and leaves white noise to it."""

from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from keras_contrast._ops.shrinkage import magnitude
from keras_contrast._sparse.flat import FlatGrid, product
from keras_contrast._types import Shape, Tensor
from keras_contrast._weights import add_constant_weight

# How many numbers describe a plane's noise.
TRAITS = 15
# The features of a place, those of them that are also averaged around it, and how far.
_FEATURES, _AVERAGED, _REACH = 32, 12, 3.0


class Context(NamedTuple):
    """The weights that scale each atom's threshold at each place."""

    features: Tensor
    hidden: Tensor
    traits: Tensor
    scales: Tensor
    guidance: Tensor

    def threshold_scales(
        self, own: Tensor, guide: Tensor, traits: Tensor, grid: FlatGrid
    ) -> Tensor:
        """From the atoms' responses to a plane and to its guide, laid out as codes on `grid`."""
        own, guide = magnitude(own), magnitude(guide)
        local = ops.log(1 + magnitude(product(self.features, ops.concatenate([own, guide]))))
        both = ops.concatenate([local, _averaged(local[:_AVERAGED], grid)])
        shifts = ops.matmul(self.traits, ops.transpose(traits))[..., None, None]
        hidden = ops.relu(grid.maps(product(self.hidden, both)) + shifts)
        scales = ops.exp(product(self.scales, ops.reshape(hidden, (_FEATURES, -1))))
        return scales / (1 + magnitude(product(self.guidance, guide)))


def _averaged(rows: Tensor, grid: FlatGrid) -> Tensor:
    """A Gaussian mean around each place, over the places inside the picture."""
    inside = ops.mean(grid.patches(ops.cast(grid.inside, rows.dtype)), 0, keepdims=True)
    maps = grid.maps(ops.concatenate([rows * inside, inside]))
    for _ in range(2):
        places = np.arange(maps.shape[3]) / _REACH
        bell = np.maximum(np.exp(-((places[:, None] - places) ** 2) / 2) - 0.1, 0)
        lines = ops.matmul(ops.reshape(maps, (-1, len(bell))), ops.cast(bell, rows.dtype))
        maps = ops.swapaxes(ops.reshape(lines, maps.shape), 2, 3)
    sums = ops.reshape(maps, (maps.shape[0], -1))
    return sums[:-1] / (sums[-1:] + 1e-3)


class DeviceTuning(keras.layers.Layer):
    """Offsets to the weights of all steps, and a `Context`. At zero they change nothing.

    Being offsets, they still apply after `fit` has moved the network, which does not train them.
    """

    def __init__(self, steps: dict[str, Shape], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        units = steps["coupling"][-1]
        context = Context(
            (_FEATURES, 2 * units),
            (_FEATURES, _FEATURES + _AVERAGED),
            (_FEATURES, TRAITS),
            (units, _FEATURES),
            (units, units),
        )
        for name, shape in (steps | context._asdict()).items():
            add_constant_weight(self, name, 0.0, shape, trainable=self.trainable)
        self.built = True

    def values(self) -> tuple[list[Tensor], Context]:
        weights, count = list(map(ops.convert_to_tensor, self.weights)), len(Context._fields)
        return weights[:-count], Context(*weights[-count:])

    def load_own_variables(self, store: Any) -> None:
        """Files of formats 1 and 2 have no tuning."""
        blank = {str(i): np.zeros(weight.shape) for i, weight in enumerate(self.weights)}
        super().load_own_variables(store if store.keys() else blank)
