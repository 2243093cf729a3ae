"""Search for the weight of the sparse-state penalty, λ_L1.

Each trial trains a recogniser on a few labels. Its classifier is then solved for exactly, so
that the score, the accuracy on held-out images, measures the features.
"""

import argparse

import numpy as np

import keras_contrast as kc
from keras_contrast import scripts


def main(args: argparse.Namespace) -> None:
    train, validation, classes = scripts.labelled(args, args.size)
    args.all_labels |= scripts.resumes_search_with(args, "validation_data")
    if not args.all_labels:
        x, y = train
        few = np.concatenate(
            [np.flatnonzero(y == label)[: args.per_class] for label in range(classes)]
        )
        train = x[few], y[few]

    def build(lambda_l1: float) -> kc.models.Recognizer:
        stage = kc.models.Stage(
            kc.layers.LISTAEncoder(16, 7, seed=args.seed),
            kc.layers.PyramidAvgPool((2, 1)),
            normalization=kc.layers.LocalContrastNorm(),
            lambda_l1=lambda_l1,
        )
        first = kc.layers.LocalContrastNorm()
        return kc.models.Recognizer([stage], classes, preprocessing=first, seed=args.seed)

    def accuracy(model: kc.models.Recognizer) -> float:
        kc.training.fit_ridge_classifier(model, *train, verbose=0)
        return np.mean(model.predict(validation[0], verbose=0).argmax(1) == validation[1])

    score = None if args.all_labels else accuracy
    tuner = kc.tuning.search(
        kc.tuning.RecognizerHyperModel(build, lambda_l1=[0, 0.01, 0.1, 1, 10], score=score),
        *train,
        directory=args.output,
        overwrite=args.overwrite,
        tuner=args.tuner,
        max_trials=args.trials,
        epochs=args.epochs,
        validation_data=validation if args.all_labels else None,
    )
    scripts.report_search(tuner, "lambda_l1", "λ_L1", "Validation accuracy", args.output)


if __name__ == "__main__":
    parser = scripts.search_parser(__doc__, epochs=10, data="crops of three textures")
    parser.add_argument(
        "--all-labels",
        action="store_true",
        help="train on every label, and score the best epoch's own classifier",
    )
    scripts.run(main, parser)
