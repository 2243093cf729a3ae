"""Search for u0, the width of the symmetric logistic's flat zone, with keras-tuner."""

import argparse
import math
import time
from pathlib import Path

import keras
import keras_tuner
import numpy as np

import keras_contrast as kc

U0 = [2, 4, 8, 16, 32]
PATCHES, BATCH = 60_000, 1000

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", help="a folder of pictures (default: scikit-image's photographs)")
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--output", type=Path, default=time.strftime("outputs/u0-%m%d-%H%M%S"))
args = parser.parse_args()  # In a notebook, parse_args([]).
args.output.mkdir(parents=True)  # The folder must be new, so no earlier result is lost.
keras.utils.set_random_seed(0)

# Data
if args.data:
    images = kc.data.load_images(args.data, grey=True, limit=200)
else:
    images = kc.data.sample_photographs()
patches = kc.data.extract_patches(images, 14, PATCHES, seed=0)
whitening = kc.layers.Whitening(49, remove_dc=True)
whitening.adapt(patches)
validation, train = np.split(patches, [PATCHES // 5])


# Model
def build_model(hp):
    nonlinearity = kc.layers.SymmetricLogistic(hp.Choice("u0", U0))
    model = kc.models.ContrastiveNoise(100, nonlinearity, whitening=whitening, seed=0)
    steps = args.epochs * math.ceil(len(train) / BATCH)
    rates = keras.optimizers.schedules.CosineDecay(0.05, steps)
    # XLA would compile anew in each trial, which takes longer than these few steps.
    model.compile(keras.optimizers.Adam(rates), jit_compile=False)
    return model


# Search for the fewest errors in telling patches from noise, which needs no labels.
objective = keras_tuner.Objective("val_error_rate", "min")
tuner = keras_tuner.GridSearch(build_model, objective, directory=args.output, project_name="trials")
options = {"epochs": args.epochs, "batch_size": BATCH, "validation_data": (validation,)}
tuner.search(train, verbose=2, **options)

# Train the winner to keep.
winner = tuner.get_best_hyperparameters()[0]
model = build_model(winner)
model.fit(train, verbose=2, **options)
model.save(args.output / "model.keras")

# Report
values, scores = kc.tuning.trial_scores(tuner, "u0")
for value, score in zip(values, scores, strict=True):
    print(f"u0={value:g}: {score:.1%} error")
best = winner["u0"]
print(f"Best u0: {best:g}")
if best in (min(U0), max(U0)):
    print("That is the edge of the range, and a better value may lie beyond it.")
labels = {"xlabel": "u0", "ylabel": "Validation error"}
figure = kc.plots.search_curve(values, scores, best=best, log=True, **labels)
figure.gca().set_xticks(values, [f"{value:g}" for value in values])
figure.gca().minorticks_off()
figure.savefig(args.output / "search.png")
print(f"Results are in {args.output}")
