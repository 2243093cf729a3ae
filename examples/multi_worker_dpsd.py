"""Train DPSD on two MultiWorkerMirroredStrategy workers, both started here on loopback.

Keras 3's `fit` fails under this strategy even for stock layers, so the loop calls `train_step`.
Dead atoms are therefore not reseeded.
"""

import argparse
import json
import os

import keras
import tensorflow as tf

import keras_contrast as kc
from keras_contrast import scripts

BATCH_SIZE = 256


def work(args: argparse.Namespace, strategy: tf.distribute.Strategy) -> None:
    images = scripts.photographs(args, normalize=True)
    patches = kc.data.extract_patches(images, 12, max(args.patches, BATCH_SIZE), args.seed)
    batches = tf.data.Dataset.from_tensor_slices(patches).batch(BATCH_SIZE, drop_remainder=True)
    with strategy.scope():
        model = kc.models.DPSD(kc.layers.LISTAEncoder(100, seed=args.seed), l1=2.0, seed=args.seed)
        model.build(patches.shape)
        model.compile(keras.optimizers.Adam(0.01))
        model.optimizer.build(model.trainable_variables)
    step = tf.function(lambda batch: strategy.run(model.train_step, (batch,)))

    chief = strategy.cluster_resolver.task_id == 0
    progress = keras.utils.Progbar(args.epochs * len(batches), verbose=int(chief))
    for batch in strategy.experimental_distribute_dataset(batches.repeat(args.epochs)):
        progress.add(1, [("reconstruction", step(batch)["reconstruction"])])
    print(f"Checksum of the dictionary: {abs(model.dictionary).sum():.4f}")
    if chief:
        kc.plots.filter_sheet(model.dictionary).savefig(args.output / "dictionary.png")


def role(index: int, ports: list[int]) -> dict[str, str]:
    cluster = {"worker": [f"127.0.0.1:{port}" for port in ports]}
    return {
        "TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
    }


if __name__ == "__main__":
    parser = scripts.parser(__doc__, epochs=3, data="scikit-image's photographs")
    parser.add_argument("--patches", type=scripts.positive, default=30_000)
    if "TF_CONFIG" in os.environ:
        # The strategy must exist before any tensor does.
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
        scripts.run(lambda args: work(args, strategy), parser)
    else:
        scripts.run(lambda args: scripts.run_copies(args, 2, role), parser)
