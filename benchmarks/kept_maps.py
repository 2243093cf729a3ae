"""What a stage gains by keeping its costliest maps for the gradient, in a plain `Sequential`.

That way of running exists only on TensorFlow with oneDNN. The other computes the maps again.
"""

import functools
import statistics
import time
from unittest import mock

import keras
from network_speed import BATCH, SHAPE, batch, compiled
from parts import records

import keras_contrast as kc
from keras_contrast._fusion import fusing

ROUNDS = 11


def traced(name: str) -> keras.Model:
    steps = getattr(kc.models, f"{name}_network")().steps()
    model = compiled(keras.Sequential([keras.Input(SHAPE[name]), *steps]), "auto")
    model.train_on_batch(*batch(name))
    return model


def compare(name: str) -> records.Record:
    """The median CPU seconds of a training step, which other processes disturb little."""
    models = {"kept": traced(name)}
    with mock.patch.object(fusing, "_keeps_maps", return_value=False):
        models["recomputed"] = traced(name)
    data, seconds = batch(name), {way: [] for way in models}
    for _ in range(ROUNDS):
        for way, model in models.items():
            start = time.process_time()
            model.train_on_batch(*data)
            seconds[way].append(time.process_time() - start)
    return {way: statistics.median(times) for way, times in seconds.items()}


def main() -> None:
    folder = records.parser(__doc__).parse_args().results / "speed"
    if not fusing._keeps_maps((1, 1)):
        raise SystemExit("Run this on TensorFlow with TF_ENABLE_ONEDNN_OPTS=1.")
    for name, size in BATCH.items():
        settings, run = {"batch": size, "rounds": ROUNDS}, functools.partial(compare, name)
        scores = records.recorded(folder / f"{name}-kept-maps", settings, run)
        print(f"{name}: {scores['recomputed'] / scores['kept']:.2f} times as fast", scores)


if __name__ == "__main__":
    main()
