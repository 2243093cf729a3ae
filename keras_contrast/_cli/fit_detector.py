"""`keras-contrast fit-detector`."""

import argparse
import math
from collections.abc import Iterator

import keras
import numpy as np

import keras_contrast as kc
from keras_contrast._cli import model_files, reading
from keras_contrast._cli.problems import InputError, Skipped, checking_input
from keras_contrast._types import Array

_BATCH = 8


def _endless_batches(images: Array, rows: Array, random: np.random.Generator) -> Iterator[Array]:
    while True:
        # Whole batches only, as another size would compile again.
        order = np.resize(random.permutation(rows), (math.ceil(len(rows) / _BATCH), _BATCH))
        yield from (images[batch] for batch in order)


def run(args: argparse.Namespace, skipped: Skipped) -> None:
    with checking_input():
        good = kc.data.LazyImages(args.good, pattern=args.pattern, value_range=args.value_range)
    images = reading.stored([good], args.size, args.model.parent, skipped).images
    held_out = max(len(images) // 6, math.ceil(1 / args.false_alarm_rate - 1e-9) - 1, 1)
    if len(images) <= held_out:
        raise InputError(
            f"A --false-alarm-rate of {args.false_alarm_rate} needs {held_out} good pictures to "
            f"calibrate, and more to learn from, but {args.good} has {len(images)}."
        )
    random = np.random.default_rng(args.seed)
    unseen, seen = np.split(random.permutation(len(images)), [held_out])

    keras.utils.set_random_seed(args.seed)
    warm_up = args.steps // 20
    rates = keras.optimizers.schedules.CosineDecay(
        0.0, args.steps - warm_up, warmup_target=8e-3, warmup_steps=warm_up
    )
    model = kc.models.NoveltyDetector(args.size, seed=args.seed)
    model.compile(keras.optimizers.AdamW(rates, weight_decay=0.05, beta_2=0.99))
    print(f"Learning from {len(seen)} pictures")
    model.fit(_endless_batches(images, seen, random), steps_per_epoch=args.steps)
    print(f"Calibrating on {held_out} others")
    batches = (images[unseen[start : start + _BATCH]] for start in range(0, held_out, _BATCH))
    model.calibrate(batches, args.false_alarm_rate)
    model_files.save(model, args.model, args.value_range)
    print(f"A score above {model.threshold:.4f} is novel.")
