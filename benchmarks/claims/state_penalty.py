"""The state penalty in row 2 of Table 2, without the dropout and decay that could stand in for it.

It comes after each stage's normalisation, or before one whose floor is a constant.
"""

import argparse
import functools
import itertools
from pathlib import Path

import keras
import numpy as np
from parts import paper_tables as tables
from parts import records, splits

import keras_contrast as kc

PLACES, LAMBDAS = ("before", "after"), (0.0, 0.4, 4.0)
ROW = tables.find_row(2, 2)
BUDGET = tables.budget(2, ROW)._replace(dropout=0.0, weight_decay=0.0)
# With a third of the images the network overfits more, which leaves a penalty more to mend.
IMAGES, HELD_OUT, MEASURED = (45_000, 15_000), 5000, 256
# A tanh gives no exact zeros. A bound relative to the states is not fooled by a smaller gain.
FAINT = 0.1


def network(split: splits.Split, place: str, lambda_l1: float, seed: int) -> kc.models.Recognizer:
    model = tables.network(2, ROW._replace(protocol="RL1+RL1+"), split, BUDGET, seed, lambda_l1)
    if place == "after":
        return model
    steps = []
    for stage in model.stages:
        steps.append(kc.models.Stage(stage.encoder, stage.pooling, lambda_l1=lambda_l1))
        steps.append(kc.layers.LocalContrastNorm(stage.normalization.window_size, floor=1.0))
    return kc.models.Recognizer(steps, split.classes, preprocessing=model.preprocessing, seed=seed)


def penalised_states(model: kc.models.Recognizer, x: np.ndarray) -> list[records.Record]:
    x, stages = model.preprocessing(x), []
    for step in model.stages:
        x = step(x)
        if isinstance(step, kc.models.Stage):
            sizes = np.abs(keras.ops.convert_to_numpy(x))
            faint = sizes <= FAINT * np.sqrt(np.mean(sizes**2))
            stages.append(
                {"size": sizes.mean(), "zero": (sizes == 0).mean(), "faint": faint.mean()}
            )
    return stages


def measure(
    split: splits.Split, place: str, lambda_l1: float, seed: int, work: Path
) -> records.Record:
    keras.utils.set_random_seed(seed)
    model = network(split, place, lambda_l1, seed)
    row = ROW._replace(protocol="R+" * len(model.stages))
    logs = tables.train(model, row, split.train, BUDGET, checkpoint_dir=work, verbose=2)
    model.save(work.parent / f"{work.name}.keras")
    tables.draw_filters(model, work)
    states = penalised_states(model, split.test[0][:MEASURED])
    return {"validation": splits.score(model, split.test), "states": states, "logs": logs}


def run(args: argparse.Namespace) -> None:
    whole = splits.cifar10(args.data)
    x, y = whole.train
    for images, seed, place, lambda_l1 in itertools.product(IMAGES, args.seeds, PLACES, LAMBDAS):
        split = whole._replace(train=(x[:images], y[:images]), test=(x[-HELD_OUT:], y[-HELD_OUT:]))
        name = f"penalty-{images}-{place}-{lambda_l1:g}-seed-{seed}"
        trial = functools.partial(measure, split, place, lambda_l1, seed, args.work / name)
        settings = BUDGET.settings(ROW) | {"images": images}
        records.recorded(args.results / "recognition" / name, settings, trial)
