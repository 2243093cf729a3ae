"""The networks of Jarrett et al."""

from typing import Any, NamedTuple

import keras
import numpy as np

from keras_contrast import _checks, layers
from keras_contrast._types import Array
from keras_contrast.models.recognizer import Recognizer
from keras_contrast.models.stage import Stage

_ENCODERS = {"lista": layers.LISTAEncoder, "tanh": layers.TanhEncoder}
_CALTECH_PYRAMID = ((6, 4), (8, 5), (10, 8), (18, 18))


class _Plan(NamedTuple):
    units: int
    kernel_size: int
    connections: Any
    pool: tuple[int, int]
    window: int = 9
    pyramid: Any = (4, 3, 2, 1)


def _network(
    name: str,
    shape: tuple[int, int, int],
    plans: list[_Plan],
    *,
    encoder: str,
    pooling: str,
    lambda_l1: float,
    num_classes: int,
    stages: int,
    normalize: bool,
    preprocessing: keras.layers.Layer | None,
    dropout: float,
    seed: int | None,
) -> Recognizer:
    """The public builders hand over their arguments as `locals()`, and so assign no variable."""
    encoder_class = _ENCODERS[_checks.choice("encoder", encoder, _ENCODERS)]
    _checks.choice("pooling", pooling, ("max", "average", "pyramid"))
    if _checks.integer("stages", stages) > 2:
        raise _checks.invalid("stages", stages, "1 or 2")
    built = []
    for number, plan in enumerate(plans[:stages], 1):
        if pooling == "pyramid" and number == stages:
            pool = layers.PyramidAvgPool(plan.pyramid)
        else:
            pool = (layers.MaxPool if pooling == "max" else layers.AvgPool)(*plan.pool)
        filters = encoder_class(
            plan.units,
            plan.kernel_size,
            connections=plan.connections,
            seed=None if seed is None else 3 * seed + number,
        )
        normalization = layers.LocalContrastNorm(plan.window, floor="mean") if normalize else None
        built.append(
            Stage(
                filters,
                pool,
                normalization=normalization,
                pool_first=pooling == "max",
                lambda_l1=lambda_l1,
                name=f"stage_{number}",
            )
        )
    model = Recognizer(
        built, num_classes, preprocessing=preprocessing, dropout=dropout, seed=seed, name=name
    )
    if isinstance(preprocessing, layers.GrayContrastNorm):
        shape = (shape[0] + 8, shape[1] + 8, 1)
    first = keras.config.image_data_format() == "channels_first"
    model.build((None, shape[2], *shape[:2]) if first else (None, *shape))
    return model


def _yuv_connections(seed: int | None) -> Array:
    table = np.zeros((3, 64), bool)
    order = np.random.RandomState(seed or 0).permutation(64)
    table[0] = table[1, order[:16]] = table[2, order[16:32]] = True
    return table


def cifar10_network(
    *,
    encoder: str = "lista",
    pooling: str = "max",
    lambda_l1: float = 0.0,
    num_classes: int = 10,
    stages: int = 2,
    normalize: bool = True,
    preprocessing: keras.layers.Layer | None = None,
    dropout: float = 0.0,
    seed: int | None = None,
) -> Recognizer:
    """The CIFAR-10 network of Section 7, built for `(32, 32, 3)` images in YUV.

    Stage one has 64 maps of 7×7 filters; Y feeds all of them and U and V 16 each. Stage two has
    256 maps of 7×7 filters with a fan-in of 32, and outputs 4×4×256.

    Args:
        encoder: `"lista"` or `"tanh"`.
        pooling: `"max"`, before normalisation; `"average"`, after it; or `"pyramid"`, which is
            average pooling with a pyramid in the last stage.
        lambda_l1: The state penalty of each stage.
        num_classes: The number of classes.
        stages: 1 or 2.
        normalize: Whether the stages have contrast normalisation.
        preprocessing: An adapted `YUVContrastNorm`, to take RGB pixels.
        dropout: The share of the classifier's inputs to drop in training.
        seed: Seeds the weights and the connection tables. Without it the tables are fixed.

    Examples:
        >>> tuple(cifar10_network()(np.zeros((1, 32, 32, 3))).shape)
        (1, 10)
    """
    return _network(
        "cifar10_network",
        (32, 32, 3),
        [_Plan(64, 7, _yuv_connections(seed), (4, 2)), _Plan(256, 7, 32, (3, 1), window=3)],
        **locals(),
    )


def caltech101_network(
    *,
    encoder: str = "lista",
    pooling: str = "pyramid",
    lambda_l1: float = 0.0,
    num_classes: int = 102,
    stages: int = 2,
    normalize: bool = True,
    preprocessing: keras.layers.Layer | None = None,
    dropout: float = 0.0,
    seed: int | None = None,
) -> Recognizer:
    """The Caltech-101 network of Section 6, built for `(143, 143, 1)` images.

    Stage one has 64 maps of 9×9 filters. Stage two has 256 with a fan-in of 16, and outputs
    4×4×256, or 7,680 features with the pyramid. The arguments are those of `cifar10_network`;
    the paper's `preprocessing` is `GrayContrastNorm`, with which the input is `(151, 151, 1)`.
    """
    return _network(
        "caltech101_network",
        (143, 143, 1),
        [_Plan(64, 9, None, (10, 5)), _Plan(256, 9, 16, (6, 4), pyramid=_CALTECH_PYRAMID)],
        **locals(),
    )


def inversion_network(
    *,
    encoder: str = "lista",
    pooling: str = "average",
    lambda_l1: float = 0.0,
    num_classes: int = 102,
    stages: int = 2,
    normalize: bool = True,
    preprocessing: keras.layers.Layer | None = None,
    dropout: float = 0.0,
    seed: int | None = None,
) -> Recognizer:
    """The network of Section 8, which pools less so that its input can be recovered.

    Stage one outputs 66×66×64; stage two, with a fan-in of 32, 28×28×128. The input and the
    arguments are those of `caltech101_network`.
    """
    return _network(
        "inversion_network",
        (143, 143, 1),
        [_Plan(64, 9, None, (5, 2)), _Plan(128, 9, 32, (4, 2))],
        **locals(),
    )
