"""The feature network for pictures with no up and no centre."""

import keras
from keras import ops

from keras_contrast import layers
from keras_contrast._types import Config, Tensor

_FILTERS, _TEXTURES, _MOST_COLOURS = 16, 28, 8
_PLACES_PER_PIXEL = 14 / 64
# Relative to the typical response. Fainter ones count as none.
_FAINT = 0.1
# As a share of the total variance of each part of the output.
_RIDGE = 0.02


def texture_features(images: Tensor, multiplier: float, seed: int | None) -> Tensor:
    """A vector of unit length for each of the square `images`, which have their channels last."""
    side = images.shape[1]
    sides = side // 2, side // 4

    def pyramid(x: Tensor) -> list[Tensor]:
        return [x, *(layers.BoundedResizing(each, each, **_options())(x) for each in sides)]

    def filtered(number: int, x: Tensor) -> Tensor:
        # The strided windows must lie symmetrically, or a turned picture would differ.
        size, strides = (4 + side % 2, 2) if x.shape[1] == side else (5, 1)
        return layers.OrientedEncoder(
            _FILTERS,
            size,
            strides=strides,
            kernel_multiplier=multiplier,
            seed=None if seed is None else 6 * seed + number,
            name=f"oriented_{number}",
            **_options(),
        )(x)

    colours = _whitened(images, "colours", 0.05)
    normalize = layers.LocalContrastNorm(across_channels=False, **_options())
    plain = [filtered(*pair) for pair in enumerate(pyramid(colours), 1)]
    normalized = [filtered(n, normalize(x)) for n, x in enumerate(pyramid(images), 4)]
    parts = [
        _summary(_strengths(plain), "plain"),
        _summary(_strengths(normalized), "normalized"),
        _summary(_coincidences(colours, plain), "coincidences", standardize=False),
    ]
    return keras.layers.UnitNormalization(dtype=_options()["dtype"])(ops.concatenate(parts, 1))


def _strengths(responses: list[Tensor]) -> Tensor:
    """How strongly each filter responds with each sign, on average and near its peaks."""
    means = []
    for x in responses:
        for power in (1, 4):
            sides = layers.TwoSidedRectifier(power=power, **_options())(x)
            mean = ops.mean(sides, (1, 2), keepdims=True)
            means.append(mean if power == 1 else ops.sqrt(ops.sqrt(mean + 1e-12)))
    return _unoriented(ops.concatenate(means, 3))


def _coincidences(colours: Tensor, responses: list[Tensor]) -> Tensor:
    """The second stage: which textures and which colours occur in the same places."""
    cells = round(colours.shape[1] * _PLACES_PER_PIXEL)
    pool = layers.GaussianPool(cells, **_options())
    energies = ops.concatenate([pool(ops.square(x)) for x in responses], 3)
    textures = _whitened(_unoriented(ops.sqrt(energies + 1e-6)), "textures", 1.0, _TEXTURES)
    colours = _whitened(pool(colours), "tints", 0.05, min(colours.shape[3], _MOST_COLOURS))
    places = ops.concatenate([textures, colours], 3)
    places = ops.reshape(places, (-1, cells**2, places.shape[3]))
    products = ops.matmul(ops.swapaxes(places, 1, 2), places) / cells**2
    # Each other product is there twice.
    moments = ops.concatenate([products, ops.mean(places, 1, keepdims=True) * 2**0.5], 1)
    return ops.reshape(moments, (-1, 1, 1, moments.shape[1] * moments.shape[2]))


def _unoriented(strengths: Tensor) -> Tensor:
    return ops.log(layers.OrientationPool(**_options())(strengths) + _FAINT)


def _summary(x: Tensor, name: str, standardize: bool = True) -> Tensor:
    size = x.shape[3]
    white = _whitened(x, name, _RIDGE * size, standardize=standardize)
    return ops.reshape(white, (-1, size)) * size**-0.5


def _whitened(
    x: Tensor, name: str, ridge: float, components: int | None = None, standardize: bool = True
) -> Tensor:
    options = {"ridge": ridge, "standardize": standardize, "name": name, **_options()}
    return layers.PatchWhitening(1, components, normalize=False, **options)(x)


def _options() -> Config:
    """Fourth powers overflow in float16."""
    return {"dtype": keras.config.dtype_policy().variable_dtype, "data_format": "channels_last"}
