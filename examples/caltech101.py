"""Build the Caltech-101 network of Jarrett et al., pre-train it without labels, and fit it.

The paper calls this protocol U+U+. benchmarks/recognition.py runs every row of its Table 1.
"""

import argparse
import math
import time
from pathlib import Path

import keras

import keras_contrast as kc
from keras_contrast import layers, models

PER_CLASS, PATCHES, BATCH = 30, 20_000, 12

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "--data", default="caltech101", help="a data set's name, an .npz file or a folder"
)
parser.add_argument("--epochs", type=int, default=2)
parser.add_argument("--output", type=Path, default=time.strftime("outputs/caltech-%m%d-%H%M%S"))
args = parser.parse_args()  # In a notebook, parse_args([]).
args.output.mkdir(parents=True)  # The folder must be new, so no earlier result is lost.
keras.utils.set_random_seed(0)

# Data. tensorflow-datasets downloads a data set that is given by name.
images, labels, names = kc.data.load_labelled(args.data, split="all", grey=True)
images = kc.data.letterbox(images)  # The pictures keep their shapes, on squares of 151×151.
train, test = kc.data.split_per_class(labels, PER_CLASS)
x, y = images[train], labels[train]

# Model
first = models.Stage(
    layers.LISTAEncoder(64, 9),
    layers.AvgPool(10, 5),
    normalization=layers.LocalContrastNorm(9, floor="mean"),
)
second = models.Stage(
    layers.LISTAEncoder(256, 9, connections=16),
    layers.PyramidAvgPool(((6, 4), (8, 5), (10, 8), (18, 18))),
    normalization=layers.LocalContrastNorm(9, floor="mean"),
)
model = models.Recognizer([first, second], len(names), preprocessing=layers.GrayContrastNorm())

# Pre-train each stage by sparse coding, on the output of what lies below it.
kc.training.pretrain(model, x, method="psd", patches=PATCHES, sparsity=0.85)

# Train. A classifier that learned along would soon separate so few images, and leave the stages
# nothing to learn. So it is solved for, made less sure of itself, held fixed, and solved again.
scores = kc.training.fit_ridge_classifier(model, x, y, batch_size=BATCH)
model.classifier.set_weights([0.3 * weights for weights in model.classifier.get_weights()])
model.classifier.trainable = False
rates = keras.optimizers.schedules.CosineDecay(0.01, args.epochs * math.ceil(len(x) / BATCH))
model.compile(keras.optimizers.Adam(rates), "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(x, y, batch_size=BATCH, epochs=args.epochs)
model.classifier.trainable = True
ridge = max(scores, key=scores.get)
kc.training.fit_ridge_classifier(model, x, y, ridges=[ridge], batch_size=BATCH)
model.compile(optimizer=None)  # That keeps its state out of the file.
model.save(args.output / "model.keras")

# Evaluate. The large classes are easy, so each class counts the same.
logits = model.predict(images[test], batch_size=BATCH)
print(f"Test accuracy: {kc.data.mean_per_class_accuracy(labels[test], logits):.1%}")
filters = keras.ops.convert_to_numpy(first.encoder.kernel)[:, :, 0].transpose(2, 0, 1)
kc.plots.filter_sheet(filters, title="Stage one").savefig(args.output / "filters.png")
print(f"Results are in {args.output}")
