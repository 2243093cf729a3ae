"""Train any row of Table 2 of Jarrett et al. on CIFAR-10, or our best recipe; draw the filters."""

import argparse
from pathlib import Path

import best_cifar10
import common
import recognition_cli
import splits

import keras_contrast as kc


def main(args: argparse.Namespace) -> None:
    def best(split: splits.Split, checkpoints: Path) -> kc.models.Recognizer:
        return best_cifar10.train(
            split,
            width=args.width or best_cifar10.WIDTH,
            epochs=args.epochs or best_cifar10.EPOCHS,
            seed=args.seed,
            checkpoint_dir=checkpoints,
        )

    recognition_cli.run(2, lambda: splits.cifar10(args.data), best, args)


if __name__ == "__main__":
    common.run(main, recognition_cli.parser(__doc__, data="cifar10"))
