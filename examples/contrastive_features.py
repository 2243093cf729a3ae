"""Learn image features by telling patches of photographs from noise."""

import argparse
import math
import time
from pathlib import Path

import keras
import numpy as np

import keras_contrast as kc

PATCHES, BATCH = 90_000, 1000

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", help="a folder of pictures (default: scikit-image's photographs)")
parser.add_argument("--epochs", type=int, default=12)
parser.add_argument("--output", type=Path, default=time.strftime("outputs/contrast-%m%d-%H%M%S"))
args = parser.parse_args()  # In a notebook, parse_args([]).
args.output.mkdir(parents=True)  # The folder must be new, so no earlier result is lost.
keras.utils.set_random_seed(0)

# Data: patches, and the whitening that gives them the covariance of the noise
if args.data:
    images = kc.data.load_images(args.data, grey=True, limit=200)
else:
    images = kc.data.sample_photographs()
patches = kc.data.extract_patches(images, 14, PATCHES, seed=0)
whitening = kc.layers.Whitening(49, remove_dc=True)
whitening.adapt(patches)
validation, train = np.split(patches, [PATCHES // 10])

# Model. For a second layer, add scorer=kc.models.PooledScorer(100, 100).
model = kc.models.ContrastiveNoise(100, kc.layers.SymmetricLogistic(), whitening=whitening, seed=0)

# Train. The model draws its own noise, so there are no labels.
steps = args.epochs * math.ceil(len(train) / BATCH)
model.compile(keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.05, steps)))
model.fit(train, batch_size=BATCH, epochs=args.epochs)
model.save(args.output / "model.keras")

# Evaluate
scores = model.evaluate(validation, batch_size=BATCH, return_dict=True, verbose=0)
print(f"Error on further patches: {scores['error_rate']:.1%}, where chance is 50%")
sheet = kc.plots.filter_sheet(model.features, norms=np.linalg.norm(model.kernel, axis=0))
sheet.savefig(args.output / "features.png")
print(f"Results are in {args.output}")
