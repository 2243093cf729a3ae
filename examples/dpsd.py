"""Learn a dictionary, and an encoder that predicts its sparse codes.

tune_l1.py trains the same model with labels.
"""

import argparse
import math
import time
from pathlib import Path

import keras
import numpy as np

import keras_contrast as kc

PATCHES, BATCH = 60_000, 256

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", help="a folder of pictures (default: scikit-image's photographs)")
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--output", type=Path, default=time.strftime("outputs/dpsd-%m%d-%H%M%S"))
args = parser.parse_args()  # In a notebook, parse_args([]).
args.output.mkdir(parents=True)  # The folder must be new, so no earlier result is lost.
keras.utils.set_random_seed(0)

# Data: patches of contrast-normalised pictures
if args.data:
    images = kc.data.load_images(args.data, grey=True, limit=200)
else:
    images = kc.data.sample_photographs()
normalize = kc.layers.LocalContrastNorm()
images = [keras.ops.convert_to_numpy(normalize(image[None]))[0] for image in images]
patches = kc.data.extract_patches(images, 12, PATCHES + 1000, seed=0)
train, validation = np.split(patches, [PATCHES])

# Model. A larger l1 gives sparser codes.
model = kc.models.DPSD(kc.layers.LISTAEncoder(100, seed=0), l1=2.0, seed=0)

# Train
steps = args.epochs * math.ceil(PATCHES / BATCH)
model.compile(keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.02, steps)))
model.fit(train, batch_size=BATCH, epochs=args.epochs)
model.save(args.output / "model.keras")

# Evaluate: the encoder takes one step, where the best codes take many.
codes = model.predict(validation, batch_size=1000, verbose=0)
excess = model.energy(validation, codes).sum() / model.energy(validation).sum() - 1
error = np.square(model.decode(codes) - validation).sum() / np.square(validation).sum()
print(f"The encoder's codes explain {1 - error:.1%} of the variance")
print(f"Their energy is {excess:.1%} above that of the best codes")
kc.plots.filter_sheet(model.dictionary).savefig(args.output / "dictionary.png")
print(f"Results are in {args.output}")
