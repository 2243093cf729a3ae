"""Orthogonal matching pursuit that takes the atom which leaves the smallest residual."""

from typing import Any

import numpy as np

from keras_contrast._types import Array
from keras_contrast.solvers._cpu import factor
from keras_contrast.solvers._cpu.factor import Active, Atoms
from keras_contrast.solvers._cpu.primitives import kernel, ranked


@kernel
def solve(
    atoms: Atoms, active: Active, error: float, epsilon: float, low_bits: int, x: Array,
    mask: Array, codes: Array, report: Array,
) -> None:  # fmt: skip
    """Write each sample's `codes`, and `report` its squared error and count, and if it is sound.

    It takes as many atoms as `active` has slots, or fewer once within `error`.
    """
    # Each atom's squared distance from the span of the active ones.
    pull, distances = active.pull, active.hurdle
    dependent = pull.dtype.type(epsilon ** (2 / 3))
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
        while count < len(active.members):
            if energy <= goal + drift and factor.measure_residual(atoms, active, count) <= goal:
                break
            best = np.int32(0)
            for j in range(len(pull)):
                gain = ranked(pull[j] * pull[j] / distances[j], j, low_bits)
                useful = (distances[j] > dependent) & (abs(pull[j]) > noise)
                best = max(best, gain if useful else np.int32(0))
            if best <= low_bits:
                break
            atom: Any = ~best & low_bits
            factor.propose(atoms, active, count, atom)
            row, distance = active.rows[count], np.float64(distances[atom])
            energy -= pull[atom] ** 2 / distance
            factor.move(active, row, count + 1, pull[atom] / distance)
            factor.accept(active, count, distance)
            for j in range(len(pull)):
                distances[j] -= row[j] * row[j]
            distances[atom] = 0
            count += 1
        measured = factor.measure_residual(atoms, active, count)
        finished = count == len(active.members) or measured <= max(goal, drift * 64 * epsilon)
        factor.store(atoms, active, count, scale, codes[sample])
        report[sample, 0], report[sample, 1] = measured * scale**2, count
        report[sample, 2] = finished and abs(measured - energy) <= drift
