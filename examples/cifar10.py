"""Build the CIFAR-10 network of Jarrett et al., pre-train it without labels, and fit it.

The paper calls this protocol U+U+. benchmarks/recognition.py runs every row of its Table 2.
"""

import argparse
import math
import time
from pathlib import Path

import keras
import numpy as np

import keras_contrast as kc
from keras_contrast import layers, models

PATCHES, BATCH = 20_000, 80

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", default="cifar10", help="a data set's name, an .npz file or a folder")
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--output", type=Path, default=time.strftime("outputs/cifar10-%m%d-%H%M%S"))
args = parser.parse_args()  # In a notebook, parse_args([]).
args.output.mkdir(parents=True)  # The folder must be new, so no earlier result is lost.
keras.utils.set_random_seed(0)

# Data. tensorflow-datasets downloads a data set that is given by name.
options = {"size": 32, "resize": "stretch", "grey": False}
x, y, names = kc.data.load_labelled(args.data, split="train", **options)
x_test, y_test, _ = kc.data.load_labelled(args.data, split="test", **options)

# Model. In stage one, luminance feeds all 64 maps, and each colour channel 16 of them.
preprocessing = layers.YUVContrastNorm(floor="mean")
preprocessing.adapt(x)
connections = np.zeros((3, 64), bool)
connections[0] = connections[1, :16] = connections[2, 16:32] = True
first = models.Stage(
    layers.LISTAEncoder(64, 7, connections=connections),
    layers.MaxPool(4, 2),
    normalization=layers.LocalContrastNorm(9, floor="mean"),
    pool_first=True,
)
second = models.Stage(
    layers.LISTAEncoder(256, 7, connections=32),
    layers.MaxPool(3, 1),
    normalization=layers.LocalContrastNorm(3, floor="mean"),
    pool_first=True,
)
model = models.Recognizer([first, second], len(names), preprocessing=preprocessing, dropout=0.5)

# Pre-train each stage by sparse coding, on the output of what lies below it.
kc.training.pretrain(model, x, method="psd", patches=PATCHES, sparsity=0.85)

# Train
rates = keras.optimizers.schedules.CosineDecay(5e-3, args.epochs * math.ceil(len(x) / BATCH))
model.compile(keras.optimizers.Adam(rates), "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(x, y, batch_size=BATCH, epochs=args.epochs)
model.save(args.output / "model.keras")

# Evaluate
loss, accuracy = model.evaluate(x_test, y_test, batch_size=BATCH)
print(f"Test accuracy: {accuracy:.1%}")
luminance = keras.ops.convert_to_numpy(first.encoder.kernel)[:, :, 0].transpose(2, 0, 1)
kc.plots.filter_sheet(luminance, title="Stage one, luminance").savefig(args.output / "filters.png")
print(f"Results are in {args.output}")
