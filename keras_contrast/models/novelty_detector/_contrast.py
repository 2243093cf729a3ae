"""Noise contrast at every position: the scorer's training images, and its verdict."""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops
from keras.layers import Layer
from keras.random import SeedGenerator

from keras_contrast import _checks
from keras_contrast._types import Tensor
from keras_contrast.models.novelty_detector._corruptions import CORRUPTIONS, Draws

TILE, _COARSEST_STRIDE = 256, 32
# Of the soft maximum. At zero, a wide and faint defect would count no more than its worst cell.
_TEMPERATURE = 0.7


def with_unit_mean(images: Tensor) -> Tensor:
    images = images - ops.minimum(ops.min(images, (1, 2, 3), keepdims=True), 0.0)
    return images / (ops.mean(images, (1, 2, 3), keepdims=True) + 1e-12)


def parsed(reference: Any) -> tuple[Any, ...]:
    parts = tuple(reference) if isinstance(reference, list | tuple) else (reference,)
    if not parts:
        raise _checks.invalid("reference", reference, "one or more corruptions")
    return tuple(p if callable(p) else _checks.choice("reference", p, CORRUPTIONS) for p in parts)


def _logits(scorer: Layer, mirror: bool, images: Tensor, training: bool | None) -> Tensor:
    if training or not mirror:
        return ops.cast(scorer(images, training=training), "float32")
    for axis in (1, 2):
        images = ops.concatenate([images, ops.flip(images, axis)], 0)
    logits = ops.cast(scorer(images, training=training), "float32")
    for axis in (2, 1):
        plain, mirrored = ops.split(logits, 2, 0)
        logits = (plain + ops.flip(mirrored, axis)) / 2
    return logits


def scored(
    scorer: Layer, mirror: bool, images: Tensor, training: bool | None = None
) -> tuple[Tensor, Tensor]:
    """The soft maximum of the scorer's logits of a corruption, and those logits."""
    novelty = -_logits(scorer, mirror, with_unit_mean(images), training)
    peak = ops.max(novelty, (1, 2, 3), keepdims=True)
    spread = ops.sum(ops.exp((novelty - peak) / _TEMPERATURE), (1, 2, 3))
    return peak[:, 0, 0, 0] + _TEMPERATURE * ops.log(spread), novelty


def tile(images: Tensor, seed: SeedGenerator) -> Tensor:
    """A random part of large images, so that a step costs the same at any size."""
    size = tuple(images.shape[1:3])
    if math.prod(size) <= 2 * TILE**2:
        return images
    shorter = min(*size, TILE)
    # Half of the tiles are pushed against a border, which seems a defect if it is seldom seen.
    places = ops.clip(keras.random.uniform((2,), -0.5, 1.5, "float32", seed), 0, 1)
    for axis, side in enumerate(size):
        # The scorer pads by what its strides leave over, and must meet the whole image's borders.
        length = side - _COARSEST_STRIDE * max(
            0, round((side - TILE**2 / shorter) / _COARSEST_STRIDE)
        )
        start = ops.cast(ops.round(places[axis] * (side - length)), "int32")
        images = ops.take(images, start + ops.arange(length, dtype="int32"), axis + 1)
    return images


def varied(images: Tensor, mirror: bool, seed: SeedGenerator) -> Tensor:
    """Equally good images: mirrored, and with another gamma."""
    draw = Draws(images, seed, 3)
    for axis in (1, 2) if mirror else ():
        images = ops.where(draw.chance(0.5) > 0, ops.flip(images, axis), images)
    return with_unit_mean(ops.exp(ops.log(images + 1e-6) * draw.log_uniform(0.8, 1.25)))


def corrupted(
    images: Tensor, reference: Sequence[Any], seed: SeedGenerator
) -> tuple[Tensor, Tensor]:
    """The images, and each pixel's importance as reference, which is zero where untouched."""
    importance = ops.zeros_like(images[..., :1])
    for part in reference:
        result = (part if callable(part) else CORRUPTIONS[part])(images, seed)
        shapes = [tuple(images.shape)[1:], (*images.shape[1:3], 1)]
        if not isinstance(result, Sequence) or [tuple(r.shape)[1:] for r in result] != shapes:
            raise _checks.invalid("reference", part, "a function that returns (images, mask)")
        images, mask = (ops.cast(values, "float32") for values in result)
        # Counting pixels alone, large shapes would drown small ones, and so would large kinds.
        weights = mask * ops.rsqrt(ops.sum(mask, (1, 2, 3), keepdims=True) + 1)
        importance = importance + weights / (ops.mean(weights) + 1e-9)
    return images, importance
