"""The active atoms of one signal, and the factor that lets atoms join and leave cheaply.

Each row is `[U | R]`. RᵀR is the inverse of the active atoms' Gram matrix, and U is R times their
rows of the whole Gram matrix. So adding a multiple of a row's R to the active codes takes that
multiple of its U from every atom's correlation with the residual.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from keras_contrast._types import Array
from keras_contrast.solvers._cpu.primitives import (
    BLOCK,
    kernel,
    part,
    rotate_rows,
    subtract_rows,
    whole_vectors,
)

# Signals whose first pulls are computed together.
BATCH = 16


class Atoms(NamedTuple):
    """Unit atoms in float64, and in the working precision their transpose and Gram matrix.

    Their rows hold `width` values. `gram` may be empty. `ridge` is added to its diagonal.
    """

    exact: Array
    columns: Array
    gram: Array
    ridge: Array
    lengths: Array
    width: int


class Active(NamedTuple):
    """Working memory. Slot i holds atom `members[i]`, with code `values[i]` and column i of R."""

    rows: Array
    members: Array
    values: Array
    signs: Array
    # Each atom's correlation with the residual, and what it takes for the atom to join.
    pull: Array
    hurdle: Array
    signal: Array
    seen: Array
    residual: Array
    scratch: Array
    sines: Array
    # For each signal of a batch: its length, its negative at unit length, and its pulls.
    scales: Array
    negatives: Array
    first_pulls: Array


@part
def correlate(out: Array, atoms: Atoms, vector: Array, seen: Array, scratch: Array) -> None:
    """Each atom's inner product with the observed part of `vector`."""
    for i in range(len(vector)):
        scratch[i] = -vector[i] * seen[i]
    for j in range(atoms.width):
        out[j] = 0
    subtract_rows(out, atoms.columns, scratch, len(vector), 0, atoms.width)


@kernel
def fill_gram(atoms: Atoms, ones: Array, scratch: Array) -> None:
    for j in range(len(atoms.gram)):
        correlate(atoms.gram[j], atoms, atoms.exact[j], ones, scratch)


@part
def _load_batch(atoms: Atoms, active: Active, signals: Array, first: int) -> None:
    """Each block of the atoms serves all the signals of a batch while it is in the cache."""
    count, features = min(BATCH, len(signals) - first), signals.shape[1]
    for place in range(count):
        x, negative, energy = signals[first + place], active.negatives[place], 0.0
        for i in range(features):
            energy += np.float64(x[i]) ** 2
        active.scales[place] = math.sqrt(energy) if energy > 0 else 1.0
        factor, pulls = -1 / active.scales[place], active.first_pulls[place]
        for i in range(features):
            negative[i] = x[i] * factor
        for j in range(len(pulls)):
            pulls[j] = 0
    for start in range(0, atoms.width, BLOCK):
        for place in range(count):
            pulls, negative = active.first_pulls[place], active.negatives[place]
            subtract_rows(pulls, atoms.columns, negative, features, start, start + BLOCK)


@part
def load(atoms: Atoms, active: Active, signals: Array, mask: Array, sample: int) -> float:
    """Take in the next signal at unit length, with its pulls, and return its length."""
    if sample % BATCH == 0:
        _load_batch(atoms, active, signals, sample)
    x, pulls = signals[sample], active.first_pulls[sample % BATCH]
    scale: float = active.scales[sample % BATCH]
    if len(mask):
        for i in range(len(x)):
            active.seen[i] = mask[sample, i]
    for i in range(len(x)):
        active.signal[i] = x[i] / scale
    for j in range(atoms.width):
        active.pull[j] = pulls[j]
    return scale


@part
def store(atoms: Atoms, active: Active, count: int, scale: float, codes: Array) -> None:
    for j in range(len(codes)):
        codes[j] = 0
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
    correlate(active.pull, atoms, active.residual, active.seen, active.scratch)
    return energy


@part
def refresh_from_gram(atoms: Atoms, active: Active, count: int, sample: int) -> float:
    """The pulls alone, quicker for few atoms. Returns the total size of the terms in each."""
    pull, first_pull, size = active.pull, active.first_pulls[sample % BATCH], 1.0
    for j in range(len(pull)):
        pull[j] = first_pull[j]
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
        correlate(row, atoms, atoms.exact[atom], active.seen, active.scratch)
    row[atom] += atoms.ridge[atom]
    slots = row[width:]
    for slot in range(len(slots)):
        slots[slot] = 0
    slots[count] = 1
    for i in range(count):
        active.scratch[i] = rows[i, atom]
    subtract_rows(row, rows, active.scratch, count, 0, width + count)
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
    first, last = 0, count - 1
    while first < last and np.float64(rows[first, column]) ** 2 == 0:
        first += 1
    gathered: Any = np.float64(rows[first, column])
    energy = gathered * gathered
    for i in range(first, last):
        entry = np.float64(rows[i + 1, column])
        energy += entry * entry
        length = math.sqrt(energy)
        active.scratch[i], active.sines[i] = gathered / length, entry / length
        gathered = length
    rotate_rows(rows, active.scratch, active.sines, first, last, used)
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
