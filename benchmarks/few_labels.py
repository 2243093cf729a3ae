"""Accuracy from few labels: `python benchmarks/few_labels.py cifar10 DATA small-psd cnn ...`.

A contestant is `SIZE-METHOD` for `feature_network` and `pretrain`, or `hog`, `pixels` or `cnn`;
`speed` only times. All get the same random draws of the labels. Each leaves a record, and is
skipped if it has one. `--validation` scores held-out images instead of the test set, and leaves
no record.
"""

import argparse
import functools
import resource
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
from network_speed import take_turns
from parts import records
from skimage.feature import hog

import keras_contrast as kc

LABELS = {"cifar10": (10, 50, 100, 400), "caltech101": (5, 15, 30), "tiles": (10,)}
SIDE, LARGE_SIDE, CHUNK, BATCH = 64, 128, 1024, 16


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

    def __init__(self, path: Path, shape: tuple[int, int]) -> None:
        self.path = path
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


def unlabelled(task: Task) -> np.ndarray:
    return task.x if task.scored is None else np.delete(task.x, task.scored, 0)


def learned_features(
    name: str, task: Task, rows: np.ndarray, record: dict, work: Path
) -> tuple[OnDisk, keras.Layer]:
    """The features of some rows, and the layer whose damping the classifier may undo."""
    size, method = name.split("-")
    network = kc.models.feature_network(size, channels=task.x.shape[3], seed=0)
    x, start = unlabelled(task), time.process_time()
    record["logs"] = kc.training.pretrain(network, x, method=method, verbose=2)
    record["pretraining_cpu_seconds"] = round(time.process_time() - start)
    work.mkdir(parents=True, exist_ok=True)
    network.save(work / f"{name}.keras")
    network.compile(jit_compile=True)
    features = OnDisk(work / f"{name}.npy", (len(rows), network.output_shape[1]))
    start = time.process_time()
    for first in range(0, len(rows), CHUNK):
        part = slice(first, first + CHUNK)
        batches = np.split(task.x[rows[part]], range(BATCH, len(rows[part]), BATCH))
        features[part] = np.concatenate([network.predict_on_batch(x) for x in batches])
    record["images_per_cpu_second"] = round(len(rows) / (time.process_time() - start))
    return features, network.get_layer("invariance")


def fixed_features(name: str, x: np.ndarray) -> np.ndarray:
    if name == "hog":
        cell = x.shape[1] // 8
        x = np.array([hog(i, 9, (cell, cell), (3, 3), channel_axis=2) for i in x], "float32")
    return x.reshape(len(x), -1)


def ridge_predictions(train: Rows, scored: Rows, projection: keras.Layer | None) -> np.ndarray:
    dense = keras.layers.Dense(train.y.max() + 1)
    classifier = keras.Sequential([dense])
    left_out = kc.training.fit_ridge_classifier(classifier, train, projection=projection, verbose=0)
    print(f"left out: {max(left_out.values()):.1%}")
    kernel, bias = classifier.get_weights()
    return np.concatenate([(x @ kernel + bias).argmax(1) for x, _ in scored])


def cnn_predictions(
    x: np.ndarray, y: np.ndarray, scored: np.ndarray, steps: int, batch_size: int, width: int
) -> np.ndarray:
    """Five convolutions of stock Keras, trained from scratch with shifts and mirroring."""
    layers = [keras.Input(x.shape[1:]), keras.layers.Rescaling(4, -2)]
    for factor, pools in ((1, False), (1, True), (2, False), (2, True), (4, False)):
        layers += [keras.layers.Conv2D(factor * width, 3, padding="same", use_bias=False)]
        layers += [keras.layers.MaxPooling2D()] * pools
        layers += [keras.layers.BatchNormalization(momentum=0.9), keras.layers.ReLU()]
    head = [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(y.max() + 1)]
    model = keras.Sequential(layers + head)
    rate = keras.optimizers.schedules.CosineDecay(
        0.0, steps - 50, warmup_target=5e-3, warmup_steps=50
    )
    loss = keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=0.1)
    model.compile(keras.optimizers.AdamW(rate, weight_decay=0.1), loss, metrics=["accuracy"])
    padded = np.pad(x, [(0, 0), (4, 4), (4, 4), (0, 0)], "reflect")
    padded, targets = np.concatenate([padded, padded[:, :, ::-1]]), np.tile(y, 2)
    crops = np.lib.stride_tricks.sliding_window_view(padded, x.shape[1:], (1, 2, 3))[:, :, :, 0]
    random, one_hot = np.random.default_rng(0), np.eye(y.max() + 1, dtype="float32")

    def batches() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        while True:
            rows, top, left = (random.integers(n, size=batch_size) for n in crops.shape[:3])
            yield crops[rows, top, left], one_hot[targets[rows]]

    model.fit(batches(), epochs=4, steps_per_epoch=steps // 4, shuffle=False, verbose=2)
    return model.predict(scored, 100, verbose=0).argmax(1)


def measure(name: str, task: Task, args: argparse.Namespace) -> dict:
    keras.utils.set_random_seed(0)
    draws = {count: task.draws(count, args.draws) for count in args.labels}
    rows = np.unique(np.concatenate([np.concatenate(d) for each in draws.values() for d in each]))
    record: dict = {"accuracies": {}, "cpu_seconds_per_draw": {}}
    projection = None
    if "-" in name:
        features, projection = learned_features(name, task, rows, record, args.work / args.task)
    else:
        features = task.x[rows] if name == "cnn" else fixed_features(name, task.x[rows])
    for count, pairs in draws.items():
        start, accuracies = time.process_time(), []
        for train, scored in pairs:
            seen, unseen = np.searchsorted(rows, train), np.searchsorted(rows, scored)
            if name == "cnn":
                options = args.steps, args.batch, args.width
                predictions = cnn_predictions(
                    features[seen], task.y[train], features[unseen], *options
                )
            else:
                predictions = ridge_predictions(
                    Rows(features, seen, task.y[train]),
                    Rows(features, unseen, task.y[scored]),
                    projection,
                )
            accuracies.append(100 * kc.data.mean_per_class_accuracy(task.y[scored], predictions))
        record["accuracies"][count] = np.round(accuracies, 2).tolist()
        record["cpu_seconds_per_draw"][count] = round((time.process_time() - start) / len(pairs))
        print(f"{name}, {count} labels a class: {np.mean(accuracies):.1f}", flush=True)
    return record | {"peak_gb": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6, 1)}


def speed(task: Task) -> dict:
    """Wall-clock figures of the small network, for which the machine must be quiet."""
    network, x = kc.models.feature_network(channels=task.x.shape[3], seed=0), unlabelled(task)
    start = time.perf_counter()
    kc.training.pretrain(network, x, verbose=0)
    record = {"pretraining_seconds": round(time.perf_counter() - start)}
    passes, images = {}, x[:640]
    for name, jit_compile in (("default", "auto"), ("xla", True)):
        model = keras.Model(network.input, network.output)
        model.compile(jit_compile=jit_compile)
        passes[name] = functools.partial(model.predict, images, verbose=0)
    for name, timing in take_turns(passes, rounds=7).items():
        record[f"images_per_second_{name}"] = round(len(images) / timing["seconds"])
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
        if name == "speed":
            settings, run = {}, functools.partial(speed, task)
        if args.validation:
            print(run())
        else:
            path = args.results / "few_labels" / f"{args.task}-{name}{args.suffix}"
            records.recorded(path, settings, run)


if __name__ == "__main__":
    main()
