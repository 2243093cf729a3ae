"""Every objective of `sparse_code` in float64, and a slow way to its minimum."""

import itertools

import numpy as np
from numpy.testing import assert_allclose


def as_matrix(atoms, size, padding="valid", strides=None):
    """A convolution as a matrix, with each atom written out at each place, and the places' grid."""
    taps = atoms.shape[1:-1]
    starts = [
        range(min(s - k, 0), side, s) if padding == "full" else range(0, side - k + 1, s)
        for side, k, s in zip(size, taps, strides or [1] * len(size), strict=True)
    ]
    rows = []
    for *corner, atom in itertools.product(*starts, atoms):
        canvas = np.zeros((*(side + 20 for side in size), atoms.shape[-1]))
        canvas[tuple(slice(10 + c, 10 + c + k) for c, k in zip(corner, taps, strict=True))] = atom
        rows.append(canvas[(slice(10, -10),) * len(size)].ravel())
    return np.array(rows), tuple(map(len, starts))


class Problem:
    def __init__(self, x, atoms, l1, mask=1, positive=False, l2=0, groups=None, padding="valid"):
        self.matrix = as_matrix(np.asarray(atoms), x.shape[1:-1], padding)[0]
        self.mask = np.broadcast_to(mask, x.shape).reshape(len(x), -1)
        self.x = x.reshape(len(x), -1).astype("float64")
        groups = np.arange(len(atoms)) if groups is None else np.asarray(groups)
        self.together = (groups[:, None] == groups).astype(float)
        self.l1, self.l2, self.lowest = l1, l2, 0 if positive else -np.inf

    def residual(self, codes):
        return (self.x - codes.reshape(len(codes), -1) @ self.matrix) * self.mask

    def objective(self, codes):
        codes = codes.reshape(len(codes), -1, len(self.together)).astype("float64")
        shares = np.sqrt(codes**2 @ self.together) / self.together.sum(0)
        penalty = (self.l1 * shares + self.l2 * codes**2).sum((1, 2))
        return np.square(self.residual(codes)).sum(1) + penalty

    def minimum(self):
        """FISTA until the codes stand still."""
        step = 1 / (np.linalg.norm(self.matrix, 2) ** 2 + self.l2 + 1e-12)
        codes = ahead = np.zeros((len(self.x), len(self.matrix))).reshape(
            len(self.x), -1, len(self.together)
        )
        age = 0
        for _ in range(30_000):
            slope = (self.residual(ahead) @ self.matrix.T).reshape(codes.shape) - self.l2 * ahead
            target = np.maximum(ahead + step * slope, self.lowest)
            lengths = np.sqrt(target**2 @ self.together) + 1e-300
            new = target * (np.maximum(lengths - step * self.l1 / 2, 0) / lengths)
            if np.abs(new - ahead).max() <= 1e-11 * np.abs(new).max():
                break
            age = (age + 1) * (((ahead - new) * (new - codes)).sum((1, 2), keepdims=True) <= 0)
            codes, ahead = new, new + age / (age + 3) * (new - codes)
        return self.objective(new)


def assert_promise(result, x, atoms, l1, tolerance=1e-4, **options):
    """For each sample: the excess is within `gap`, and `gap` within `tolerance` of the minimum."""
    problem = Problem(x, atoms, l1, **options)
    reached, best = problem.objective(result.codes), problem.minimum()
    floor = 1e-8 * np.square(problem.x * problem.mask).sum(1)
    assert result.converged
    assert result.codes.min() >= problem.lowest
    assert_allclose(result.objective, reached, 2e-5, 1e-4 * floor.max())
    assert (reached - best <= result.gap + 1e-13 * reached + 1e-5 * floor).all()
    assert (result.gap <= tolerance * np.maximum(best, floor)).all()
