"""Train a denoiser on a folder of pictures, clean or noisy."""

import argparse
import sys
from pathlib import Path

import keras

import keras_contrast as kc

CROP, BATCH, ROUNDS = 40, 4, 5


def main(args: argparse.Namespace) -> None:
    if (args.output / "denoiser.keras").exists():
        raise ValueError(f"{args.output} holds an earlier model; choose another --output.")
    if args.data is None:
        images = kc.data.sample_photographs()
    else:
        options = {"pattern": args.pattern, "value_range": args.value_range}
        images = kc.data.load_images(args.data, grey=True, limit=1000, **options)

    options = {"clean": not args.noisy, "noise_range": args.noise, "seed": args.seed}
    if args.pretrained:
        model, rate = kc.models.pretrained_denoiser(**options), 1e-4
    else:
        model, rate = kc.models.Denoiser(36, steps=8, **options), 2e-3
    schedule = keras.optimizers.schedules.CosineDecay(rate, args.steps)
    model.compile(keras.optimizers.Adam(schedule, beta_2=0.99, global_clipnorm=0.05))
    # New crops in every round, or the model would learn the noise of noisy pictures by heart.
    for number in range(ROUNDS):
        count, seed = args.steps * BATCH // ROUNDS, ROUNDS * args.seed + number
        crops = kc.data.extract_patches(images, CROP, count, seed)
        model.fit(crops, batch_size=BATCH, initial_epoch=number, epochs=number + 1)

    args.output.mkdir(parents=True, exist_ok=True)
    model.save(args.output / "denoiser.keras")
    kc.plots.filter_sheet(model.dictionary).savefig(args.output / "dictionary.png")
    print(f"Results are in {args.output}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a folder (default: scikit-image's photographs)")
    parser.add_argument("--pattern", help="the files of --data to load, such as '*.tif'")
    parser.add_argument(
        "--value-range",
        type=float,
        nargs=2,
        metavar=("BLACK", "WHITE"),
        help="as stored in the files (default: by bit depth)",
    )
    parser.add_argument("--noisy", action="store_true", help="the pictures are noisy already")
    parser.add_argument(
        "--noise",
        type=float,
        nargs=2,
        default=(5 / 255, 55 / 255),
        metavar=("LOW", "HIGH"),
        help="the deviations of the noise to add to clean pictures; white is 1",
    )
    parser.add_argument("--pretrained", action="store_true", help="start at the shipped weights")
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default=Path("outputs/train_denoiser"))
    args = parser.parse_args()
    if args.steps < ROUNDS:
        parser.error(f"--steps must be at least {ROUNDS}")
    keras.utils.set_random_seed(args.seed)
    try:
        main(args)
    except (ValueError, OSError, FloatingPointError) as error:
        sys.exit(f"error: {error}")
