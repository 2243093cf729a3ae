"""Slow float64 transcriptions of the formulas, sharing no code with the package."""

import math

import numpy as np
from scipy import optimize, signal, special


def shrink(x, threshold, beta):
    terms = np.broadcast_arrays(beta * np.abs(x), beta * threshold, 0.0)
    signs = np.reshape([1, 1, -1], (3, *[1] * np.ndim(terms[0])))
    return np.sign(x) * (special.logsumexp(terms, 0, signs) / beta - threshold)


def hinge(x, power):
    return np.maximum(x, 0) ** power


def windows(x, size, strides):
    view = np.lib.stride_tricks.sliding_window_view(x, size, (1, 2))
    return view[:, :: strides[0], :: strides[1]]


def conv(x, kernel, strides=(1, 1), padding="valid"):
    if kernel.ndim == 2:
        return x @ kernel
    if padding == "same":
        totals = [
            max((math.ceil(side / stride) - 1) * stride + size - side, 0)
            for side, size, stride in zip(x.shape[1:3], kernel.shape, strides, strict=False)
        ]
        x = np.pad(x, [(0, 0), *[(t // 2, t - t // 2) for t in totals], (0, 0)])
    return np.einsum(
        "nhwcij,ijcu->nhwu", windows(x, kernel.shape[:2], strides), kernel, optimize=True
    )


def lista(drive, inhibition, threshold, beta, steps):
    codes = shrink(drive, threshold, beta)
    for _ in range(steps):
        codes = shrink(drive - codes @ inhibition, threshold, beta)
    return codes


def contrast_norm(x, size=9, sigma=1.6, floor="mean", across=True):
    offsets = np.arange(size) - size // 2
    window = np.exp(-np.add.outer(offsets**2, offsets**2) / (2 * sigma**2))[None, :, :, None]

    def blur(values):
        values = values.mean(3, keepdims=True) if across else values
        return signal.convolve(values, window, "same") / signal.convolve(
            values * 0 + 1, window, "same"
        )

    centred = x - blur(x)
    deviation = np.sqrt(blur(centred**2))
    if floor in ("auto", "mean"):
        gain = x.shape[3] ** 0.5 if floor == "auto" and across and x.shape[3] > 4 else 1
        floor = gain * np.maximum(deviation.mean((1, 2), keepdims=True), 1e-4)
    return centred / np.maximum(deviation, floor)


def pyramid(x, levels):
    def spans(side, level):
        if isinstance(level, int):
            return [
                (math.floor(i * side / level), math.ceil((i + 1) * side / level))
                for i in range(level)
            ]
        return [(start, start + level[0]) for start in range(0, side - level[0] + 1, level[1])]

    cells = [
        x[:, top:bottom, left:right].mean((1, 2))
        for level in levels
        for top, bottom in spans(x.shape[1], level)
        for left, right in spans(x.shape[2], level)
    ]
    return np.concatenate(cells, 1)


def synthesis_matrix(atoms, height, width):
    """Convolutional synthesis as a plain dictionary, ordered by row, column and atom."""
    count, atom_height, atom_width, channels = atoms.shape
    rows = np.zeros(
        (height - atom_height + 1, width - atom_width + 1, count, height, width, channels)
    )
    for i, j in np.ndindex(rows.shape[:2]):
        rows[i, j, :, i : i + atom_height, j : j + atom_width] = atoms
    return rows.reshape(-1, height * width * channels)


def minimize_l1(smooth, size, l1):
    """The minimum of smooth(z)[0] + l1 |z|, by L-BFGS on the positive and negative parts."""

    def split(parts):
        value, gradient = smooth(parts[:size] - parts[size:])
        return value + l1 * parts.sum(), np.concatenate([l1 + gradient, l1 - gradient])

    options = {"ftol": 1e-14, "gtol": 1e-10, "maxiter": 50_000, "maxfun": 50_000}
    bounds = [(0, None)] * (2 * size)
    return optimize.minimize(
        split, np.zeros(2 * size), jac=True, bounds=bounds, options=options
    ).fun


def lasso_minimum(x, atoms, l1, mask=1):
    def smooth(codes):
        residual = (codes @ atoms - x) * mask
        return residual @ residual, 2 * atoms @ residual

    return minimize_l1(smooth, len(atoms), l1)
