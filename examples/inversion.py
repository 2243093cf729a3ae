"""Recover images from their feature maps, with and without normalisation (Figure 3)."""

import argparse

import common
import keras
import numpy as np

import keras_contrast as kc


def pictures(source: str | None, seed: int) -> tuple[np.ndarray, np.ndarray]:
    if source is None:
        photographs = [kc.data.fit_longest_side(p, 300) for p in kc.data.sample_photographs()]
        return kc.data.extract_patches(photographs, 151, 64, seed, return_indices=True)
    images, labels, _ = kc.data.load_labelled(source, split="all", grey=True, limit=408)
    order = np.random.default_rng(seed).permutation(len(labels))
    return kc.data.letterbox(images)[order], labels[order]


def main(args: argparse.Namespace) -> None:
    x, y = pictures(args.data, args.seed)
    x = keras.ops.convert_to_numpy(kc.layers.GrayContrastNorm()(x))
    originals, n = x[: args.images], args.images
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
        rows[name] = kc.analysis.invert(model, maps, steps=args.steps, seed=args.seed, verbose=1)
        pairs = zip(originals, rows[name], strict=True)
        # Rectified features cannot tell an image from its negative.
        likeness = [abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) for a, b in pairs]
        captions[name] = [f"|r| = {value:.2f}" for value in likeness]
        print(f"{name}: mean |correlation| with the input {np.mean(likeness):.3f}")
    kc.plots.image_rows(rows, captions=captions).savefig(args.output / "inversion.png")


if __name__ == "__main__":
    parser = common.parser(__doc__, epochs=4, data="crops of scikit-image's photographs")
    parser.add_argument("--protocol", default="DD")
    parser.add_argument("--patches", type=common.positive, default=10_000, help="to pre-train on")
    parser.add_argument("--images", type=common.positive, default=4, help="how many to recover")
    parser.add_argument("--steps", type=common.positive, default=200, help="of gradient descent")
    common.run(main, parser)
