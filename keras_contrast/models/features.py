"""A network whose every weight can be learned without labels."""

from typing import Any, NamedTuple

import keras
from keras.layers import Layer

from keras_contrast import _backend, _batches, _checks, layers
from keras_contrast._saving import serializable
from keras_contrast._types import Tensor
from keras_contrast.layers.pixels import refuse_nan
from keras_contrast.models._base import feeding
from keras_contrast.models._base.saving import SavesWhole
from keras_contrast.models._texture import texture_features

# Fine-tuning at Adam's default rate then adjusts the learned filters instead of erasing them.
_KERNEL_MULTIPLIER = 0.1
_SMALLEST_SIDE = 16
_NUISANCES, _EXEMPLARS = 1024, 2500
# The length of the exemplars' similarities, beside a length of one for a later stage's summary.
_SIMILARITY_WEIGHT = 0.78
# The features that tell an image from its mirror image. Being few, each is strongly damped.
_MIRROR_DIFFERENCES = 64
_RESOLUTIONS = {"small": 64, "large": 128, "texture": 64}


class _Stage(NamedTuple):
    """What a stage of the large network has, and the summary that it adds to the output."""

    filters: int
    power: int
    cells: int
    summary_cells: int
    summary_size: int
    summary_length: float = 1.0


_LARGE = (
    _Stage(256, 2, 14, 4, 3584, summary_length=0.7),
    _Stage(1024, 4, 7, 4, 11_264),
    _Stage(2048, 4, 2, 2, 7168),
)
# What the later stages keep of the channels below them, and then of each 3×3 patch of those.
_LARGE_COMPONENTS = {2: (64, 384), 3: (128, 768)}


