"""Pre-training and the label term where they can show: on CIFAR-10 with few labels.

The network is that of Table 2. `U` learns from all the training images, and `D` from the labelled
ones. Each start is scored frozen, under a ridge classifier, and after fine-tuning at the rate that
does best on held-out training images. With the fewest labels, `D` also runs on shuffled ones.
"""

import argparse
import functools
import itertools

import keras
import numpy as np
from parts import paper_tables as tables
from parts import records, splits

import keras_contrast as kc

STARTS, RATES = ("RR", "UU", "DD"), (1e-3, 5e-3)
EPOCHS = {1000: 12, 5000: 5}
BATCH, HELD_OUT, RIDGES = 50, 2000, (0.1, 0.3, 1.0)


def measure(split: splits.Split, start: str, labels: int, work) -> records.Record:
    (x, y), budget = split.train, tables.BUDGETS[2]
    held_out, x, y = (x[-HELD_OUT:], y[-HELD_OUT:]), x[:-HELD_OUT], y[:-HELD_OUT]
    few, rest = kc.data.split_per_class(y, labels // split.classes, seed=0)
    keras.utils.set_random_seed(0)
    model = tables.network(2, tables.find_row(2, 1), split, budget, 0, 0.0)
    untrained = model.classifier.get_weights()
    fit = functools.partial(kc.training.fit_protocol, model, x[few], y[few], verbose=2)
    logs = fit(start, ridges=RIDGES, unlabelled=x[rest] if start == "UU" else None)
    tables.draw_filters(model, work)
    record = {"logs": logs, "frozen": splits.score(model, split.test), "held_out": []}

    model.classifier.set_weights(untrained)
    weights, tuned = model.get_weights(), []
    for rate in RATES:
        model.set_weights(weights)
        fit("R+R+", epochs=EPOCHS[labels], batch_size=BATCH, learning_rate=rate)
        record["held_out"].append(splits.score(model, held_out))
        tuned.append(model.get_weights())
    best = max(range(len(RATES)), key=record["held_out"].__getitem__)
    model.set_weights(tuned[best])
    return record | {"rate": RATES[best], "fine_tuned": splits.score(model, split.test)}


def label_effect(split: splits.Split, shuffled: bool, seed: int, work) -> records.Record:
    """Frozen `DD` on held-out images. The classifier gets the true labels either way."""
    x, y = split.train
    few, _ = kc.data.split_per_class(y[:-HELD_OUT], min(EPOCHS) // split.classes, seed=seed)
    told = np.random.default_rng(seed).permutation(y[few]) if shuffled else y[few]
    keras.utils.set_random_seed(seed)
    model = tables.network(2, tables.find_row(2, 1), split, tables.BUDGETS[2], seed, 0.0)
    logs = kc.training.fit_protocol(model, x[few], told, "DD", ridges=RIDGES, seed=seed, verbose=2)
    kc.training.fit_ridge_classifier(model, x[few], y[few], ridges=RIDGES)
    tables.draw_filters(model, work)
    return {"validation": splits.score(model, (x[-HELD_OUT:], y[-HELD_OUT:])), "logs": logs}


def run(args: argparse.Namespace) -> None:
    split = splits.cifar10(args.data)
    for labels, start in itertools.product(EPOCHS, STARTS):
        name = f"few-{labels}-{start}"
        settings = {"rates": RATES, "epochs": EPOCHS[labels], "batch": BATCH}
        trial = functools.partial(measure, split, start, labels, args.work / name)
        records.recorded(args.results / "recognition" / name, settings, trial)
    for seed, shuffled in itertools.product(args.seeds, (False, True)):
        name = f"few-{'shuffled' if shuffled else 'true'}-seed-{seed}"
        trial = functools.partial(label_effect, split, shuffled, seed, args.work / name)
        records.recorded(args.results / "recognition" / name, {"ridges": RIDGES}, trial)
