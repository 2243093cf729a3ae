"""The label term in row 9 of Table 1, whose stages stay as pre-training leaves them.

Each form also runs with its patches' labels shuffled. That keeps all that the term does to the
codes, except what it knows about the classes.
"""

import argparse
import functools
import itertools
from pathlib import Path
from unittest import mock

import keras
import numpy as np
from parts import paper_tables as tables
from parts import records, splits

import keras_contrast as kc
from keras_contrast.training._feeds import ArrayFeed
from keras_contrast.training._pretraining import sparse

# Arguments of `Pretraining`, for both stages. Eq. 4 of the paper has a weight of one.
FORMS = {
    "signed": {},
    "magnitude": {"classifier_input": "magnitude"},
    "paper": {"discriminative_weight": 1.0, "epochs": 20},
}
RUNS = [("none", False), *itertools.product(FORMS, (False, True))]
MEASURED = 256


class Probe:
    """Stands in for what pre-training builds, to make the changes that it has no arguments for."""

    def __init__(self, papers_start: bool, shuffled: bool, seed: int) -> None:
        self.papers_start, self.shuffled, self.seed = papers_start, shuffled, seed
        self.models, self.samples = [], []

    def model(self, *args, **options) -> kc.models.DPSD:
        model = kc.models.DPSD(*args, **options)
        if self.papers_start:
            model.classifier_multiplier = 1.0
            model.classifier.kernel_initializer = keras.initializers.RandomNormal(0, 1, self.seed)
        self.models.append(model)
        return model

    def feed(self, x: np.ndarray, y: np.ndarray | None, *args) -> ArrayFeed:
        if y is not None:
            random = np.random.default_rng(self.seed)
            rows = random.permutation(len(y))[:MEASURED]
            y = random.permutation(y) if self.shuffled else y
            self.samples.append((x[rows], y[rows]))
        return ArrayFeed(x, y, *args)

    def shifts(self) -> list[float]:
        """For each stage, how far a label moves the best codes, relative to their length."""
        pairs = zip(self.models, self.samples, strict=False)
        codes = ((model.infer(x, y), model.infer(x)) for model, (x, y) in pairs)
        return [np.linalg.norm(told - free) / np.linalg.norm(free) for told, free in codes]


def budget(form: str) -> tables.Budget:
    shared = tables.BUDGETS[1]
    return shared._replace(pretraining=[each | FORMS.get(form, {}) for each in shared.pretraining])


def measure(
    split: splits.Split, form: str, shuffled: bool, seed: int, work: Path
) -> records.Record:
    row, probe = (
        tables.find_row(1, 9 if form in FORMS else 6),
        Probe(form == "paper", shuffled, seed),
    )
    model = tables.network(1, row, split, budget(form), seed, 0.0)
    with mock.patch.multiple(sparse, DPSD=probe.model, ArrayFeed=probe.feed):
        logs = tables.train(model, row, split.train, budget(form), verbose=2)
    tables.draw_filters(model, work)
    validation = splits.score(model, split.validation)
    return {"validation": validation, "shifts": probe.shifts(), "logs": logs}


def run(args: argparse.Namespace) -> None:
    for seed in args.seeds:
        split = splits.caltech101(args.data, 30, seed)
        for form, shuffled in RUNS:
            name = f"labels-{form}-{'shuffled' if shuffled else 'true'}-seed-{seed}"
            trial = functools.partial(measure, split, form, shuffled, seed, args.work / name)
            settings = budget(form).settings(tables.find_row(1, 9))
            records.recorded(args.results / "recognition" / name, settings, trial)
