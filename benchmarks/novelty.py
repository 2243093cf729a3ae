"""Measure `NoveltyDetector` on three kinds of part, beside PatchCore.

The folder holds `tiles`, `parts/transistor` and `parts/kolektor`. Each has `train/good/*.jpg` and
`test/<kind>/*.jpg`, with any `.png` masks beside the pictures or under `ground_truth`.
"""

import functools
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
from parts import defects, records, scorers

import keras_contrast as kc

SETS = {"transistor": "parts/transistor", "kolektor": "parts/kolektor", "tiles": "tiles"}
STEPS, SEEDS = 1200, range(3)
SCORER_ALONE = {"size": 256, "images": 655, "steps": 5000}


def detector(
    folder: Path, path: Path, seed: int, steps: int = 0, images: int | None = None, **options
) -> records.Record:
    good, unseen, splits = defects.load(folder)
    if images and images < len(good):
        good = [good[i] for i in np.random.default_rng(seed).choice(len(good), images, False)]
    model, start = kc.models.NoveltyDetector(seed=seed, **options), time.process_time()
    log = defects.train(model, good, steps) if steps else model.adapt(good) or {}
    log["learning_cpu_seconds"] = round(time.process_time() - start, 1)
    return log | defects.scored(model, unseen, splits, path)


def patchcore(folder: Path, size: tuple[int, int]) -> records.Record:
    from parts import patchcore

    return patchcore.measure(*defects.load(folder), size)


def speed() -> records.Record:
    """For colour images, after `adapt` and after `fit`."""
    images = np.random.default_rng(0).random((128, 256, 256, 3), "float32")
    model, result = kc.models.NoveltyDetector(seed=0), {}
    for name, learn in ("adapt", model.adapt), ("fit", lambda x: defects.train(model, x[:8], 1)):
        learn(images)
        model.threshold = 3
        turns = timeit.repeat(lambda: model.predict(images, verbose=0), number=1, repeat=4)
        result[name] = len(images) / np.median(turns[1:])
    return {"images_per_second": result}


def runs(data: Path, work: Path) -> dict[str, tuple[records.Record, Callable]]:
    found = {"speed": ({"side": 256}, speed)}
    for name, folder in SETS.items():
        ways = {"adapt": {}, "eight": {"images": 8}, "fit": {"steps": STEPS}}
        ways |= {"contrast": SCORER_ALONE} if name == "tiles" else {}
        for way, settings in ways.items():
            for seed in SEEDS:
                run = f"{name}-{way}-{seed}"
                options = {**settings, "seed": seed}
                found[run] = (
                    options,
                    functools.partial(
                        detector,
                        data / folder,
                        work / f"{run}.keras",
                        memory=way != "contrast",
                        **options,
                    ),
                )
        size = {"transistor": (256, 256), "kolektor": (400, 160), "tiles": 224}[name]
        found[f"{name}-patchcore"] = (
            {"network": "microsoft/resnet-50", "size": size, "kept": 0.01},
            functools.partial(patchcore, data / folder, tuple(np.broadcast_to(size, 2).tolist())),
        )
    for name in ("default", *scorers.FRONTS):
        run = functools.partial(
            scorers.measure, name, data / "tiles", work / f"scorer-{name}.keras"
        )
        found[f"scorer-{name}"] = {"steps": scorers.STEPS}, run
    return found


if __name__ == "__main__":
    parser = records.parser(__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", help="the names of the records to make")
    args = parser.parse_args()
    known = runs(args.data, args.work / "novelty")
    for name in args.only or known:
        print(name, records.recorded(args.results / "novelty" / name, *known[name]))
