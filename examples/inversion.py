"""Recover images from their feature maps, with and without normalisation (Figure 3)."""

import argparse

import keras
import numpy as np
from scipy.ndimage import gaussian_filter

import keras_contrast as kc
from keras_contrast import scripts


def pictures(args: argparse.Namespace) -> tuple[np.ndarray, np.ndarray]:
    if args.data is None:
        photographs = [kc.data.fit_longest_side(p, 300) for p in kc.data.sample_photographs()]
        return kc.data.extract_patches(photographs, 151, 64, args.seed, return_indices=True)
    images, labels, _ = kc.data.load_labelled(
        args.data, split="all", grey=True, limit=408, **scripts.loading(args)
    )
    order = np.random.default_rng(args.seed).permutation(len(labels))
    return kc.data.letterbox(images)[order], labels[order]


def likeness(original: np.ndarray, recovered: np.ndarray) -> float:
    """The correlation of local contrast, since rectified features lose each edge's polarity."""
    contrasts = (gaussian_filter(np.abs(image[..., 0]), 1.0) for image in (original, recovered))
    return np.corrcoef([contrast.ravel() for contrast in contrasts])[0, 1]


def main(args: argparse.Namespace) -> None:
    x, y = pictures(args)
    x = keras.ops.convert_to_numpy(kc.layers.GrayContrastNorm()(x))
    # One picture of each class comes first, to be recovered.
    order = np.argsort(~np.isin(np.arange(len(y)), np.unique(y, return_index=True)[1]), stable=True)
    x, y, n = x[order], y[order], args.images
    originals = x[:n]
    rows, captions = {"Preprocessed": originals}, {}
    for name, normalize in (("With normalisation", True), ("Without", False)):
        model = kc.models.inversion_network(
            normalize=normalize, num_classes=int(y.max()) + 1, seed=args.seed
        )
        settings = kc.training.Pretraining(patches=args.patches, epochs=args.epochs)
        kc.training.fit_protocol(
            model, x[n:], y[n:], args.protocol, epochs=1, batch_size=8, pretraining=settings
        )
        maps = model.feature_maps(originals)
        rows[name] = kc.analysis.invert(
            model, maps, steps=args.steps, learning_rate=0.02, seed=args.seed, verbose=1
        )
        values = list(map(likeness, originals, rows[name]))
        captions[name] = [f"r = {value:.2f}" for value in values]
        print(f"{name}: local contrast correlates with the input's by {np.mean(values):.2f}")
    kc.plots.image_rows(rows, captions=captions).savefig(args.output / "inversion.png")


if __name__ == "__main__":
    parser = scripts.parser(__doc__, epochs=4, data="crops of scikit-image's photographs")
    parser.add_argument("--protocol", default="DD")
    parser.add_argument("--patches", type=scripts.positive, default=10_000, help="to pre-train on")
    parser.add_argument("--images", type=scripts.positive, default=4, help="how many to recover")
    parser.add_argument("--steps", type=scripts.positive, default=200, help="of gradient descent")
    scripts.run(main, parser)
