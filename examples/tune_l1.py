"""Search for l1, the sparsity penalty of DPSD, whose codes classify patches best."""

import argparse
import math
import time
from pathlib import Path

import keras
import keras_tuner
from sklearn.model_selection import train_test_split

import keras_contrast as kc

L1 = [0.25, 1.0, 4.0, 16.0]
PATCHES, BATCH = 20_000, 256

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", help="a folder with a subfolder for each class (default: textures)")
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--output", type=Path, default=time.strftime("outputs/l1-%m%d-%H%M%S"))
args = parser.parse_args()  # In a notebook, parse_args([]).
args.output.mkdir(parents=True)  # The folder must be new, so no earlier result is lost.
keras.utils.set_random_seed(0)

# Data
if args.data:
    x, y, names = kc.data.load_labelled(args.data, size=32, resize="stretch", limit=6250)
    x, x_val, y, y_val = train_test_split(x, y, test_size=0.2, stratify=y, random_state=0)
else:
    x, y, names = kc.data.sample_textures(32)
    x_val, y_val, _ = kc.data.sample_textures(32, split="validation")


def labelled_patches(images, labels, count):
    """Contrast-normalised patches, each with the label of its image."""
    images = keras.ops.convert_to_numpy(kc.layers.LocalContrastNorm()(images))
    patches, origins = kc.data.extract_patches(images, 12, count, seed=0, return_indices=True)
    return patches, labels[origins]


train, validation = labelled_patches(x, y, PATCHES), labelled_patches(x_val, y_val, PATCHES // 5)


# Model. A patch and its negative share a class, so the classifier sees the codes' magnitudes.
def build_model(hp):
    encoder, l1 = kc.layers.LISTAEncoder(64, seed=0), hp.Choice("l1", L1)
    model = kc.models.DPSD(encoder, len(names), l1=l1, classifier_input="magnitude", seed=0)
    rates = keras.optimizers.schedules.CosineDecay(0.02, args.epochs * math.ceil(PATCHES / BATCH))
    # XLA would compile anew in each trial, which takes longer than these few steps.
    model.compile(keras.optimizers.Adam(rates), jit_compile=False)
    return model


# Search. The objective is not val_loss, which contains the penalty and would choose the least.
objective = keras_tuner.Objective("val_accuracy", "max")
tuner = keras_tuner.GridSearch(build_model, objective, directory=args.output, project_name="trials")
options = {"epochs": args.epochs, "batch_size": BATCH, "validation_data": validation, "verbose": 2}
tuner.search(*train, **options)

# Train the winner to keep.
winner = tuner.get_best_hyperparameters()[0]
model = build_model(winner)
model.fit(*train, **options)
model.save(args.output / "model.keras")

# Report
values, scores = kc.tuning.trial_scores(tuner, "l1")
for value, score in zip(values, scores, strict=True):
    print(f"l1={value:g}: {score:.1%} accuracy")
best = winner["l1"]
print(f"Best l1: {best:g}")
if best in (min(L1), max(L1)):
    print("That is the edge of the range, and a better value may lie beyond it.")
labels = {"xlabel": "l1", "ylabel": "Validation accuracy"}
figure = kc.plots.search_curve(values, scores, best=best, log=True, **labels)
figure.gca().set_xticks(values, [f"{value:g}" for value in values])
figure.gca().minorticks_off()
figure.savefig(args.output / "search.png")
print(f"Results are in {args.output}")
