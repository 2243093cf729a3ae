"""Spreading a budget of trials over a search space, and saying what it left out."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import keras_tuner
import numpy as np
from scipy.spatial import distance
from scipy.stats import qmc

from keras_contrast._types import Array, Config

# The share of an interval that may stay untried at either end without a warning.
_MARGIN = 0.2


def _is_interval(hp: Any) -> bool:
    return hasattr(hp, "min_value")


def _is_ordered(hp: Any) -> bool:
    return _is_interval(hp) or getattr(hp, "ordered", False)


def _is_continuous(hp: Any) -> bool:
    return _is_interval(hp) and hp.step is None


def value_at(hp: Any, place: float) -> Any:
    """The value at a place from 0 to 1 along a hyperparameter's range."""
    if not _is_continuous(hp):
        values = list(hp.values)
        return values[round(place * (len(values) - 1))]
    if place in (0, 1):
        return hp.max_value if place else hp.min_value
    value = hp.prob_to_value(place)
    return type(value)(round(value, 12 - math.ceil(math.log10(abs(value) or 1))))


def _place_of(hp: Any, value: Any) -> float:
    if _is_continuous(hp):
        return float(hp.value_to_prob(value))
    values = list(hp.values)
    return values.index(value) / max(1, len(values) - 1) if value in values else 0.5


def _places(space: keras_tuner.HyperParameters, points: list[Config]) -> Array:
    rows = [[_place_of(hp, p.get(hp.name, hp.default)) for hp in space.space] for p in points]
    return np.array(rows).reshape(len(points), len(space.space))


def _distinct(space: keras_tuner.HyperParameters, rows: Iterable[Any]) -> Iterator[Config]:
    """Rows of values as the settings of trials, without those that a condition switches off."""
    space, seen = space.copy(), []
    for row in rows:
        space.values = {}
        for hp, value in zip(space.space, row, strict=True):
            if space.is_active(hp):
                space.values[hp.name] = value
        if space.values not in seen:
            seen.append(space.values)
            yield space.values


def _latin_hypercube(count: int, dimensions: int) -> Array:
    """Points that take `count` evenly spaced places on every axis, and lie far apart."""
    if count == 1:
        return np.full((1, dimensions), 0.5)
    centres = qmc.LatinHypercube(dimensions, scramble=False, optimization="random-cd", seed=0)
    places = np.floor(count * centres.random(count)) / (count - 1)
    return places[places[:, 0].argsort()]


def plan(space: keras_tuner.HyperParameters, budget: int) -> list[Config]:
    """The whole grid if it fits the budget, or else points that span every range."""
    axes = [
        [value_at(hp, place) for place in np.linspace(0, 1, budget + 1).tolist()]
        if _is_continuous(hp)
        else list(hp.values)
        for hp in space.space
    ]
    grid = list(itertools.islice(_distinct(space, itertools.product(*axes)), budget + 1))
    if len(grid) <= budget:
        return grid
    # The ranges that vary come first, so that a single one is tried in order.
    order = np.argsort([len(axis) == 1 for axis in axes], kind="stable").argsort()
    rows = _latin_hypercube(budget, len(axes))[:, order].tolist()
    points = list(_distinct(space, (map(value_at, space.space, row) for row in rows)))
    return [*points, *(point for point in grid if point not in points)][:budget]


def next_point(
    space: keras_tuner.HyperParameters, budget: int, tried: list[Config]
) -> Config | None:
    waiting = [point for point in plan(space, budget) if point not in tried]
    if len(tried) + len(waiting) <= budget:
        return waiting[0] if waiting else None
    # The earlier trials followed another budget's plan, so fill their widest gap.
    gaps = distance.cdist(_places(space, waiting), _places(space, tried)).min(1)
    return waiting[int(gaps.argmax())]


def left_out(space: keras_tuner.HyperParameters, tried: list[Config]) -> Iterator[str]:
    """The choices, and the ends of intervals, that none of the trials had."""
    for hp in space.space:
        values = [point[hp.name] for point in tried if hp.name in point]
        if not values:
            yield hp.name
        elif not _is_interval(hp):
            if missing := [value for value in hp.values if value not in values]:
                yield f"{hp.name} in {missing}"
        elif value_at(hp, 0) != value_at(hp, 1):
            if _place_of(hp, min(values)) > _MARGIN:
                yield f"{hp.name} from {hp.min_value:g} to {min(values):.3g}"
            if _place_of(hp, max(values)) < 1 - _MARGIN:
                yield f"{hp.name} from {max(values):.3g} to {hp.max_value:g}"


def edges(space: keras_tuner.HyperParameters, trials: list[Any], best: Any) -> Iterator[str]:
    """The numbers of the `best` trial that are the least or the most of three or more tried.

    Zero does not count, since there is nothing below it, nor does a score that ties.
    """
    for name in dict.fromkeys(hp.name for hp in space.space if _is_ordered(hp)):
        value = best.hyperparameters.values.get(name)
        others = [t for t in trials if t.hyperparameters.values.get(name, value) != value]
        values = {trial.hyperparameters[name] for trial in others}
        if value and len(values) > 1 and all(trial.score != best.score for trial in others):
            if value < min(values):
                yield f"{name}={value:g}, the lowest value tried"
            elif value > max(values):
                yield f"{name}={value:g}, the highest value tried"


def combinations_left_out(space: keras_tuner.HyperParameters, tried: list[Config]) -> Iterator[str]:
    """For a space of lists alone, which a grid is expected to exhaust."""
    if any(map(_is_interval, space.space)):
        return
    grid = _distinct(space, itertools.product(*(hp.values for hp in space.space)))
    if missing := next((point for point in grid if point not in tried), None):
        varied = {hp.name for hp in space.space if len(hp.values) > 1}
        example = ", ".join(f"{k}={value!r}" for k, value in missing.items() if k in varied)
        yield f"combinations such as {example}"
