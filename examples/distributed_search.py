"""Search for u0 with keras-tuner's chief and two workers, all started here on loopback."""

import argparse
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import keras
import keras_tuner

import keras_contrast as kc

PATCHES, TRIALS = 40_000, 4

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", help="a folder of pictures (default: scikit-image's photographs)")
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--output", type=Path, default=time.strftime("outputs/search-%m%d-%H%M%S"))
args = parser.parse_args()  # In a notebook, parse_args([]).
keras.utils.set_random_seed(0)

# Start this script three times. On a cluster, your scheduler sets these variables instead.
if "KERASTUNER_TUNER_ID" not in os.environ:
    args.output.mkdir(parents=True)  # The folder must be new, so no earlier result is lost.
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    shared = os.environ | {"KERASTUNER_ORACLE_IP": "127.0.0.1", "KERASTUNER_ORACLE_PORT": port}
    command = [sys.executable, *sys.argv, "--output", args.output]
    copies = [
        subprocess.Popen(command, env=shared | {"KERASTUNER_TUNER_ID": role})
        for role in ("chief", "tuner0", "tuner1")
    ]
    try:
        while None in (codes := [copy.poll() for copy in copies]) and not any(codes):
            time.sleep(0.2)
    finally:  # If one has failed, the others would wait for it forever.
        for copy in copies:
            copy.kill()
            copy.wait()
    sys.exit(any(codes))

# Data
if args.data:
    images = kc.data.load_images(args.data, grey=True, limit=200)
else:
    images = kc.data.sample_photographs()
patches = kc.data.extract_patches(images, 14, PATCHES, seed=0)
whitening = kc.layers.Whitening(49, remove_dc=True)
whitening.adapt(patches)


# Model
def build_model(hp):
    nonlinearity = kc.layers.SymmetricLogistic(hp.Float("u0", 4, 32, sampling="log"))
    model = kc.models.ContrastiveNoise(100, nonlinearity, whitening=whitening, seed=0)
    model.compile(keras.optimizers.Adam(0.02), jit_compile=False)
    return model


# Search. On the chief, this serves trials until the workers have finished them.
objective = keras_tuner.Objective("val_error_rate", "min")
tuner = keras_tuner.RandomSearch(
    build_model, objective, TRIALS, seed=1, directory=args.output, project_name="trials"
)
tuner.search(patches, epochs=args.epochs, batch_size=1000, validation_split=0.2, verbose=2)

# Report
if os.environ["KERASTUNER_TUNER_ID"] == "chief":
    values, errors = kc.tuning.trial_scores(tuner, "u0")
    if len(values) < TRIALS:
        sys.exit(f"{TRIALS - len(values)} of {TRIALS} trials failed.")
    for value, error in zip(values, errors, strict=True):
        print(f"u0={value:.3g}: {error:.1%} error")
    figure = kc.plots.search_curve(values, errors, xlabel="u0", ylabel="Validation error")
    figure.savefig(args.output / "search.png")
    print(f"Results are in {args.output}")
