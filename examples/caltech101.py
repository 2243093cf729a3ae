"""Train any row of Table 1 or 3 of Jarrett et al. on Caltech-101, or our best recipe."""

import argparse

import best_caltech101
import common
import recognition_cli
import splits


def main(args: argparse.Namespace) -> None:
    if args.recipe == "best" and args.epochs:
        raise ValueError("--epochs does not apply to --recipe best, which is solved directly.")
    if args.recipe == "best" and args.table != 1:
        raise ValueError("--table does not apply to --recipe best.")
    width = args.width or best_caltech101.WIDTH
    recognition_cli.run(
        args.table,
        lambda: splits.caltech101(args.data, args.per_class, args.seed, args.recipe == "best"),
        lambda split, _: best_caltech101.train(split, width=width, seed=args.seed),
        args,
    )


if __name__ == "__main__":
    parser = recognition_cli.parser(__doc__, data="caltech101")
    parser.add_argument("--table", type=int, choices=[1, 3], default=1)
    parser.add_argument("--per-class", type=common.positive, default=30, help="training images")
    common.run(main, parser)
