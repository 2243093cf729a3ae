"""Judging and calibrating a regression on labels by the images that it leaves out."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_contrast._types import Array
from keras_contrast.training._ridge.regression import Regression, Solution

_SHARPNESSES = np.geomspace(0.25, 8, 16)


class Fit(NamedTuple):
    """`hits` and `losses` say how each scored image fared."""

    kernel: Array
    bias: Array
    accuracy: float
    hits: Array
    losses: Array


def _cross_entropy(logits: Array, labels: Array) -> Array:
    return np.logaddexp.reduce(logits, 1) - logits[np.arange(len(labels)), labels]


def _handicap(targets: Array, shares: Array) -> Array:
    return np.broadcast_to(shares @ targets / max(1 - shares.sum(), 1e-12), targets.shape)


class Trial:
    """A solution for each ridge, with the scores of images that it has seen no copy of.

    Attributes:
        labels, targets: Those of the scored images.
        alone: Which of them leave no image of their class behind.
        judged: What each counts for in an accuracy.
    """

    def __init__(
        self,
        features: Any,
        labels: Array,
        weights: Array,
        classes: int,
        ridges: Sequence[float],
        groups: list[Array],
    ) -> None:
        regression = Regression(features, np.eye(classes)[labels], weights)
        scored, counts = np.concatenate(groups), np.bincount(labels[weights > 0])
        self.alone = np.concatenate(
            [np.bincount(labels[rows])[labels[rows]] == counts[labels[rows]] for rows in groups]
        )
        self.labels, self.targets = labels[scored], regression.targets[scored]
        self._shares = weights[scored] / np.bincount(self.labels, weights[scored])[self.labels]
        self.judged = self._shares * (~self.alone | self.alone.all())
        shares = weights / weights.sum()
        # Leaving images out makes their class rarer, which no new image would find. On average
        # over random labels, their scores fall by this much.
        self._handicaps = np.concatenate(
            [_handicap(regression.targets[rows], shares[rows]) for rows in groups]
        )
        self._mean, self._solutions = regression.mean, regression.solve(ridges, groups)

    def errors(self) -> Array:
        """The squared error of each image that is not alone, under the ridge with the least."""
        errors = [np.square(self.targets - each.left_out).sum(1) for each in self._solutions]
        return min((each[~self.alone] for each in errors), key=np.sum)

    def _unseen_scores(self, solution: Solution) -> Array:
        """What a new image of each one's class would score."""
        if self.alone.all():
            return solution.left_out
        # Any image pulls the fit towards itself by its noise. One that pulls more than the others
        # does so by what marks its class, and that part holds for new images too.
        marked = (1 - solution.slack / np.median(solution.slack[~self.alone])).clip(0, 1)
        gains = marked[:, None] * (self.targets - solution.left_out)
        return solution.left_out + np.where(self.alone[:, None], gains, self._handicaps)

    def _calibrated(self, solution: Solution) -> Fit:
        # Where the features say nothing, rounding errors would still point to each image's class.
        scores = self._unseen_scores(solution).round(9)
        centre = np.average(scores, 0, self._shares)
        spread = np.sqrt(np.average(np.square(scores - centre), 0, self._shares)).clip(1e-6)
        logits, bias = (scores - centre) / spread, -centre - self._mean @ solution.kernel
        losses = np.array([_cross_entropy(t * logits, self.labels) for t in _SHARPNESSES])
        best, hits = np.argmin(losses @ self.judged), logits.argmax(1) == self.labels
        scale, accuracy = _SHARPNESSES[best] / spread, float(np.average(hits, weights=self.judged))
        return Fit(scale * solution.kernel, scale * bias, accuracy, hits, losses[best])

    def fits(self) -> list[Fit]:
        return list(map(self._calibrated, self._solutions))
