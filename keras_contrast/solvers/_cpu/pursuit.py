"""Orthogonal matching pursuit that takes the atom which leaves the smallest residual."""

from typing import Any

import numpy as np

from keras_contrast._types import Array
from keras_contrast.solvers._cpu import factor
from keras_contrast.solvers._cpu.factor import Active, Atoms
from keras_contrast.solvers._cpu.primitives import kernel, part

# An active atom's distance, which no subtraction changes, so that it never counts as near.
_TAKEN = 1e30


@part
def _first_largest(ranks: Array) -> Any:
    """The place of the largest, or −1 if none is positive, by vector instructions."""
    best, width, back = ranks.dtype.type(0), np.int32(len(ranks)), np.int32(0)
    for j in range(len(ranks)):
        best = max(best, ranks[j])
    for j in range(len(ranks)):
        back = max(back, np.int32(width - np.int32(j)) if ranks[j] == best else np.int32(0))
    return np.intp(width - back if best > 0 else -1)


@kernel
def solve(
    atoms: Atoms, active: Active, error: float, epsilon: float, parallel: float, near: float,
    gains: Array, ranks: Array, x: Array, mask: Array, codes: Array, report: Array,
) -> None:  # fmt: skip
    """Write each sample's `codes`, and `report` its squared error and count, and if it is sound.

    It takes as many atoms as `active` has slots, or fewer once within `error`. An atom whose
    squared distance from their span is below `parallel` cannot join, and one below `near` makes
    the result unsound.
    `gains` is room for a value for each atom, and `ranks` the same memory as integers.
    """
    # Each atom's squared distance from the span of the active ones.
    pull, distances = active.pull, active.hurdle
    dependent, least = pull.dtype.type(parallel), pull.dtype.type(near)
    zero, taken = pull.dtype.type(0), pull.dtype.type(_TAKEN)
    noise, drift = pull.dtype.type(4 * epsilon), 64 * epsilon
    for sample in range(len(x)):
        scale = factor.load(atoms, active, x, mask, sample)
        count: Any = np.intp(0)
        energy, goal = factor.measure_residual(atoms, active, count), error / scale / scale
        for j in range(len(pull)):
            distances[j] = 1
        if len(mask):
            for i in range(x.shape[1]):
                if not mask[sample, i]:
                    for j in range(len(pull)):
                        distances[j] -= atoms.columns[i, j] * atoms.columns[i, j]
        crowded = np.int32(0)
        while count < len(active.members) and not crowded:
            if energy <= goal + drift and factor.measure_residual(atoms, active, count) <= goal:
                break
            for j in range(len(pull)):
                gain = pull[j] * pull[j] / distances[j]
                useful = (distances[j] > dependent) & (abs(pull[j]) > noise)
                gains[j] = gain if useful & (distances[j] < taken) else zero
            atom = _first_largest(ranks)
            if atom < 0:
                break
            factor.propose(atoms, active, count, atom)
            row, distance = active.rows[count], np.float64(distances[atom])
            energy -= pull[atom] ** 2 / distance
            factor.move(active, row, count + 1, pull[atom] / distance)
            factor.accept(active, count, distance)
            distances[atom] = taken
            for j in range(len(pull)):
                distances[j] -= row[j] * row[j]
                crowded = np.int32(crowded | np.int32(distances[j] < least))
            count += 1
        measured = factor.measure_residual(atoms, active, count)
        finished = count == len(active.members) or measured <= max(goal, drift * 64 * epsilon)
        factor.store(atoms, active, count, scale, codes[sample])
        report[sample, 0], report[sample, 1] = measured * scale**2, count
        report[sample, 2] = finished and not crowded and abs(measured - energy) <= drift
