"""Search for the weight of the sparse-state penalty, λ_L1."""

import argparse

import common

import keras_contrast as kc


def main(args: argparse.Namespace) -> None:
    train, validation, classes = common.labelled(args.data, args.size)

    def build(lambda_l1: float) -> kc.models.Recognizer:
        stage = kc.models.Stage(
            kc.layers.LISTAEncoder(16, 7, seed=args.seed),
            kc.layers.PyramidAvgPool((2, 1)),
            normalization=kc.layers.LocalContrastNorm(),
            lambda_l1=lambda_l1,
        )
        first = kc.layers.LocalContrastNorm()
        return kc.models.Recognizer([stage], classes, preprocessing=first, seed=args.seed)

    tuner = kc.tuning.search(
        kc.tuning.RecognizerHyperModel(build, lambda_l1=[0, 0.01, 0.1, 1, 10]),
        *train,
        directory=args.output,
        overwrite=args.overwrite,
        tuner=args.tuner,
        max_trials=args.trials,
        epochs=args.epochs,
        validation_data=validation,
    )
    best = tuner.get_best_hyperparameters()[0]["lambda_l1"]
    print(f"Best λ_L1: {best}")
    tuner.get_best_models()[0].save(args.output / "model.keras")
    trials = kc.tuning.trial_scores(tuner, "lambda_l1")
    figure = kc.plots.search_curve(
        *trials, xlabel="λ_L1", ylabel="Validation accuracy", best=best, log=True
    )
    figure.savefig(args.output / "search.png")


if __name__ == "__main__":
    parser = common.search_parser(__doc__, epochs=10, data="crops of three textures")
    parser.add_argument("--size", type=common.positive, default=32, help="side of the images")
    common.run(main, parser)
