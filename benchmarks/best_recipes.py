"""Train and measure our best recipe for CIFAR-10 or Caltech-101."""

import functools
from pathlib import Path

from parts import best_caltech101, best_cifar10, records, splits


def measure(name: str, data: str, work: Path, settings: records.Record) -> records.Record:
    if name == "cifar10":
        split = splits.cifar10(data)
        model = best_cifar10.train(split.train, split.classes, checkpoint_dir=work, **settings)
    else:
        split = splits.caltech101(data, 30, settings["seed"], extend_edges=True)
        model = best_caltech101.train(split.train, split.classes, **settings)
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
        "cifar10": {"width": best_cifar10.WIDTH, "epochs": best_cifar10.EPOCHS},
        "caltech101": {"width": best_caltech101.WIDTH},
    }[args.name]
    for seed in args.seeds:
        name, settings = f"best-{args.name}-seed-{seed}", recipe | {"seed": seed}
        run = functools.partial(measure, args.name, args.data, args.work / name, settings)
        records.recorded(args.results / "recognition" / name, settings, run)


if __name__ == "__main__":
    main()
