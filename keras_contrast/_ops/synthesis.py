"""Building signals from codes, and the adjoint of that.

A dictionary is `(atoms, features)`, or `(atoms, height, width, channels)` for images.
"""

import functools

import numpy as np
from keras import ops

from keras_contrast._ops.precision import constant_like
from keras_contrast._types import Tensor


def _overlap_add(shifted: Tensor, axis: int) -> Tensor:
    """Sum over the first axis, moving entry i by i places along `axis` of what remains."""
    count, others = shifted.shape[0], range(len(shifted.shape) - 1)
    parts = [
        ops.pad(part, [(i, count - 1 - i) if a == axis else (0, 0) for a in others])
        for i, part in enumerate(ops.unstack(shifted))
    ]
    return functools.reduce(ops.add, parts)


def synthesize(codes: Tensor, dictionary: Tensor) -> Tensor:
    """codes @ dictionary, or the transpose of a valid convolution."""
    if len(dictionary.shape) == 2:
        return ops.matmul(codes, dictionary)
    atoms, atom_height, atom_width, channels = dictionary.shape
    _, height, width, _ = ops.shape(codes)
    if tuple(codes.shape)[1:3] == (1, 1):
        patches = ops.matmul(codes[:, 0, 0], ops.reshape(dictionary, (atoms, -1)))
        return ops.reshape(patches, (-1, atom_height, atom_width, channels))
    # One product and shifted sums are several times faster on a CPU than `conv_transpose`.
    flat = ops.transpose(ops.reshape(dictionary, (atoms, -1)))
    stamps = ops.einsum("pk,mk->pm", flat, ops.reshape(codes, (-1, atoms)))
    stamps = ops.reshape(stamps, (atom_height, atom_width, -1, height, width))
    planes = _overlap_add(_overlap_add(stamps, 2), 2)
    planes = ops.reshape(planes, (channels, -1, height + atom_height - 1, width + atom_width - 1))
    return ops.transpose(planes, (1, 2, 3, 0))


def analyze(signal: Tensor, dictionary: Tensor) -> Tensor:
    """The inner product of `signal` with each atom, at each position for images."""
    if len(dictionary.shape) == 2:
        return ops.matmul(signal, ops.transpose(dictionary))
    return ops.conv(signal, ops.transpose(dictionary, (1, 2, 3, 0)), data_format="channels_last")


def fold(images: Tensor, strides: tuple[int, ...]) -> Tensor:
    """Move each block of `strides` pixels into the channels, dropping incomplete blocks."""
    if strides == (1, 1):
        return images
    (down, across), channels = strides, images.shape[-1]
    height, width = ops.shape(images)[1] // down, ops.shape(images)[2] // across
    blocks = images[:, : height * down, : width * across]
    blocks = ops.swapaxes(ops.reshape(blocks, (-1, height, down, width, across * channels)), 2, 3)
    return ops.reshape(blocks, (-1, height, width, down * across * channels))


def unfold(images: Tensor, strides: tuple[int, ...]) -> Tensor:
    """The inverse of `fold`."""
    if strides == (1, 1):
        return images
    (down, across), (_, height, width, _) = strides, ops.shape(images)
    channels = images.shape[-1] // (down * across)
    blocks = ops.swapaxes(ops.reshape(images, (-1, height, width, down, across * channels)), 2, 3)
    return ops.reshape(blocks, (-1, height * down, width * across, channels))


def squared_norm_bound(matrices: Tensor) -> Tensor:
    """An upper bound on the largest squared singular value among a stack of matrices.

    Power iteration approaches from below, and so gives steps that may diverge. The Frobenius
    norm of a high power of the Gram matrix stays above, and within rank ** (1/64).
    """
    if matrices.shape[-2] > matrices.shape[-1]:
        matrices = ops.swapaxes(matrices, -1, -2)
    power = ops.matmul(matrices, ops.swapaxes(matrices, -1, -2))
    bound = 1.0
    for squarings in range(6):
        if squarings:
            power = ops.matmul(power, power)
        norm = ops.sqrt(ops.sum(power * power, (-2, -1), keepdims=True)) + 1e-30
        bound, power = bound * ops.power(norm, 0.5**squarings), power / norm
    return ops.max(bound)


def convolution_norm_bound(dictionary: Tensor, height: int, width: int) -> Tensor:
    """The same for convolutional synthesis, which is part of a circular one at the image's size."""
    atoms, atom_height, atom_width, channels = dictionary.shape
    down, across = np.indices((height, width // 2 + 1)).reshape(2, -1)
    rows, columns = np.indices((atom_height, atom_width)).reshape(2, -1)
    angles = 2 * np.pi * (np.outer(down, rows) / height + np.outer(across, columns) / width)
    taps = ops.reshape(ops.transpose(dictionary, (1, 2, 3, 0)), (len(rows), -1))
    real, imaginary = (
        ops.reshape(ops.matmul(constant_like(wave(angles), taps), taps), (-1, channels, atoms))
        for wave in (np.cos, np.sin)
    )
    halves = [ops.concatenate([real, -imaginary], 2), ops.concatenate([imaginary, real], 2)]
    return squared_norm_bound(ops.concatenate(halves, 1))
