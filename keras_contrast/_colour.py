"""Grey from colour, and back."""

import numpy as np

from keras_contrast._types import Array

# Rec. 601, the Y of YUV.
LUMA = np.array([0.299, 0.587, 0.114], "float32")


def with_channels(image: Array, grey: bool) -> Array:
    if image.shape[-1] == (1 if grey else 3):
        return image
    if image.shape[-1] not in (1, 3):
        raise ValueError(f"Images must be grey or RGB here. Received: {image.shape[-1]} channels")
    return (image @ LUMA).clip(0, 1)[..., None] if grey else image.repeat(3, axis=-1)
