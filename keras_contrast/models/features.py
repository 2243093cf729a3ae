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


_SIZES = {"small": _Widths(256, 64, 512, 256, 512), "large": _Widths(384, 96, 1536, 128, 432)}
# Fine-tuning at Adam's default rate then adjusts the learned filters instead of erasing them.
_KERNEL_MULTIPLIER = 0.1
_SMALLEST_SIDE = 16
_NUISANCES, _EXEMPLARS = 1024, 4000
# The length of the exemplars' similarities, beside the summaries' length of 6.
_SIMILARITY_WEIGHT = 4.2


def feature_network(
    size: str = "small",
    *,
    channels: int = 3,
    resolution: int = 64,
    mirror: bool = True,
    seed: int | None = None,
) -> keras.Model:
    """A built, untrained network from images of any size to one vector each.

    Each of its two stages whitens patches, filters them, keeps both signs, pools and takes a
    root. The vector holds a whitened summary of both stages. Train it with `training.pretrain`.

    Args:
        size: `"small"` has 256 and 512 filters, and gives 8,704 features. `"large"` has 384 and
            1,536, also compares each image with 4,000 unlabelled ones, and gives 9,936.
        channels: The images' channels.
        resolution: Longer sides are shrunk to this many pixels; at least 16. The first filters
            are 6 pixels wide, and the time grows with the area.
        mirror: Whether an image's mirror image has its class. `"small"` then damps what mirroring,
            cropping and slight changes of colour do, and `"large"` averages over both images.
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
    lower = stage(1, 6, 0.1, widths.first, 0.8, 9)
    between = decorrelation(widths.between, "decorrelation")
    upper = [between, *stage(2, 3, 1.0, widths.second, 0.5, 3)]
    views = [resizing(images)]
    if mirror and size == "large":
        views.append(keras.ops.flip(views[0], 3 if first else 2))
    lows = [_through(lower, view) for view in views]
    low, high = _mean(lows), _mean([_through(upper, maps) for maps in lows])
    # The second stage has nine cells, and the first sixteen.
    balance = keras.layers.Rescaling(4 / 3 if size == "small" else 3 / 2)
    features = keras.layers.Concatenate()(
        [
            _through([layers.GaussianPool(4, 0.4), *summary(1, widths.first_summary)], low),
            _through([*summary(2, widths.second_summary), balance], high),
        ]
    )
    if size == "large":
        similarities = layers.ExemplarSimilarity(_EXEMPLARS, name="exemplars")(features)
        weighted = keras.layers.Rescaling(_SIMILARITY_WEIGHT)(similarities)
        features = keras.layers.Concatenate()([features, weighted])
    elif mirror:
        features = layers.InvariantProjection(_NUISANCES, name="invariance")(features)
    return keras.Model(images, features, name=f"{size}_features")


def _through(steps: list[keras.layers.Layer], x: Tensor) -> Tensor:
    for step in steps:
        x = step(x)
    return x


def _mean(maps: list[Tensor]) -> Tensor:
    return keras.layers.Average()(maps) if len(maps) > 1 else maps[0]
