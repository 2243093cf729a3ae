"""Learn features from photographs by both methods, and draw them side by side."""

import argparse
import math

import keras
import numpy as np
from matplotlib.figure import Figure

import keras_contrast as kc
from keras_contrast import scripts


def contrast_with_noise(patches: np.ndarray, epochs: int, seed: int) -> kc.models.ContrastiveNoise:
    whitening = kc.layers.Whitening(49, remove_dc=True)
    whitening.adapt(patches)
    model = kc.models.ContrastiveNoise(whitening=whitening, seed=seed)
    steps = epochs * math.ceil(0.9 * len(patches) / 1000)
    model.compile(keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.05, steps)))
    model.fit(patches, batch_size=1000, epochs=epochs, validation_split=0.1)
    return model


def code_sparsely(patches: np.ndarray, epochs: int, seed: int) -> kc.models.DPSD:
    model = kc.models.DPSD(kc.layers.LISTAEncoder(100, seed=seed), l1=2.0, seed=seed)
    steps = epochs * max(1, len(patches) // 256)
    model.compile(keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.02, steps)))
    model.fit(patches, batch_size=256, epochs=epochs)
    return model


def main(args: argparse.Namespace) -> None:
    print("Telling patches from noise")
    patches = kc.data.extract_patches(scripts.photographs(args), 14, args.patches, args.seed)
    contrastive = contrast_with_noise(patches, 2 * args.epochs, args.seed)
    print("Sparse coding with a trained encoder")
    images = scripts.photographs(args, normalize=True)
    patches = kc.data.extract_patches(images, 12, args.patches, args.seed)
    sparse = code_sparsely(patches, args.epochs, args.seed)

    figure = Figure(figsize=(9, 4.9), layout="constrained")
    left, right = figure.subplots(1, 2)
    kc.plots.filter_sheet(contrastive.features, title="Contrasting with noise", ax=left)
    kc.plots.filter_sheet(sparse.dictionary, title="Predictive sparse decomposition", ax=right)
    figure.savefig(args.output / "filters.png", dpi=100)


if __name__ == "__main__":
    parser = scripts.parser(__doc__, epochs=6, data="scikit-image's photographs")
    parser.add_argument("--patches", type=scripts.positive, default=90_000)
    scripts.run(main, parser)
