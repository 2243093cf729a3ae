"""The lasso by an active set: the atom that most exceeds its penalty joins, and a code that
reaches zero on the way leaves.

It takes as many steps as following the homotopy path, but ties, unpenalised atoms and warm starts
need no special care. An atom in the span of the active ones simply displaces one of them.
The objective is ½‖x − zD‖² + Σ weight · |z| + ½ Σ ridge · z².
"""

import math
from typing import Any, NamedTuple

import numpy as np

from keras_contrast._types import Array
from keras_contrast.solvers._cpu import factor
from keras_contrast.solvers._cpu.factor import Active, Atoms
from keras_contrast.solvers._cpu.primitives import (
    kernel,
    part,
    ranked,
    subtract_rows,
    whole_vectors,
)

# Passes after the first correct what rounding has left.
_PASSES = 4
_NEVER, _TINY = 1e30, 1e-30


class Settings(NamedTuple):
    """`mirror` is −1, or 0 to forbid negative codes. `low_bits` covers every atom's index.

    Only with `last_resort`, when no higher precision is left, does a pull lost in rounding count
    as zero. Unpenalised atoms that are nearly parallel can turn such a pull into a large gain.
    """

    mirror: float
    tolerance: float
    floor: float
    most_steps: int
    epsilon: float
    low_bits: int
    last_resort: bool


@part
def _advance(active: Active, row: Array, slots: int, amount: float) -> tuple[float, int]:
    """Move by `amount` of `row`, or until a code reaches zero: how far, and which slot or −1."""
    values, signs, changes = active.values, active.signs, row[len(active.pull) :]
    whole, crossing, leaving = row.dtype.type(amount), False, -1
    for slot in range(whole_vectors(slots)):
        crossing |= (values[slot] + whole * changes[slot]) * signs[slot] < 0
    if crossing:
        for slot in range(slots):
            if (values[slot] + amount * changes[slot]) * signs[slot] < 0:
                amount, leaving = -values[slot] / changes[slot], slot
    factor.move(active, row, slots, amount)
    if crossing:
        # Rounding must not carry another code across zero.
        for slot in range(slots):
            values[slot] = max(values[slot] * signs[slot], 0) * signs[slot]
    return amount, leaving


@part
def _settle(active: Active, count: int, weights: Array) -> int:
    """Minimise over the active atoms by Newton steps, and return how many remain."""
    rows, width = active.rows, len(active.pull)
    while count:
        for i in range(count):
            total = 0.0
            for slot in range(count):
                atom = active.members[slot]
                error = active.signs[slot] * weights[atom] - active.pull[atom]
                total += rows[i, width + slot] * error
            active.scratch[i] = total
        direction = rows[count]
        for j in range(len(direction)):
            direction[j] = 0
        subtract_rows(direction, rows, active.scratch, count, 0, width + count)
        leaving = _advance(active, direction, count, 1.0)[1]
        if leaving < 0:
            break
        active.hurdle[active.members[leaving]] = weights[active.members[leaving]]
        factor.remove(active, count, leaving, np.intp(-1))
        count -= 1
    return count


@part
def _grow(
    atoms: Atoms, active: Active, count: int, weights: Array, settings: Settings, steps: int
) -> tuple[int, int]:
    """Let atoms join until none exceeds its penalty. Returns the count and the steps so far."""
    pull, hurdle, low_bits = active.pull, active.hurdle, settings.low_bits
    mirror = pull.dtype.type(settings.mirror)
    while steps < settings.most_steps and count < len(active.members):
        best = np.int32(0)
        for j in range(len(pull)):
            best = max(best, ranked(max(pull[j], mirror * pull[j]) - hurdle[j], j, low_bits))
        atom: Any = ~best & low_bits
        excess = abs(pull[atom]) - hurdle[atom] if best > low_bits else 0.0
        if not excess > 2 * settings.epsilon:
            break
        sign = 1.0 if pull[atom] > 0 else -1.0
        factor.propose(atoms, active, count, atom)
        active.signs[count], hurdle[atom] = sign, _NEVER
        steps += 1
        while True:
            row = active.rows[count]
            curvature = max(row[atom], 16 * settings.epsilon)
            moved, leaving = _advance(active, row, count + 1, sign * excess / curvature)
            if leaving < 0 or active.members[leaving] == atom:
                break
            excess = max(excess - abs(moved) * curvature, 0.0)
            hurdle[active.members[leaving]] = weights[active.members[leaving]]
            factor.remove(active, count, leaving, atom)
            count -= 1
        factor.accept(active, count, curvature)
        count += 1
    return count, steps


