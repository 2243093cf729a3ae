"""The reference of `NoveltyDetector`: good images, each changed inside one random shape.

Every function takes images with a mean of one, and returns them with the mask of the change.
Lengths are shares of the image's side.
"""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_contrast._ops.resizing import resize, smooth
from keras_contrast._types import Tensor

Range = tuple[float, float]


class Draws:
    """Random numbers, one for each image, cut from one draw since each draw is slow to compile."""

    def __init__(self, images: Tensor, seed: keras.random.SeedGenerator, count: int = 24) -> None:
        values = keras.random.uniform((count, ops.shape(images)[0], 1, 1, 1), 0, 1, "float32", seed)
        self._values = (values[index] for index in range(count))

    def uniform(self, low: float = 0.0, high: float = 1.0) -> Tensor:
        return low + (high - low) * next(self._values)

    def log_uniform(self, low: float, high: float) -> Tensor:
        return ops.exp(self.uniform(math.log(low), math.log(high)))

    def chance(self, probability: float) -> Tensor:
        return ops.cast(self.uniform() < probability, "float32")

    def sign(self, negative: float = 0.5) -> Tensor:
        return 1 - 2 * self.chance(negative)


def _shape(
    images: Tensor,
    seed: Any,
    draw: Draws,
    radii: tuple[Tensor, Tensor],
    edge: Range,
    bumps: int,
    aligned: float = 0.0,
) -> Tensor:
    """The opacity of a warped ellipse, whose `edge` is blurred by so many pixels.

    Parts are mostly photographed square to their grain, so a share is `aligned` near an axis.
    """
    height, width = images.shape[1:3]
    side = math.sqrt(height * width)
    long, short = (radius * side for radius in radii)
    # Objects chip at their borders, so a quarter of the centres lie there.
    y, x = (
        ops.convert_to_tensor(np.arange(count, dtype="float32").reshape(shape))
        - (count - 1) * ops.clip(draw.uniform(-0.08, 1.08), 0, 1)
        for count, shape in ((height, (-1, 1, 1)), (width, (-1, 1)))
    )
    quarters = draw.uniform(0, 2)
    angle = math.pi / 2 * (quarters - 0.9 * draw.chance(aligned) * (quarters - ops.round(quarters)))
    cosine, sine = ops.cos(angle), ops.sin(angle)
    noise = keras.random.uniform((ops.shape(images)[0], bumps, bumps, 1), -1, 1, "float32", seed)
    warp = resize(noise * ops.square(draw.uniform()) * ops.sqrt(long * short), (height, width))
    along, across = x * cosine + y * sine, y * cosine - x * sine + warp
    depth = short - ops.sqrt(ops.square(along * (short / long)) + ops.square(across))
    return ops.clip(0.5 + depth / draw.log_uniform(*edge), 0, 1)


def _gain(images: Tensor, seed: Any, draw: Draws, strength: Range, darker: float = 0.8) -> Tensor:
    """A factor that mostly darkens, and in colour sometimes tints."""
    log_gain = draw.sign(darker) * draw.log_uniform(*strength)
    if (channels := images.shape[3]) > 1:
        tint = keras.random.uniform((ops.shape(images)[0], 1, 1, channels), -2, 0, "float32", seed)
        log_gain = log_gain * (1 + tint * draw.chance(0.5))
    return ops.exp(log_gain)


def _blend(images: Tensor, changed: Tensor, opacity: Tensor) -> tuple[Tensor, Tensor]:
    return images + opacity * (changed - images), opacity > 0.4


def spots(images: Tensor, seed: keras.random.SeedGenerator) -> tuple[Tensor, Tensor]:
    """Small darker or lighter patches."""
    draw = Draws(images, seed)
    radius, stretch = draw.log_uniform(0.005, 0.05), draw.log_uniform(1, 2)
    opacity = _shape(images, seed, draw, (radius * stretch, radius / stretch), (1, 2), 32)
    changed = images * _gain(images, seed, draw, (0.4, 1.5))
    return _blend(images, changed, opacity * draw.chance(0.6))


def lines(images: Tensor, seed: keras.random.SeedGenerator) -> tuple[Tensor, Tensor]:
    """Thin, wavering strokes."""
    draw = Draws(images, seed)
    radii = draw.log_uniform(0.04, 0.4), draw.log_uniform(0.00125, 0.006)
    opacity = _shape(images, seed, draw, radii, (1, 1.5), 16, aligned=0.5)
    changed = images * _gain(images, seed, draw, (0.15, 1.0))
    return _blend(images, changed, opacity * draw.chance(0.6))


def regions(images: Tensor, seed: keras.random.SeedGenerator) -> tuple[Tensor, Tensor]:
    """Large areas of another brightness, of more or less detail, or with another image's."""
    draw = Draws(images, seed)
    radius, stretch = draw.log_uniform(0.1, 0.6), draw.log_uniform(1, 3)
    opacity = _shape(images, seed, draw, (radius * stretch, radius / stretch), (1, 4), 6)
    main = ops.floor(draw.uniform(0, 3))
    shaded, sharpened, swapped = (
        ops.maximum(ops.cast(ops.equal(main, effect), "float32"), draw.chance(0.35))
        for effect in range(3)
    )
    other = ops.flip(ops.roll(images, 1, 0), 1)
    if images.shape[1] == images.shape[2]:
        other = other + draw.chance(0.2) * (ops.swapaxes(other, 1, 2) - other)
    # Mostly only the detail is swapped, which leaves no step in brightness to go by.
    change = other - images
    content = images + swapped * (change - draw.chance(0.6) * smooth(change, 8))
    detail = content - smooth(content, 8)
    content = content + sharpened * detail * (ops.exp(draw.sign(0.4) * draw.uniform(0.6, 1.2)) - 1)
    gain = 1 + shaded * (_gain(images, seed, draw, (0.2, 0.8), 0.5) - 1)
    return _blend(images, ops.relu(content) * gain, opacity * draw.chance(0.4))


def bands(images: Tensor, seed: keras.random.SeedGenerator) -> tuple[Tensor, Tensor]:
    """Long strips that keep their shading, but whose texture comes from elsewhere."""
    draw = Draws(images, seed)
    radii = draw.log_uniform(0.3, 1.5), draw.log_uniform(0.05, 0.25)
    opacity = _shape(images, seed, draw, radii, (1, 4), 6, aligned=0.75)
    shading = smooth(images, 16)
    light = shading + 0.05
    texture = (images - shading) / light
    texture = texture + draw.chance(0.5) * (ops.roll(texture, 1, 0) - texture)
    detail = light * ops.flip(ops.flip(texture, 1), 2) * draw.log_uniform(0.6, 1.65)
    changed = ops.relu(shading + detail) * draw.log_uniform(0.82, 1.22)
    return _blend(images, changed, opacity * draw.chance(0.5))


CORRUPTIONS = {"regions": regions, "bands": bands, "spots": spots, "lines": lines}
