"""Search for the sparsity penalty of PSD, l1, that gives the best features for a few labels."""

import argparse
import sys
from pathlib import Path

import keras
import numpy as np

import keras_contrast as kc


def main(args: argparse.Namespace) -> None:
    keras.utils.set_random_seed(args.seed)
    if args.data is None:
        x, y, names = kc.data.sample_textures(args.size)
    else:
        options = {"pattern": args.pattern, "resize": args.resize, "value_range": args.value_range}
        x, y, names = kc.data.load_labelled(args.data, size=args.size, limit=5000, **options)
    held_out, train = np.split(np.random.default_rng(0).permutation(len(x)), [max(1, len(x) // 5)])
    few = np.concatenate(
        [train[y[train] == label][: args.per_class] for label in range(len(names))]
    )

    normalize = keras.Sequential([kc.layers.LocalContrastNorm()])
    x = normalize.predict(x, verbose=0)
    patches = kc.data.extract_patches(x[train], 6, args.patches, args.seed)

    def build(l1: float) -> kc.models.DPSD:
        return kc.models.DPSD(kc.layers.LISTAEncoder(64, seed=args.seed), l1=l1, seed=args.seed)

    def classifier_from(model: kc.models.DPSD) -> keras.Model:
        stage = kc.models.Stage(model.as_layer(), kc.layers.PyramidAvgPool((3, 1)))
        classifier = keras.Sequential([stage, keras.layers.Dense(len(names))])
        kc.training.fit_ridge_classifier(classifier, x[few], y[few], verbose=0)
        return classifier

    def accuracy(model: kc.models.DPSD) -> float:
        return np.mean(
            classifier_from(model).predict(x[held_out], verbose=0).argmax(1) == y[held_out]
        )

    tuner = kc.tuning.search(
        kc.tuning.DPSDHyperModel(build, l1=(0.25, 4.0), score=accuracy),
        patches,
        directory=args.output,
        overwrite=args.overwrite,
        max_trials=args.trials,
        epochs=args.epochs,
        batch_size=256,
    )
    values, scores = kc.tuning.trial_scores(tuner, "l1")
    best = tuner.get_best_hyperparameters()[0]["l1"]
    for value, score in zip(values, scores, strict=True):
        print(f"l1={value:.3g}: {score:.1%}")
    print(f"Best l1: {best:.3g}")

    image = keras.Input(x.shape[1:])
    winner = keras.Sequential([image, normalize, classifier_from(tuner.get_best_models()[0])])
    winner.save(args.output / "model.keras")
    labels = {"xlabel": "l1", "ylabel": "Validation accuracy"}
    kc.plots.search_curve(values, scores, best=best, log=True, **labels).savefig(
        args.output / "search.png"
    )
    print(f"Results are in {args.output}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data",
        help="class folders, an .npz file or a tensorflow-datasets name (default: textures)",
    )
    parser.add_argument("--pattern", help="the files of --data to load, such as '*.jpg'")
    parser.add_argument("--resize", choices=["crop", "stretch", "pad"], help="default: crop")
    parser.add_argument("--value-range", type=float, nargs=2, metavar=("BLACK", "WHITE"))
    parser.add_argument("--size", type=int, default=32, help="side of the images")
    parser.add_argument("--per-class", type=int, default=50, help="the most labels for each class")
    parser.add_argument("--patches", type=int, default=20_000)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--trials", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--output", type=Path, default=Path("outputs/tune_l1"), help="resumed if used"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace the search in --output")
    try:
        main(parser.parse_args())
    except (ValueError, OSError) as error:
        sys.exit(f"error: {error}")