@part
def _resume(atoms: Atoms, active: Active, start: Array, scale: float, settings: Settings) -> int:
    """Activate the atoms that `start` uses, as far as they are independent."""
    count = 0
    for atom in range(len(start)):
        if max(start[atom], settings.mirror * start[atom]) > 0 and count < len(active.members) - 1:
            factor.propose(atoms, active, count, atom)
            if active.rows[count, atom] > math.sqrt(settings.epsilon):
                factor.accept(active, count, np.float64(active.rows[count, atom]))
                active.values[count] = start[atom] * atoms.lengths[atom] / scale
                active.signs[count], active.hurdle[atom] = 1.0 if start[atom] > 0 else -1.0, _NEVER
                count += 1
    return count


@part
def _certify(
    atoms: Atoms, active: Active, count: int, weights: Array, settings: Settings, energy: float,
    noise: float,
) -> tuple[float, float]:  # fmt: skip
    """The objective and a duality gap, from pulls that are right to within `noise`."""
    pull, total = active.pull, 1.0
    for slot in range(count):
        total += abs(active.values[slot])
    # Rounded codes leave a pull of this size, so a smaller weight cannot be told from it.
    least = pull.dtype.type(2 * settings.epsilon * total + noise if settings.last_resort else _TINY)
    mirror, doubt, most = pull.dtype.type(settings.mirror), pull.dtype.type(noise), np.int32(0)
    for j in range(len(pull)):
        limit = max(weights[j], least)
        most = max(most, ranked((max(pull[j], mirror * pull[j]) - limit + doubt) / limit, 0, 0))
    worst: Any = 1.0 + np.int32(most).view(np.float32)
    penalty = alignment = allowance = 0.0
    for slot in range(count):
        atom, size = active.members[slot], abs(active.values[slot])
        penalty += (weights[atom] + atoms.ridge[atom] * size / 2) * size
        alignment += active.values[slot] * pull[atom]
        allowance += (
            noise + max(2 * least - weights[atom], 0) + settings.epsilon * weights[atom]
        ) * size
    # The residual, shrunk until no pull exceeds its weight, is a dual point.
    gap = (1 - 1 / worst) ** 2 * energy / 2 + penalty - alignment / worst
    if atoms.ridge[0] > 0:
        # With a ridge it is one as it stands, at a price for each excess.
        price = 0.0
        for j in range(len(atoms.ridge)):
            price += max(max(pull[j], mirror * pull[j]) - weights[j], 0) ** 2 / (2 * atoms.ridge[j])
        gap = min(gap, penalty - alignment + price)
    objective = energy / 2 + penalty
    return objective, min(max(gap, 0.0) + allowance, objective)


@kernel
def solve(
    atoms: Atoms, active: Active, settings: Settings, penalties: Array, weights: Array, x: Array,
    mask: Array, start: Array, codes: Array, report: Array,
) -> None:  # fmt: skip
    """Write each sample's `codes`, and `report` its objective, gap and steps, and if it is solved.

    `mask` and `start` may be empty. `weights` is room for `penalties` at a sample's scale.
    """
    for sample in range(len(x)):
        scale = factor.load(atoms, active, x, mask, sample)
        inverse = 1 / scale
        for j in range(len(weights)):
            weights[j] = min(penalties[j] * inverse, _NEVER)
        for j in range(len(weights)):
            active.hurdle[j] = weights[j]
        count: Any = np.intp(0)
        steps = count
        if len(start):
            count = _resume(atoms, active, start[sample], scale, settings)
            factor.refresh(atoms, active, count)
        for done in range(_PASSES):
            for slot in range(count):
                atom = active.members[slot]
                active.pull[atom] -= atoms.ridge[atom] * active.values[slot]
            count = _settle(active, count, weights)
            count, steps = _grow(atoms, active, count, weights, settings, steps)
            if done == 0 and len(atoms.gram) and 2 * count < x.shape[1]:
                energy = factor.measure_residual(atoms, active, count)
                noise = (
                    2 * settings.epsilon * factor.refresh_from_gram(atoms, active, count, sample)
                )
            else:
                energy = factor.refresh(atoms, active, count)
                noise = 2 * settings.epsilon * math.sqrt(energy)
            objective, gap = _certify(atoms, active, count, weights, settings, energy, noise)
            solved = gap <= settings.tolerance * max(objective - gap, settings.floor / 2)
            if solved:
                break
        factor.store(atoms, active, count, scale, codes[sample])
        report[sample, 0], report[sample, 1] = 2 * objective * scale**2, 2 * gap * scale**2
        report[sample, 2], report[sample, 3] = steps, solved
