"""Search for the width of the symmetric logistic's flat zone, u0.

Each trial learns features without labels, and is scored by the accuracy of a linear classifier
that is fitted to them from a few labels.
"""

import argparse
from collections.abc import Callable, Sequence

import keras
import numpy as np

import keras_contrast as kc
from keras_contrast import scripts

U0 = [1, 2, 4, 8, 16]
Labelled = tuple[np.ndarray, np.ndarray]
Problem = tuple[np.ndarray, Callable[[float], keras.Model]]


def problem(args: argparse.Namespace, images: Sequence[np.ndarray], side: int = 14) -> Problem:
    patches = kc.data.extract_patches(images, side, args.patches, args.seed)
    whitening = kc.layers.Whitening(49, remove_dc=True)
    whitening.adapt(patches)

    def build(u0: float) -> keras.Model:
        g = kc.layers.SymmetricLogistic(u0)
        return kc.models.ContrastiveNoise(nonlinearity=g, whitening=whitening, seed=args.seed)

    return patches, build


def few_label_score(
    few: Labelled, held_out: Labelled, classes: int
) -> Callable[[kc.models.ContrastiveNoise], float]:
    def score(model: kc.models.ContrastiveNoise) -> float:
        features = [model.as_layer(strides=2), kc.layers.PyramidAvgPool((3, 1))]
        classifier = keras.Sequential([*features, keras.layers.Dense(classes)])
        kc.training.fit_ridge_classifier(classifier, *few, verbose=0)
        return np.mean(classifier.predict(held_out[0], verbose=0).argmax(1) == held_out[1])

    return score


def main(args: argparse.Namespace) -> None:
    args.error_rate |= scripts.resumes_search_with(args, "validation_split")
    if not args.error_rate:
        try:
            train, held_out, classes = scripts.labelled(args, args.size)
        except ValueError as error:
            print(f"Scoring by the error rate, for want of labels: {error}")
            args.error_rate = True
    if args.error_rate:
        patches, build = problem(args, scripts.photographs(args))
        score, options = None, {"validation_split": 0.2}
    else:
        x, y = train
        patches, build = problem(args, x, side=8)
        few = np.concatenate(
            [np.flatnonzero(y == label)[: args.per_class] for label in range(classes)]
        )
        score, options = few_label_score((x[few], y[few]), held_out, classes), {}

    tuner = kc.tuning.search(
        kc.tuning.ContrastiveNoiseHyperModel(build, U0, score=score),
        patches,
        directory=args.output,
        overwrite=args.overwrite,
        tuner=args.tuner,
        max_trials=args.trials,
        epochs=args.epochs,
        batch_size=1000,
        **options,
    )
    measure = "Validation error" if args.error_rate else "Validation accuracy"
    scripts.report_search(tuner, "u0", "u0", measure, args.output)


if __name__ == "__main__":
    parser = scripts.search_parser(__doc__, epochs=15, data="crops of three textures")
    parser.add_argument("--patches", type=scripts.positive, default=60_000)
    parser.add_argument(
        "--error-rate",
        action="store_true",
        help="score by the errors in telling patches from noise, which needs no labels",
    )
    scripts.run(main, parser)
