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


def _batches(images: Array, rows: Array) -> Iterator[Array]:
    return (images[rows[start : start + _BATCH]] for start in range(0, len(rows), _BATCH))


def _train(model: keras.Model, batches: Iterator[Array], steps: int) -> None:
    rates = keras.optimizers.schedules.CosineDecay(
        0.0, steps - steps // 20, warmup_target=8e-3, warmup_steps=steps // 20
    )
    model.compile(keras.optimizers.AdamW(rates, weight_decay=0.05, beta_2=0.99))
    model.fit(batches, steps_per_epoch=steps)


def run(args: argparse.Namespace, skipped: Skipped) -> None:
    with checking_input():
        good = kc.data.LazyImages(args.good, pattern=args.pattern, value_range=args.value_range)
    sides = reading.typical_size(good)
    height, width = (round(side * min(1, args.size / sides.min())) for side in sides)
    images, _ = reading.stored([good], (height, width), args.model.parent, skipped)
    fewest = max(2, math.ceil(1 / args.false_alarm_rate - 1e-9) - 1)
    try:
        unseen, seen = kc.data.split_distinct(images, 1 / 6, fewest=fewest, seed=args.seed)
    except ValueError as error:
        raise InputError(f"--false-alarm-rate {args.false_alarm_rate}: {error}") from error

    keras.utils.set_random_seed(args.seed)
    random = np.random.default_rng(args.seed)
    model = kc.models.NoveltyDetector((height, width), seed=args.seed)
    print(f"Learning from {len(seen)} pictures, at {width}×{height}")
    with checking_input():
        model.adapt(_batches(images, random.permutation(seen)))
    if args.steps:
        _train(model, _endless_batches(images, seen, random), args.steps)
    print(f"Calibrating on {len(unseen)} others")
    with checking_input():
        model.calibrate(_batches(images, unseen), args.false_alarm_rate)
    model_files.save(model, args.model, args.value_range)
    print(f"A score above {model.threshold:.4f} is novel.")
