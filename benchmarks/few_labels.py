"""Accuracy from few labels: `python benchmarks/few_labels.py cifar10 DATA small-psd cnn ...`.

A contestant is `SIZE-METHOD` for `feature_network` and `pretrain`, or `hog`, `pixels`, `colour`,
`dinov2` or `cnn`. `A+B` joins two of them, `A+exemplars` adds an `ExemplarSimilarity`, and `A_or_B`
chooses as the command does; `speed-SIZE` only times. All get the same random draws
of the labels. Each leaves a record, and is skipped if it has one. `--validation` scores held-out
images instead of the test set, and leaves no record.
"""

import argparse
import functools
import re
import resource
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
from network_speed import take_turns
from parts import records, texture_sets
from parts.rivals import cnn_predictions, fixed_features

import keras_contrast as kc
from keras_contrast.training._ridge import choice

LABELS = {"cifar10": (10, 50, 100, 400), "caltech101": (5, 15, 30), "tiles": (10,)}
LABELS |= dict.fromkeys(("land", "cells", "surfaces", "objects"), (1, 5, 10, 30))
SIDE, LARGE_SIDE, CHUNK, BATCH = 64, 128, 1024, 16
EXEMPLAR_WEIGHT = 0.5


class Task(NamedTuple):
    """Labels are drawn from the `pool` rows of `x`. Without `scored` rows, the rest are scored."""

    x: np.ndarray
    y: np.ndarray
    pool: np.ndarray
    scored: np.ndarray | None

    def draws(self, per_class: int, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
        pairs = []
        takes_all = per_class >= np.bincount(self.y[self.pool]).max()
        for seed in range(1 if takes_all else count):
            order = np.random.default_rng(seed).permutation(self.pool)
            classes = [order[self.y[order] == label] for label in np.unique(self.y)]
            rest = np.concatenate([rows[per_class:] for rows in classes])
            train = np.concatenate([rows[:per_class] for rows in classes])
            pairs.append((train, rest if self.scored is None else self.scored))
        return pairs


class OnDisk:
    """The rows of a .npy file. A mapping that lasts for one access keeps the memory small."""

    def __init__(self, path: Path, shape: tuple[int, int] | None = None) -> None:
        self.path = path
        if shape:
            np.lib.format.open_memmap(path, "w+", "float32", shape)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return np.array(np.load(self.path, "r")[rows])

    def __setitem__(self, rows: slice, values: np.ndarray) -> None:
        np.load(self.path, "r+")[rows] = values


class Rows:
    """Labelled batches of some rows of an array, which may be too large to copy."""

    def __init__(self, x: np.ndarray | OnDisk, rows: np.ndarray, y: np.ndarray) -> None:
        self.x, self.rows, self.y = x, rows, y

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for first in range(0, len(self.y), CHUNK):
            yield self.x[self.rows[first : first + CHUNK]], self.y[first : first + CHUNK]


def cifar10(source: Path, validation: bool, _: int) -> Task:
    x, y, _ = kc.data.load_labelled(source)
    if validation:
        return Task(x, y, np.arange(2000), np.arange(47_000, 50_000))
    test = kc.data.load_labelled(source, split="test")
    x, y = np.concatenate([x, test[0]]), np.concatenate([y, test[1]])
    return Task(x, y, np.arange(50_000), np.arange(50_000, 60_000))


def caltech101(source: Path, validation: bool, side: int) -> Task:
    """The mean per-class accuracy needs no more than 50 test images of a class."""
    x, y, _ = kc.data.load_labelled(source, size=side, resize="stretch", grey=True)
    order = np.random.default_rng(0).permutation(len(y))
    classes = [order[y[order] == label] for label in np.unique(y)]
    # Settings are chosen on the images of the larger classes that are never scored.
    parts = [rows[60:80] for rows in classes if len(rows) >= 80] if validation else classes
    return Task(x, y, np.concatenate([rows[:60] for rows in parts]), None)


def tiles(source: Path, validation: bool, side: int) -> Task:
    """Labels come from the validation tiles, which are the first to have defects."""
    options = {"size": side, "resize": "stretch", "grey": True, "pattern": "*.jpg"}
    names = sorted(path.name for path in (source / "test").iterdir())
    parts = [
        kc.data.load_labelled(source, split=split, class_names=names, **options)
        for split in ("train", "validation", "test")
    ]
    x, y = (np.concatenate([part[i] for part in parts]) for i in (0, 1))
    _, pool, test = np.split(np.arange(len(y)), np.cumsum([len(part[1]) for part in parts[:2]]))
    return Task(x, y, pool, None if validation else test)


def land(source: Path, validation: bool, _: int) -> Task:
    return Task(*texture_sets.land(source, validation))


def cells(source: Path, *_: object) -> Task:
    return Task(*texture_sets.cells(source))


def surfaces(source: Path, *_: object) -> Task:
    return Task(*texture_sets.surfaces(source))


def objects(source: Path, *_: object) -> Task:
    """As few of CIFAR-10's training images as `land` has."""
    x, y, _ = kc.data.load_labelled(source, limit=3000)
    return Task(x, y, *np.split(np.random.default_rng(0).permutation(len(y)), [1000]))


def unlabelled(task: Task) -> np.ndarray:
    return task.x if task.scored is None else np.delete(task.x, task.scored, 0)


def learned_features(name: str, task: Task, rows: np.ndarray, record: dict, work: Path) -> OnDisk:
    size, method = name.split("-")
    network = kc.models.feature_network(size, channels=task.x.shape[3], seed=0)
    x, start = unlabelled(task), time.process_time()
    record["logs"] = kc.training.pretrain(network, x, method=method, verbose=2)
    record["pretraining_cpu_seconds"] = round(time.process_time() - start)
    network.save(work / f"{name}.keras")
    features = OnDisk(work / f"{name}.draft.npy", (len(rows), network.output_shape[1]))
    start = time.process_time()
    for first in range(0, len(rows), CHUNK):
        part = slice(first, first + CHUNK)
        batches = np.split(task.x[rows[part]], range(BATCH, len(rows[part]), BATCH))
        features[part] = np.concatenate([network.predict_on_batch(x) for x in batches])
    record["images_per_cpu_second"] = round(len(rows) / (time.process_time() - start))
    return features


def described(
    name: str, task: Task, rows: np.ndarray, record: dict, work: Path
) -> tuple[OnDisk, keras.Layer | None]:
    """The features of some rows, which are kept, and any layer whose damping may be undone."""
    work.mkdir(parents=True, exist_ok=True)
    path = work / f"{name}-{zlib.crc32(rows)}.npy"
    if not path.exists() and "-" in name:
        learned_features(name, task, rows, record, work).path.replace(path)
    elif not path.exists():
        np.save(path, fixed_features(name, task.x[rows]))
    if not name.startswith(("small", "large")):
        return OnDisk(path), None
    return OnDisk(path), keras.saving.load_model(work / f"{name}.keras").get_layer("invariance")


def with_exemplars(features: np.ndarray, is_unlabelled: np.ndarray) -> np.ndarray:
    layer = kc.layers.ExemplarSimilarity(int(is_unlabelled.sum()))
    layer.adapt(features[is_unlabelled])
    return np.hstack([features, EXEMPLAR_WEIGHT * keras.ops.convert_to_numpy(layer(features))])


def joined(parts: list[np.ndarray], labelled: np.ndarray) -> np.ndarray:
    return np.hstack([x / np.float32(choice.spread(x[labelled])) for x in parts])


def ridge_predictions(
    train: Rows, scored: Rows, projection: keras.Layer | None
) -> tuple[np.ndarray, float]:
    """Also the accuracy that the classifier expects."""
    dense = keras.layers.Dense(train.y.max() + 1)
    classifier = keras.Sequential([dense])
    left_out = kc.training.fit_ridge_classifier(classifier, train, projection=projection, verbose=0)
    kernel, bias = classifier.get_weights()
    predictions = np.concatenate([(x @ kernel + bias).argmax(1) for x, _ in scored])
    return predictions, max(left_out.values())


def measure(name: str, task: Task, args: argparse.Namespace) -> dict:
    keras.utils.set_random_seed(0)
    draws = {count: task.draws(count, args.draws) for count in args.labels}
    rows = np.unique(np.concatenate([np.concatenate(d) for each in draws.values() for d in each]))
    record: dict = {"accuracies": {}, "cpu_seconds_per_draw": {}, "expected": {}, "chosen": {}}
    names = [] if name == "cnn" else re.split(r"\+|_or_", name.removesuffix("+exemplars"))
    work = args.work / (args.task + "-validation" * args.validation)
    found = {each: described(each, task, rows, record, work) for each in names}
    projections = {each: layer for each, (_, layer) in found.items() if layer}
    parts = {each: x if name in found else x[:] for each, (x, _) in found.items()}
    if name.endswith("+exemplars"):
        parts[names[0]] = with_exemplars(parts[names[0]], np.isin(rows, task.pool))
    for count, pairs in draws.items():
        start, accuracies = time.process_time(), []
        for train, scored in pairs:
            seen, unseen = np.searchsorted(rows, train), np.searchsorted(rows, scored)
            used, optimism = names, 0.0
            if "_or_" in name:
                labelled = {each: x[seen] for each, x in parts.items()}
                used, _, optimism = choice.judged(labelled, task.y[train], projections)
                record["chosen"].setdefault(count, []).append("+".join(used))
            if name == "cnn":
                options = args.steps, args.batch, args.width
                predictions = cnn_predictions(
                    task.x[train], task.y[train], task.x[scored], *options
                )
            else:
                x = joined([parts[each] for each in used], seen) if used[1:] else parts[used[0]]
                predictions, expected = ridge_predictions(
                    Rows(x, seen, task.y[train]),
                    Rows(x, unseen, task.y[scored]),
                    projections.get(used[0]),
                )
                if np.isfinite(expected):
                    expected = round(100 * (expected - optimism), 1)
                    record["expected"].setdefault(count, []).append(expected)
            accuracies.append(100 * kc.data.mean_per_class_accuracy(task.y[scored], predictions))
        record["accuracies"][count] = np.round(accuracies, 2).tolist()
        record["cpu_seconds_per_draw"][count] = round((time.process_time() - start) / len(pairs))
        print(f"{name}, {count} labels a class: {np.mean(accuracies):.1f}", flush=True)
    return record | {"peak_gb": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6, 1)}


