"""Drop the layers into an ordinary Keras classifier."""

import argparse
import time
from pathlib import Path

import keras
from sklearn.model_selection import train_test_split

import keras_contrast as kc

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", help="a folder with a subfolder for each class (default: textures)")
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--output", type=Path, default=time.strftime("outputs/drop-in-%m%d-%H%M%S"))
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

# Model
model = keras.Sequential(
    [
        keras.Input(x.shape[1:]),
        kc.layers.LocalContrastNorm(),
        kc.layers.LISTAEncoder(32, 7),
        kc.layers.AbsRectifier(),
        kc.layers.LocalContrastNorm(),
        kc.layers.PyramidAvgPool((2, 1)),
        keras.layers.Dense(len(names), activation="softmax"),
    ]
)

# Train
model.compile(keras.optimizers.Adam(3e-3), "sparse_categorical_crossentropy", metrics=["accuracy"])
history = model.fit(x, y, epochs=args.epochs, validation_data=(x_val, y_val))
model.save(args.output / "model.keras")

# Evaluate
loss, accuracy = model.evaluate(x_val, y_val, verbose=0)
print(f"Accuracy on held-out images: {accuracy:.1%}")
kc.plots.learning_curves(history.history, "accuracy").savefig(args.output / "accuracy.png")
print(f"Results are in {args.output}")
