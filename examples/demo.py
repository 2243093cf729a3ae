"""Learn features from photographs by both methods, and draw them side by side."""

import argparse

import common
import contrastive_features
import dpsd
from matplotlib.figure import Figure

import keras_contrast as kc


def main(args: argparse.Namespace) -> None:
    images = common.photographs(args.data)
    print("Telling patches from noise")
    contrastive = contrastive_features.learn(images, args.patches, 2 * args.epochs, args.seed)
    print("Sparse coding with a trained encoder")
    patches = kc.data.extract_patches(
        common.contrast_normalized(images), 12, args.patches, args.seed
    )
    sparse = dpsd.learn(patches, None, args.epochs, args.seed, l1=2.0)

    figure = Figure(figsize=(9, 4.9), layout="constrained")
    left, right = figure.subplots(1, 2)
    kc.plots.filter_sheet(contrastive.features, title="Contrasting with noise", ax=left)
    kc.plots.filter_sheet(sparse.dictionary, title="Predictive sparse decomposition", ax=right)
    figure.savefig(args.output / "filters.png", dpi=100)


if __name__ == "__main__":
    parser = common.parser(__doc__, epochs=6, data="scikit-image's photographs")
    parser.add_argument("--patches", type=common.positive, default=90_000)
    common.run(main, parser)
