"""Train a denoiser on a folder of pictures, clean or noisy."""

import argparse
import time
from pathlib import Path

import keras

import keras_contrast as kc

CROP, BATCH, ROUNDS = 40, 4, 5

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", help="a folder of pictures (default: scikit-image's photographs)")
parser.add_argument("--noisy", action="store_true", help="the pictures are noisy already")
parser.add_argument(
    "--noise",
    type=float,
    nargs=2,
    default=(5 / 255, 55 / 255),
    help="the least and the most deviation of the noise to add to clean pictures; white is 1",
)
parser.add_argument("--pretrained", action="store_true", help="start at the shipped weights")
parser.add_argument("--steps", type=int, default=3000)
parser.add_argument("--output", type=Path, default=time.strftime("outputs/denoiser-%m%d-%H%M%S"))
args = parser.parse_args()  # In a notebook, parse_args([]).
args.output.mkdir(parents=True)  # The folder must be new, so no earlier result is lost.
keras.utils.set_random_seed(0)

# Data
if args.data:
    images = kc.data.load_images(args.data, grey=True, limit=1000)
else:
    images = kc.data.sample_photographs()

# Model
options = {"clean": not args.noisy, "noise_range": args.noise, "seed": 0}
if args.pretrained:
    model, rate = kc.models.pretrained_denoiser(**options), 1e-4
else:
    model, rate = kc.models.Denoiser(36, steps=8, **options), 2e-3

# Train, on new crops in every round, or the model would learn the noise of noisy pictures by heart.
rates = keras.optimizers.schedules.CosineDecay(rate, args.steps)
model.compile(keras.optimizers.Adam(rates, beta_2=0.99, global_clipnorm=0.05))
for number in range(ROUNDS):
    crops = kc.data.extract_patches(images, CROP, args.steps * BATCH // ROUNDS, seed=number)
    model.fit(crops, batch_size=BATCH, initial_epoch=number, epochs=number + 1)
model.save(args.output / "denoiser.keras")

# Look at what it has learned. restore_photograph.py --model scores it on a picture.
kc.plots.filter_sheet(model.dictionary).savefig(args.output / "dictionary.png")
print(f"Results are in {args.output}")
