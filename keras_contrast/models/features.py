"""A network whose every weight can be learned without labels."""

from typing import Any, NamedTuple

import keras
from keras.layers import Layer

from keras_contrast import _checks, layers
from keras_contrast._types import Tensor

# Fine-tuning at Adam's default rate then adjusts the learned filters instead of erasing them.
_KERNEL_MULTIPLIER = 0.1
_SMALLEST_SIDE = 16
_NUISANCES, _EXEMPLARS = 1024, 2500
# The length of the exemplars' similarities, beside a length of one for each stage's summary.
_SIMILARITY_WEIGHT = 0.85


class _Stage(NamedTuple):
    """What a stage of the large network has, and the summary that it adds to the output."""

    inputs: int
    patch: int
    components: int | None
    filters: int
    cells: int
    summary_cells: int
    summary_size: int


_LARGE = (
    _Stage(0, 4, None, 256, 12, 4, 3584),
    _Stage(64, 3, 384, 1024, 6, 4, 11_264),
    _Stage(128, 3, 768, 2048, 2, 2, 7168),
)


def feature_network(
    size: str = "small",
    *,
    channels: int = 3,
    resolution: int = 64,
    mirror: bool = True,
    seed: int | None = None,
) -> keras.Model:
    """A built, untrained network from images of any size to one vector each.

    Each stage whitens patches, filters them, keeps both signs, pools and takes a root. The vector
    holds a whitened summary of every stage. Train the network with `training.pretrain`.

    Args:
        size: `"small"` has stages of 256 and 512 filters, and gives 8,704 features. `"large"` has
            three, of 256, 1,024 and 2,048, also compares each image with 2,500 unlabelled
            ones, and gives 24,516.
        channels: The images' channels.
        resolution: Longer sides are shrunk to this many pixels; at least 16. The first filters
            are 6 or 4 pixels wide, and the time grows with the area.
        mirror: Whether an image's mirror image has its class. The network then damps what
            mirroring, cropping and slight changes of colour do. `"large"` also averages over both
            images.
        seed: Seeds the initial filters.

    Examples:
        >>> feature_network(channels=1).output_shape
        (None, 8704)
    """
    sizes = {"small": _small, "large": _large}
    describe = sizes[_checks.choice("size", size, sizes)]
    shape = (None, None, _checks.integer("channels", channels))
    images = keras.Input(shape[::-1] if _channels_first() else shape, name="images")
    resizing = layers.BoundedResizing(
        _checks.integer("resolution", resolution, _SMALLEST_SIDE), _SMALLEST_SIDE
    )
    features = keras.layers.Concatenate()(describe(resizing(images), mirror, seed))
    if mirror:
        features = layers.InvariantProjection(_NUISANCES, name="invariance")(features)
    if size == "large":
        similarities = layers.ExemplarSimilarity(_EXEMPLARS, name="exemplars")(features)
        weighted = keras.layers.Rescaling(_SIMILARITY_WEIGHT)(similarities)
        features = keras.layers.Concatenate()([features, weighted])
    return keras.Model(images, features, name=f"{size}_features")


def _small(images: Tensor, mirror: bool, seed: int | None) -> list[Tensor]:
    def stage(
        number: int, patch: int, ridge: float, filters: int, threshold: float, cells: int
    ) -> list[Layer]:
        whitening = layers.PatchWhitening(patch, ridge=ridge, name=f"whitening_{number}")
        return [whitening, *_coding(number, filters, cells, seed, threshold=threshold)]

    low = _through(stage(1, 6, 0.1, 256, 0.8, 9), images)
    high = _through([_decorrelation(64, 1.0, "decorrelation"), *stage(2, 3, 1.0, 512, 0.5, 3)], low)
    # The second stage has nine cells, and the first sixteen.
    return [
        _through([layers.GaussianPool(4, 0.4), *_summary(1, 256, 1.0)], low),
        _through([*_summary(2, 512, 1.0), keras.layers.Rescaling(4 / 3)], high),
    ]


def _large(images: Tensor, mirror: bool, seed: int | None) -> list[Tensor]:
    sides = (2, 3) if _channels_first() else (1, 2)
    images = keras.ops.pad(images, [(int(axis in sides),) * 2 for axis in range(4)], "reflect")
    views = [images, keras.ops.flip(images, sides[1])] if mirror else [images]
    summaries = []
    for number, stage in enumerate(_LARGE, 1):
        name = f"whitening_{number}"
        if number == 1:
            steps = [layers.PatchWhitening(stage.patch, floor=0.05, name=name)]
        else:
            steps = [
                _decorrelation(stage.inputs, 30.0, f"decorrelation_{number}"),
                layers.PatchWhitening(stage.patch, stage.components, ridge=10.0, name=name),
            ]
        steps += _coding(number, stage.filters, stage.cells, seed, square=True)
        views = [_through(steps, view) for view in views]
        summaries.append(_large_summary(number, stage, views))
    return summaries


def _large_summary(number: int, stage: _Stage, views: list[Tensor]) -> Tensor:
    rows = columns = stage.summary_cells
    steps = [layers.GaussianPool(rows, 0.4)] if rows < stage.cells else []
    if len(views) > 1:
        # In the mean of both views, the right half would repeat the left one.
        columns = (rows + 1) // 2
        steps = [keras.layers.Average(), *steps]
        steps.append(keras.layers.Cropping2D(((0, 0), (0, rows - columns))))
    steps += _summary(number, stage.summary_size // (rows * columns), 2.0)
    steps.append(keras.layers.Rescaling((rows * columns) ** -0.5))
    return _through(steps, views if len(views) > 1 else views[0])


def _coding(
    number: int, filters: int, cells: int, seed: int | None, **rectifier: Any
) -> list[Layer]:
    """From whitened patches to a grid of pooled responses."""
    encoder = layers.LinearEncoder(
        filters,
        1,
        kernel_multiplier=_KERNEL_MULTIPLIER,
        seed=None if seed is None else 2 * seed + number,
        name=f"encoder_{number}",
    )
    pooling = layers.GaussianPool(cells)
    return [encoder, layers.TwoSidedRectifier(**rectifier), pooling, layers.PowerNorm()]


def _decorrelation(components: int, ridge: float, name: str) -> Layer:
    return layers.PatchWhitening(
        1, components, normalize=False, standardize=True, ridge=ridge, name=name
    )


def _summary(number: int, components: int, ridge: float) -> list[Layer]:
    # In float16 the sum of squares can overflow, which would make the summary zero.
    dtype = keras.config.dtype_policy().variable_dtype
    return [
        _decorrelation(components, ridge, f"summary_{number}"),
        keras.layers.UnitNormalization(1 if _channels_first() else 3, dtype=dtype),
        keras.layers.Flatten(),
    ]


def _channels_first() -> bool:
    return bool(keras.config.image_data_format() == "channels_first")


def _through(steps: list[Layer], x: Tensor) -> Tensor:
    for step in steps:
        x = step(x)
    return x
