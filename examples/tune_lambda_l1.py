"""Search for λ_L1 with keras-tuner: how sparse can the states get at no cost in accuracy?"""

import argparse
import math
import time
from pathlib import Path

import keras
import keras_tuner
from matplotlib.figure import Figure
from sklearn.model_selection import train_test_split

import keras_contrast as kc

LAMBDAS = [0.0, 0.3, 1.0, 3.0, 10.0]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", help="a folder with a subfolder for each class (default: textures)")
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--output", type=Path, default=time.strftime("outputs/lambda-%m%d-%H%M%S"))
args = parser.parse_args()  # In a notebook, parse_args([]).
args.output.mkdir(parents=True)  # The folder must be new, so no earlier result is lost.

# Data
if args.data:
    x, y, names = kc.data.load_labelled(args.data, size=32, resize="stretch", limit=6250)
    x, x_val, y, y_val = train_test_split(x, y, test_size=0.2, stratify=y, random_state=0)
else:
    x, y, names = kc.data.sample_textures(32)
    x_val, y_val, _ = kc.data.sample_textures(32, split="validation")


# Model. The penalty follows each ReLU, where it can push a state to exactly zero.
def build_model(hp):
    lambda_l1 = hp.Choice("lambda_l1", LAMBDAS)
    keras.utils.set_random_seed(args.seed)  # Every trial starts from the same weights.
    model = keras.Sequential([keras.Input(x.shape[1:]), keras.layers.Rescaling(4.0, -2.0)])
    for filters in (16, 32, 64):
        model.add(keras.layers.Conv2D(filters, 3, activation="relu"))
        model.add(kc.layers.SparseState(lambda_l1))
        model.add(keras.layers.MaxPool2D())
    model.add(keras.layers.Flatten())
    model.add(keras.layers.Dense(len(names), activation="softmax"))
    rates = keras.optimizers.schedules.CosineDecay(3e-3, args.epochs * math.ceil(len(x) / 32))
    optimizer = keras.optimizers.Adam(rates)
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


# Search. The objective is not val_loss, which contains the penalty and would always choose 0.
objective = keras_tuner.Objective("val_accuracy", "max")
tuner = keras_tuner.GridSearch(build_model, objective, directory=args.output, project_name="trials")
options = {"epochs": args.epochs, "validation_data": (x_val, y_val), "verbose": 2}
tuner.search(x, y, callbacks=[kc.layers.SparseState.logger(x_val)], **options)

# Choose the sparsest trial within half a point of the best accuracy.
trials = list(tuner.oracle.trials.values())
sparsity = {trial: trial.metrics.get_last_value("val_sparsity") for trial in trials}
best_accuracy = max(trial.score for trial in trials)
winner = max((trial for trial in trials if trial.score >= best_accuracy - 0.005), key=sparsity.get)
chosen = winner.hyperparameters["lambda_l1"]

# Train the winner to keep.
model = build_model(winner.hyperparameters)
model.fit(x, y, **options)
model.save(args.output / "model.keras")

# Report
axes = Figure(layout="constrained").subplots()
axes.set(xlabel="States that are zero, %", ylabel="Validation accuracy, %")
for trial in trials:
    label = f"λ_L1={trial.hyperparameters['lambda_l1']:g}"
    print(f"{label}: {trial.score:.1%} accuracy, {sparsity[trial]:.1%} zeros")
    marker = "*" if trial is winner else "o"
    axes.plot(100 * sparsity[trial], 100 * trial.score, marker, markersize=10, label=label)
axes.figure.legend(loc="outside right upper")
axes.figure.savefig(args.output / "search.png")
print(f"Chosen λ_L1: {chosen:g}")
if chosen == max(LAMBDAS):
    print("That is the edge of the range, and a better value may lie beyond it.")
print(f"Results are in {args.output}")
