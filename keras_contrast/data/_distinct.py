"""A split that no look-alike crosses."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from keras_contrast import _checks
from keras_contrast._batches import likeness
from keras_contrast._types import Array
from keras_contrast.data._arguments import seeded


def split_distinct(
    images: Iterable[ArrayLike], share: float, *, fewest: int = 1, seed: int = 0
) -> tuple[Array, Array]:
    """Holds out images that look like none of the others, nor like each other.

    Look-alikes are copies, and pictures that differ far less than is usual among `images`, whatever
    their exposure. Those of a drawn image are in neither part.

    Args:
        images: Images of one shape.
        share: How many of the distinct images to draw, from 0 to 1.
        fewest: The fewest to draw. At least one more distinct image must remain.
        seed: Seeds the choice.

    Returns:
        The indices of the drawn images, and of the others.

    Examples:
        >>> images = np.random.default_rng(0).random((5, 8, 8, 1)).repeat(2, 0)
        >>> [len(part) for part in split_distinct(images, 0.4)]
        [2, 6]
    """
    points = likeness.sketches(map(np.asarray, images))
    radius = likeness.radius(points)
    firsts = likeness.distinct(points, radius)
    count = max(
        _checks.integer("fewest", fewest), int(_checks.number("share", share) * len(firsts))
    )
    if count >= len(firsts):
        raise ValueError(
            f"Holding out {count} needs at least {count + 1} distinct images. Received: "
            f"{len(points)} images, of which {len(firsts)} are distinct"
        )
    drawn = seeded(seed).permutation(firsts)[:count]
    return drawn, likeness.unlike(points, points[drawn], radius)
