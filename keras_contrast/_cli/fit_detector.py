"""`keras-contrast fit-detector`."""

import argparse
import math
from collections.abc import Iterable, Iterator

import keras
import numpy as np

import keras_contrast as kc
from keras_contrast._cli import model_files, reading
from keras_contrast._cli.problems import InputError, Skipped, checking_input
from keras_contrast._types import Array

_BATCH, _FEWEST_TO_LEARN, _MOST_PIXELS = 8, 4, 2048**2


def _endlessly(rows: Array, random: np.random.Generator) -> Iterator[Array]:
    while True:
        # Whole batches only, as another size would compile again.
        yield from np.resize(random.permutation(rows), (math.ceil(len(rows) / _BATCH), _BATCH))


def _train(model: keras.Model, batches: Iterator[Array], steps: int) -> None:
    rates = keras.optimizers.schedules.CosineDecay(
        0.0, steps - steps // 20, warmup_target=8e-3, warmup_steps=steps // 20
    )
    model.compile(keras.optimizers.AdamW(rates, weight_decay=0.05, beta_2=0.99))
    model.fit(batches, steps_per_epoch=steps)


def run(args: argparse.Namespace, skipped: Skipped) -> None:
    with checking_input():
        good = kc.data.LazyImages(args.good, pattern=args.pattern, value_range=args.value_range)
    *sides, channels = reading.typical_shape(good).tolist()
    scale = min(1, args.size / min(sides), math.sqrt(_MOST_PIXELS / math.prod(sides)))
    height, width = (round(side * scale) for side in sides)
    images, _ = reading.stored([good], (height, width, channels), args.model.parent, skipped)
    fewest = max(2, math.ceil(1 / args.false_alarm_rate - 1e-9) - 1)
    try:
        unseen, seen = kc.data.split_distinct(images, 1 / 6, fewest=fewest, seed=args.seed)
    except ValueError as error:
        raise InputError(f"--false-alarm-rate {args.false_alarm_rate}: {error}") from error
    if len(seen) < _FEWEST_TO_LEARN:
        raise InputError(
            f"--false-alarm-rate {args.false_alarm_rate} takes {len(unseen)} pictures, and leaves "
            f"{len(seen)} to learn from. Raise it, or add pictures until {_FEWEST_TO_LEARN} remain."
        )

    def batches(rows: Iterable[Array]) -> Iterator[Array]:
        return (reading.in_units(images[batch], args.value_range) for batch in rows)

    keras.utils.set_random_seed(args.seed)
    random = np.random.default_rng(args.seed)
    model = kc.models.NoveltyDetector((height, width), value_range=args.value_range, seed=args.seed)
    print(f"Learning from {len(seen)} pictures, at {width}×{height}")
    with checking_input():
        model.adapt(batches(random.permutation(seen)[:, None]))
    if args.steps:
        _train(model, batches(_endlessly(seen, random)), args.steps)
    print(f"Calibrating on {len(unseen)} others")
    with checking_input():
        model.calibrate(batches(unseen[:, None]), args.false_alarm_rate)
    model_files.save(model, args.model)
    print(f"A score above {model.threshold:.4f} is novel.")
