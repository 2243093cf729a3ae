"""A network whose every weight can be learned without labels."""

from typing import Any, NamedTuple

import keras

from keras_contrast import _checks, layers
from keras_contrast._types import Tensor


class _Widths(NamedTuple):
    first: int
    between: int
    second: int
    first_summary: int
    second_summary: int


_SIZES = {"small": _Widths(256, 64, 512, 256, 512), "large": _Widths(640, 96, 1536, 256, 640)}
# Fine-tuning at Adam's default rate then adjusts the learned filters instead of erasing them.
_KERNEL_MULTIPLIER = 0.1
_SMALLEST_SIDE = 16
_NUISANCES = 1024


def feature_network(
    size: str = "small", *, channels: int = 3, resolution: int = 64, seed: int | None = None
) -> keras.Model:
    """A built, untrained network from images of any size to one vector each.

    Each of its two stages whitens patches, filters them, keeps both signs, pools and takes a
    root. The vector holds a whitened summary of both stages. Train it with `training.pretrain`.

    The last layer damps what mirroring and slight changes of colour do to the vector. If those
    tell your classes apart, set `get_layer("invariance").trainable = False` before pre-training.

    Args:
        size: `"small"` has 256 and 512 filters, and gives 8,704 features. `"large"` has 640 and
            1,536, and gives 9,856.
        channels: The images' channels.
        resolution: Longer sides are shrunk to this many pixels; at least 16. The first filters
            are 6 pixels wide, and the time grows with the area.
        seed: Seeds the initial filters.

    Examples:
        >>> feature_network(channels=1).output_shape
        (None, 8704)
    """
    widths = _SIZES[_checks.choice("size", size, _SIZES)]
    shape = (None, None, _checks.integer("channels", channels))
    first = keras.config.image_data_format() == "channels_first"
    images = keras.Input(shape[::-1] if first else shape, name="images")

    def stage(
        number: int, patch: int, ridge: float, units: int, threshold: float, cells: int
    ) -> Any:
        encoder = layers.LinearEncoder(
            units,
            1,
            kernel_multiplier=_KERNEL_MULTIPLIER,
            seed=None if seed is None else 2 * seed + number,
            name=f"encoder_{number}",
        )
        return [
            layers.PatchWhitening(patch, ridge=ridge, name=f"whitening_{number}"),
            encoder,
            layers.TwoSidedRectifier(threshold),
            layers.GaussianPool(cells),
            layers.PowerNorm(),
        ]

    def decorrelation(components: int, name: str) -> keras.layers.Layer:
        return layers.PatchWhitening(
            1, components, normalize=False, standardize=True, ridge=1.0, name=name
        )

    def summary(number: int, components: int) -> list[keras.layers.Layer]:
        return [
            decorrelation(components, f"summary_{number}"),
            keras.layers.UnitNormalization(1 if first else 3),
            keras.layers.Flatten(),
        ]

    resizing = layers.BoundedResizing(
        _checks.integer("resolution", resolution, _SMALLEST_SIDE), _SMALLEST_SIDE
    )
    low = _through([resizing, *stage(1, 6, 0.1, widths.first, 0.8, 9)], images)
    between = decorrelation(widths.between, "decorrelation")
    high = _through([between, *stage(2, 3, 1.0, widths.second, 0.5, 3)], low)
    summaries = [
        _through([layers.GaussianPool(4, 0.4), *summary(1, widths.first_summary)], low),
        # Nine cells of the second stage count as much as sixteen of the first.
        _through([*summary(2, widths.second_summary), keras.layers.Rescaling(4 / 3)], high),
    ]
    features = layers.InvariantProjection(_NUISANCES, name="invariance")(
        keras.layers.Concatenate()(summaries)
    )
    return keras.Model(images, features, name=f"{size}_features")


def _through(steps: list[keras.layers.Layer], x: Tensor) -> Tensor:
    for step in steps:
        x = step(x)
    return x
