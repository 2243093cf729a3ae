"""The active atoms of one signal, and the factor that lets atoms join and leave cheaply.

Each row is `[U | R]`. RᵀR is the inverse of the active atoms' Gram matrix, and U is R times their
rows of the whole Gram matrix. So adding a multiple of a row's R to the active codes takes that
multiple of its U from every atom's correlation with the residual.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from keras_contrast._types import Array
from keras_contrast.solvers._cpu.primitives import kernel, part, subtract_rows, whole_vectors


class Atoms(NamedTuple):
    """Unit atoms in float64, and in the working precision their transpose and Gram matrix.

    `gram` may be empty. `ridge` is added to its diagonal.
    """

    exact: Array
    columns: Array
    gram: Array
    ridge: Array
    lengths: Array


class Active(NamedTuple):
    """Working memory. Slot i holds atom `members[i]`, with code `values[i]` and column i of R."""

    rows: Array
    members: Array
    values: Array
    signs: Array
    # Each atom's correlation with the residual, and what it takes for the atom to join.
    pull: Array
    first_pull: Array
    hurdle: Array
    signal: Array
    seen: Array
    residual: Array
    scratch: Array


@part
def correlate(out: Array, columns: Array, vector: Array, seen: Array, scratch: Array) -> None:
    """Each atom's inner product with the observed part of `vector`."""
    for i in range(len(vector)):
        scratch[i] = -vector[i] * seen[i]
    for j in range(columns.shape[1]):
        out[j] = 0
    subtract_rows(out, columns, scratch, len(vector), columns.shape[1])


@kernel
def fill_gram(gram: Array, exact: Array, columns: Array, ones: Array, scratch: Array) -> None:
    for j in range(len(gram)):
        correlate(gram[j], columns, exact[j], ones, scratch)


@part
def load(atoms: Atoms, active: Active, signals: Array, mask: Array, sample: int) -> float:
    """Take in a signal at unit length, with its pulls, and return its length."""
    x, energy = signals[sample], 0.0
    if len(mask):
        for i in range(len(x)):
            active.seen[i] = mask[sample, i]
    for i in range(len(x)):
        energy += np.float64(x[i]) ** 2
    scale = math.sqrt(energy) if energy > 0 else 1.0
    for i in range(len(x)):
        active.signal[i] = x[i] / scale
    correlate(active.pull, atoms.columns, active.signal, active.seen, active.scratch)
    for j in range(len(active.pull)):
        active.first_pull[j] = active.pull[j]
    return scale


@part
def store(atoms: Atoms, active: Active, count: int, scale: float, codes: Array) -> None:
    for slot in range(count):
        atom = active.members[slot]
        codes[atom] = np.float64(active.values[slot]) * scale / atoms.lengths[atom]


@part
def measure_residual(atoms: Atoms, active: Active, count: int) -> float:
    """Compute the residual afresh in float64, and return its squared length."""
    residual, energy = active.residual, 0.0
    for i in range(len(residual)):
        residual[i] = active.signal[i]
    for slot in range(count):
        atom, value = atoms.exact[active.members[slot]], active.values[slot]
        for i in range(len(residual)):
            residual[i] -= value * atom[i]
    for i in range(len(residual)):
        energy += residual[i] * residual[i] * active.seen[i]
    return energy


@part
def refresh(atoms: Atoms, active: Active, count: int) -> float:
    """`measure_residual`, and the pulls from that residual."""
    energy = measure_residual(atoms, active, count)
    correlate(active.pull, atoms.columns, active.residual, active.seen, active.scratch)
    return energy


@part
def refresh_from_gram(atoms: Atoms, active: Active, count: int) -> float:
    """The pulls alone, quicker for few atoms. Returns the total size of the terms in each."""
    pull, size = active.pull, 1.0
    for j in range(len(pull)):
        pull[j] = active.first_pull[j]
    for slot in range(count):
        products, value = atoms.gram[active.members[slot]], active.values[slot]
        size += abs(value)
        for j in range(len(pull)):
            pull[j] -= value * products[j]
    return size


@part
def propose(atoms: Atoms, active: Active, count: int, atom: int) -> None:
    """Fill row and slot `count` with the way to raise `atom` that keeps the active pulls.

    The row's own entry is then the atom's squared distance from the span of the active ones.
    """
    rows, width = active.rows, len(active.pull)
    row = rows[count]
    if len(atoms.gram):
        products = atoms.gram[atom]
        for j in range(width):
            row[j] = products[j]
    else:
        correlate(row, atoms.columns, atoms.exact[atom], active.seen, active.scratch)
    row[atom] += atoms.ridge[atom]
    slots = row[width:]
    for slot in range(len(slots)):
        slots[slot] = 0
    slots[count] = 1
    for i in range(count):
        active.scratch[i] = rows[i, atom]
    subtract_rows(row, rows, active.scratch, count, width + count)
    active.members[count], active.values[count] = atom, 0.0


@part
def accept(active: Active, count: int, squared_distance: float) -> None:
    """Make the proposed row a part of the factor."""
    row = active.rows[count][: len(active.pull) + whole_vectors(count + 1)]
    factor = row.dtype.type(1 / math.sqrt(squared_distance))
    for j in range(len(row)):
        row[j] *= factor


@part
def move(active: Active, row: Array, slots: int, amount: float) -> None:
    pull, changes, factor = active.pull, row[len(active.pull) :], row.dtype.type(amount)
    for j in range(len(pull)):
        pull[j] -= factor * row[j]
    for slot in range(whole_vectors(slots)):
        active.values[slot] += factor * changes[slot]


@part
def remove(active: Active, count: int, slot: int, proposed: Any) -> None:
    """Drop a slot and a row. The row of a `proposed` atom, unless that is −1, moves down."""
    rows, width = active.rows, len(active.pull)
    column, used = width + slot, width + whole_vectors(count + 1)
    # Rotations gather all of the slot's column in the last row, which then goes.
    for i in range(1, count):
        upper, lower = rows[i - 1][:used], rows[i][:used]
        if upper[column] != 0:
            length = math.sqrt(upper[column] * upper[column] + lower[column] * lower[column])
            cosine, sine = upper[column] / length, lower[column] / length
            for j in range(len(upper)):
                a, b = upper[j], lower[j]
                upper[j], lower[j] = cosine * b - sine * a, cosine * a + sine * b
    last = count - 1
    if proposed >= 0:
        gone, waiting, overlap = rows[last], rows[count], rows[last, proposed]
        for j in range(len(gone)):
            gone[j] = waiting[j] + overlap * gone[j]
        last = count
    for i in range(count):
        rows[i, column] = rows[i, width + last]
        rows[i, width + last] = 0
    active.members[slot], active.values[slot] = active.members[last], active.values[last]
    active.signs[slot] = active.signs[last]
