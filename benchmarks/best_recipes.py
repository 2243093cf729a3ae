"""Measure the examples' `--recipe best`."""

import functools
from pathlib import Path

from parts import records, splits
from parts.splits import caltech101_example, cifar10_example


def measure(name: str, data: str, work: Path, settings: records.Record) -> records.Record:
    if name == "cifar10":
        split = splits.cifar10(data)
        model = cifar10_example.train_best(
            split.train, split.classes, checkpoint_dir=work, **settings
        )
    else:
        split = splits.caltech101(data, 30, settings["seed"], extend_edges=True)
        model = caltech101_example.train_best(split.train, split.classes, **settings)
    work.mkdir(parents=True, exist_ok=True)
    model.save(work / "model.keras")
    return splits.scores(model, split)


def main() -> None:
    parser = records.parser(__doc__)
    parser.add_argument("name", choices=["cifar10", "caltech101"])
    parser.add_argument("data")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], help="also of the splits")
    args = parser.parse_args()
    recipe = {
        "cifar10": {"width": cifar10_example.WIDTH, "epochs": cifar10_example.EPOCHS},
        "caltech101": {"width": caltech101_example.WIDTH},
    }[args.name]
    for seed in args.seeds:
        name, settings = f"best-{args.name}-seed-{seed}", recipe | {"seed": seed}
        run = functools.partial(measure, args.name, args.data, args.work / name, settings)
        records.recorded(args.results / "recognition" / name, settings, run)


if __name__ == "__main__":
    main()