def speed(task: Task, size: str) -> dict:
    """Wall-clock figures, for which the machine must be quiet."""
    network = kc.models.feature_network(size, channels=task.x.shape[3], seed=0)
    x, start = unlabelled(task)[:1000], time.perf_counter()
    kc.training.pretrain(network, x, verbose=0)
    record = {"pretraining_seconds": round(time.perf_counter() - start)}
    models = {"default": network, "plain_keras": keras.Model(network.input, network.output)}
    passes = {key: functools.partial(m.predict, x[:320], verbose=0) for key, m in models.items()}
    for name, timing in take_turns(passes, rounds=3).items():
        record[f"images_per_second_{name}"] = round(320 / timing["seconds"])
    return record


def main() -> None:
    parser = records.parser(__doc__)
    parser.add_argument("task", choices=LABELS)
    parser.add_argument("data", type=Path)
    parser.add_argument("contestants", nargs="+")
    parser.add_argument("--labels", type=int, nargs="+", help="labels a class")
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--steps", type=int, default=4000, help="the CNN's steps")
    parser.add_argument("--batch", type=int, default=100, help="the CNN's images in a step")
    parser.add_argument("--width", type=int, default=64, help="the CNN's first filters")
    parser.add_argument("--validation", action="store_true")
    parser.add_argument("--suffix", default="", help="of the records, to add other --labels")
    args = parser.parse_args()
    load = functools.cache(globals()[args.task])
    args.labels = args.labels or LABELS[args.task]
    for name in args.contestants:
        task = load(args.data, args.validation, LARGE_SIDE if name.startswith("large") else SIDE)
        settings = {"labels": args.labels, "draws": args.draws, "contestant": name}
        if name == "cnn":
            settings |= {"steps": args.steps, "batch": args.batch, "width": args.width}
        run = functools.partial(measure, name, task, args)
        if name.startswith("speed-"):
            settings, run = {}, functools.partial(speed, task, name.removeprefix("speed-"))
        if args.validation:
            print(run())
        else:
            path = args.results / "few_labels" / f"{args.task}-{name}{args.suffix}"
            records.recorded(path, settings, run)


if __name__ == "__main__":
    main()
