"""Train any row of Table 2 of Jarrett et al. on CIFAR-10, and draw its filters (Figure 2)."""

import argparse

import common
import paper_tables
import splits


def main(args: argparse.Namespace) -> None:
    paper_tables.run_row(2, lambda: splits.cifar10(args.data), args)


if __name__ == "__main__":
    common.run(main, paper_tables.parser(__doc__, data="cifar10"))
