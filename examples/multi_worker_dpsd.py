"""Train DPSD on two MultiWorkerMirroredStrategy workers, both started here on loopback.

Keras 3's `fit` fails under this strategy even for stock layers, so the loop calls `train_step`.
Unlike `fit`, it does not reseed dead atoms.
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import keras
import tensorflow as tf

import keras_contrast as kc

PATCHES, BATCH = 30_000, 256

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", help="a folder of pictures (default: scikit-image's photographs)")
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--output", type=Path, default=time.strftime("outputs/workers-%m%d-%H%M%S"))
args = parser.parse_args()  # In a notebook, parse_args([]).

# Start this script twice. On a cluster, your scheduler sets TF_CONFIG instead.
if "TF_CONFIG" not in os.environ:
    args.output.mkdir(parents=True)  # The folder must be new, so no earlier result is lost.
    here = ("127.0.0.1", 0)
    with socket.create_server(here) as first, socket.create_server(here) as second:
        cluster = {"worker": [f"127.0.0.1:{free.getsockname()[1]}" for free in (first, second)]}
    command, copies = [sys.executable, *sys.argv, "--output", args.output], []
    for index in (0, 1):
        role = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        copies.append(subprocess.Popen(command, env=os.environ | {"TF_CONFIG": role}))
    try:
        while None in (codes := [copy.poll() for copy in copies]) and not any(codes):
            time.sleep(0.2)
    finally:  # If one has failed, the others would wait for it forever.
        for copy in copies:
            copy.kill()
            copy.wait()
    sys.exit(any(codes))

strategy = tf.distribute.MultiWorkerMirroredStrategy()  # It must exist before any tensor does.
is_chief = strategy.cluster_resolver.task_id == 0

# Data
if args.data:
    images = kc.data.load_images(args.data, grey=True, limit=200)
else:
    images = kc.data.sample_photographs()
normalize = kc.layers.LocalContrastNorm()
images = [keras.ops.convert_to_numpy(normalize(image[None]))[0] for image in images]
patches = kc.data.extract_patches(images, 12, PATCHES, seed=0)
batches = tf.data.Dataset.from_tensor_slices(patches).batch(BATCH, drop_remainder=True)

# Model
with strategy.scope():
    model = kc.models.DPSD(kc.layers.LISTAEncoder(100, seed=0), l1=2.0, seed=0)
    model.build(patches.shape)
    model.compile(keras.optimizers.Adam(0.01))
    model.optimizer.build(model.trainable_variables)

# Train
step = tf.function(lambda batch: strategy.run(model.train_step, (batch,)))
for epoch in range(args.epochs):
    model.reset_metrics()
    for batch in strategy.experimental_distribute_dataset(batches):
        logs = step(batch)
    if is_chief:
        print(f"Epoch {epoch + 1}: reconstruction {logs['reconstruction']:.2f}")

# Report
print(f"Checksum of the dictionary: {abs(model.dictionary).sum():.4f}")
if is_chief:
    kc.plots.filter_sheet(model.dictionary).savefig(args.output / "dictionary.png")
    print(f"Results are in {args.output}")
