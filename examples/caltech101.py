"""Train any row of Table 1 or 3 of Jarrett et al. on Caltech-101, and draw its filters."""

import argparse

import common
import paper_tables
import splits


def main(args: argparse.Namespace) -> None:
    paper_tables.run_row(
        args.table, lambda: splits.caltech101(args.data, args.per_class, args.seed), args
    )


if __name__ == "__main__":
    parser = paper_tables.parser(__doc__, data="caltech101")
    parser.add_argument("--table", type=int, choices=[1, 3], default=1)
    parser.add_argument("--per-class", type=common.positive, default=30, help="training images")
    common.run(main, parser)
