"""Search for the width of the symmetric logistic's flat zone, u0."""

import argparse
from collections.abc import Callable

import common
import keras
import numpy as np

import keras_contrast as kc


def problem(args: argparse.Namespace) -> tuple[np.ndarray, Callable[[float], keras.Model]]:
    patches = kc.data.extract_patches(common.photographs(args.data), 14, args.patches, args.seed)
    whitening = kc.layers.Whitening(49, remove_dc=True)
    whitening.adapt(patches)

    def build(u0: float) -> keras.Model:
        g = kc.layers.SymmetricLogistic(u0)
        return kc.models.ContrastiveNoise(nonlinearity=g, whitening=whitening, seed=args.seed)

    return patches, build


def main(args: argparse.Namespace) -> None:
    patches, build = problem(args)
    tuner = kc.tuning.search(
        kc.tuning.ContrastiveNoiseHyperModel(build, u0=[1, 2, 4, 8, 16]),
        patches,
        directory=args.output,
        overwrite=args.overwrite,
        tuner=args.tuner,
        max_trials=args.trials,
        epochs=args.epochs,
        batch_size=1000,
        validation_split=0.2,
    )
    best = tuner.get_best_hyperparameters()[0]["u0"]
    print(f"Best u0: {best}")
    tuner.get_best_models()[0].save(args.output / "model.keras")
    trials = kc.tuning.trial_scores(tuner, "u0")
    figure = kc.plots.search_curve(*trials, xlabel="u0", ylabel="Validation error", best=best)
    figure.savefig(args.output / "search.png")


if __name__ == "__main__":
    parser = common.search_parser(__doc__, epochs=15, data="scikit-image's photographs")
    parser.add_argument("--patches", type=common.positive, default=60_000)
    common.run(main, parser)
