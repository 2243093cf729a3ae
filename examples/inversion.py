"""Recover images from their feature maps, with and without normalisation.

This is Figure 3 of Jarrett et al.
"""

import argparse
import time
from pathlib import Path

import keras
import numpy as np
from scipy.ndimage import gaussian_filter

import keras_contrast as kc

PROTOCOL, PATCHES = "DD", 10_000
IMAGES, STEPS = 4, 200

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "--data", help="a folder with a subfolder for each class (default: photographs)"
)
parser.add_argument("--epochs", type=int, default=4)
parser.add_argument("--output", type=Path, default=time.strftime("outputs/inversion-%m%d-%H%M%S"))
args = parser.parse_args()  # In a notebook, parse_args([]).
args.output.mkdir(parents=True)  # The folder must be new, so no earlier result is lost.
keras.utils.set_random_seed(0)

# Data. One picture of each class comes first, to be recovered, and the others are for training.
if args.data:
    images, y, _ = kc.data.load_labelled(args.data, split="all", grey=True, limit=408)
    order = np.random.default_rng(0).permutation(len(y))
    x, y = kc.data.letterbox(images)[order], y[order]
else:
    photographs = [kc.data.fit_longest_side(each, 300) for each in kc.data.sample_photographs()]
    x, y = kc.data.extract_patches(photographs, 151, 64, seed=0, return_indices=True)
x = keras.ops.convert_to_numpy(kc.layers.GrayContrastNorm()(x))
order = np.argsort(~np.isin(np.arange(len(y)), np.unique(y, return_index=True)[1]), stable=True)
originals, train = x[order[:IMAGES]], (x[order[IMAGES:]], y[order[IMAGES:]])

rows = {"Preprocessed": originals}
for name, normalize in (("With normalisation", True), ("Without", False)):
    # Model
    model = kc.models.inversion_network(normalize=normalize, num_classes=int(y.max()) + 1, seed=0)

    # Train
    settings = kc.training.Pretraining(patches=PATCHES, epochs=args.epochs)
    kc.training.fit_protocol(model, *train, PROTOCOL, epochs=1, batch_size=8, pretraining=settings)

    # Invert, by gradient descent from noise
    maps = model.feature_maps(originals)
    rows[name] = kc.analysis.invert(model, maps, steps=STEPS, learning_rate=0.02, seed=0, verbose=1)


# Evaluate
def likeness(original, recovered):
    """The correlation of local contrast, since rectified features lose each edge's polarity."""
    contrasts = (gaussian_filter(np.abs(image[..., 0]), 1.0) for image in (original, recovered))
    return np.corrcoef([contrast.ravel() for contrast in contrasts])[0, 1]


captions = {}
for name in ("With normalisation", "Without"):
    values = list(map(likeness, originals, rows[name]))
    captions[name] = [f"r = {value:.2f}" for value in values]
    print(f"{name}: local contrast correlates with the input's by {np.mean(values):.2f}")
kc.plots.image_rows(rows, captions=captions).savefig(args.output / "inversion.png")
print(f"Results are in {args.output}")