@serializable
class Functional(SavesWhole, keras.Model):
    """Saves whole, and predicts under XLA until it is compiled.

    Stored weights lie under the name of the class, so it must be Keras's own.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.jit_compile: bool = _backend.should_add_xla(self) or self.jit_compile

    def _is_lone_image(self, x: Any) -> bool:
        """Images of mixed sizes come one by one, and compiling for each would take seconds."""
        return _backend.may_add_xla() and _batches.is_array(x) and len(x) == 1

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        if self._is_lone_image(x):
            return self.predict_on_batch(x)
        arguments = _checks.named_arguments(super().predict, (x, *args), kwargs)
        return refuse_nan(self, super().predict(**feeding.for_evaluation(arguments)))

    def predict_on_batch(self, x: Any) -> Any:
        if self._is_lone_image(x):
            return _batches.to_numpy(self(x, training=False))
        return refuse_nan(self, super().predict_on_batch(x))


def feature_network(
    size: str = "small",
    *,
    channels: int = 3,
    resolution: int | None = None,
    mirror: bool | None = None,
    seed: int | None = None,
) -> keras.Model:
    """A built, untrained network from images of any size to one vector each.

    Each stage filters whitened patches, rectifies the responses and pools them. The vector holds a
    whitened summary of every stage. Train the network with `training.pretrain`.

    Args:
        size: `"small"` has stages of 256 and 512 filters, and gives 8,704 features. `"large"` has
            three, of 256, 1,024 and 2,048, also compares each image with 2,500 unlabelled
            ones, and gives 24,516. Both keep a grid of positions, which suits centred objects.
            `"texture"` is for pictures with no up and no centre, such as cells, land and
            surfaces: turning or flipping one changes none of its 1,600 to 2,100 features.
        channels: The images' channels.
        resolution: Longer sides are shrunk to this many pixels; at least 16, and by default 64
            for `"small"` and 128 for `"large"`. `"texture"` stretches every image to a square of
            this side; at least 32, and by default 64. The first filters are 4 to 6 pixels wide,
            and the time grows with the area.
        mirror: Whether an image's mirror image has its class. By default the labels decide: the
            network damps what mirroring, cropping and slight changes of colour do, and
            `training.fit_ridge_classifier` undoes that if the classes differ in such a way.
            `False` damps nothing. With `True`, `"large"` keeps no trace of the mirroring.
            `"texture"` never does, and refuses `False`.
        seed: Seeds the initial filters.

    Examples:
        >>> feature_network(channels=1).output_shape
        (None, 8704)
    """
    mirror = None if mirror is None else bool(mirror)
    _checks.choice("size", size, _RESOLUTIONS)
    shape = (None, None, _checks.integer("channels", channels))
    images = keras.Input(shape[::-1] if _channels_first() else shape, name="images")
    resolution = _RESOLUTIONS[size] if resolution is None else resolution
    if size == "texture":
        side = _checks.integer("resolution", resolution, 2 * _SMALLEST_SIDE)
        if mirror is False:
            raise _checks.invalid("mirror", mirror, "None or True, as 'texture' ignores mirroring")
        squares = layers.BoundedResizing(side, side)(images)
        squares = keras.ops.moveaxis(squares, 1, 3) if _channels_first() else squares
        features = texture_features(squares, _KERNEL_MULTIPLIER, seed)
        return Functional(images, features, name="texture_features")
    describe = _large if size == "large" else _small
    resizing = layers.BoundedResizing(
        _checks.integer("resolution", resolution, _SMALLEST_SIDE), _SMALLEST_SIDE
    )
    features = keras.layers.Concatenate()(describe(resizing(images), mirror, seed))
    if mirror is not False:
        features = layers.InvariantProjection(_NUISANCES, name="invariance")(features)
    if size == "large":
        similarities = layers.ExemplarSimilarity(_EXEMPLARS, name="exemplars")(features)
        weighted = keras.layers.Rescaling(_SIMILARITY_WEIGHT)(similarities)
        features = keras.layers.Concatenate()([features, weighted])
    return Functional(images, features, name=f"{size}_features")


def _small(images: Tensor, mirror: bool | None, seed: int | None) -> list[Tensor]:
    def stage(
        number: int, patch: int, ridge: float, filters: int, threshold: float, cells: int
    ) -> list[Layer]:
        whitening = layers.PatchWhitening(patch, ridge=ridge, name=f"whitening_{number}")
        return [whitening, *_coding(number, filters, cells, seed, threshold=threshold)]

    low = _through(stage(1, 6, 0.1, 256, 0.8, 9), images)
    high = _through([_decorrelation(64, 1.0, "decorrelation"), *stage(2, 3, 1.0, 512, 0.5, 3)], low)
    # The second stage has nine cells, and the first sixteen.
    return [
        _through([layers.GaussianPool(4, 0.4), *_summary(1, 256)], low),
        _through([*_summary(2, 512), keras.layers.Rescaling(4 / 3)], high),
    ]


def _large(images: Tensor, mirror: bool | None, seed: int | None) -> list[Tensor]:
    sides = (2, 3) if _channels_first() else (1, 2)
    images = keras.ops.pad(images, [(int(axis in sides),) * 2 for axis in range(4)], "reflect")
    views = [images] if mirror is False else [images, keras.ops.flip(images, sides[1])]
    summaries = []
    for number, stage in enumerate(_LARGE, 1):
        name = f"whitening_{number}"
        if number == 1:
            steps = [layers.PatchWhitening(4, floor=0.05, name=name)]
        else:
            channels, components = _LARGE_COMPONENTS[number]
            steps = [
                _decorrelation(channels, 30.0, f"decorrelation_{number}"),
                layers.PatchWhitening(3, components, ridge=2.0, name=name),
            ]
        steps += _coding(number, stage.filters, stage.cells, seed, power=stage.power)
        views = [_through(steps, view) for view in views]
        if number == len(_LARGE) and mirror is None:
            difference = stage._replace(summary_size=_MIRROR_DIFFERENCES)
            summaries.append(_large_summary("mirror", difference, views, keras.layers.Subtract))
            stage = stage._replace(summary_size=stage.summary_size - _MIRROR_DIFFERENCES)
        summaries.append(_large_summary(number, stage, views))
    return summaries


def _large_summary(
    name: int | str, stage: _Stage, views: list[Tensor], merge: type[Layer] = keras.layers.Average
) -> Tensor:
    rows = columns = stage.summary_cells
    steps = [layers.GaussianPool(rows, 0.4)] if rows < stage.cells else []
    if len(views) > 1:
        # With both views merged, the right half would repeat the left one.
        columns = (rows + 1) // 2
        steps = [merge(), *steps]
        steps.append(keras.layers.Cropping2D(((0, 0), (0, rows - columns))))
    steps += _summary(name, stage.summary_size // (rows * columns))
    steps.append(keras.layers.Rescaling(stage.summary_length * (rows * columns) ** -0.5))
    return _through(steps, views if len(views) > 1 else views[0])


def _coding(
    number: int, filters: int, cells: int, seed: int | None, threshold: float = 0.0, power: int = 1
) -> list[Layer]:
    """From whitened patches to a grid of pooled responses."""
    encoder = layers.LinearEncoder(
        filters,
        1,
        kernel_multiplier=_KERNEL_MULTIPLIER,
        seed=None if seed is None else 2 * seed + number,
        name=f"encoder_{number}",
    )
    dtype = _wide_dtype() if power > 1 else None
    return [
        encoder,
        layers.TwoSidedRectifier(threshold, power=power, dtype=dtype),
        layers.GaussianPool(cells, dtype=dtype),
        layers.PowerNorm(1 / max(power, 2), dtype=dtype),
    ]


def _decorrelation(components: int, ridge: float, name: str) -> Layer:
    return layers.PatchWhitening(
        1, components, normalize=False, standardize=True, ridge=ridge, name=name
    )


def _summary(name: int | str, components: int) -> list[Layer]:
    return [
        _decorrelation(components, 1.0, f"summary_{name}"),
        keras.layers.UnitNormalization(1 if _channels_first() else 3, dtype=_wide_dtype()),
        keras.layers.Flatten(),
    ]


def _wide_dtype() -> str:
    """For powers and sums of squares, which overflow in float16."""
    return str(keras.config.dtype_policy().variable_dtype)


def _channels_first() -> bool:
    return bool(keras.config.image_data_format() == "channels_first")


def _through(steps: list[Layer], x: Tensor) -> Tensor:
    for step in steps:
        x = step(x)
    return x
