"""Time the papers' networks beside stock Keras, on the backend that KERAS_BACKEND names.

The contenders take turns, so that a change in the machine's speed hits them alike.
"""

import functools
import math
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from unittest import mock

import keras
import numpy as np
from keras import ops
from parts import records, stock_keras

import keras_contrast as kc
from keras_contrast._fusion import fusing

BATCH = {"cifar10": 128, "caltech101": 16}
SHAPE = {"cifar10": (32, 32, 3), "caltech101": (143, 143, 1)}
SWITCHES = ("TF_ENABLE_ONEDNN_OPTS", "XLA_FLAGS")


def take_turns(contenders: dict[str, Callable[[], object]], rounds: int) -> records.Record:
    """Median seconds of each, and how much longer its first call took."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, run in contenders.items():
            start = time.perf_counter()
            run()
            seconds[name].append(time.perf_counter() - start)
    medians = {name: statistics.median(times[1:]) for name, times in seconds.items()}
    return {
        name: {"seconds": median, "compile_seconds": max(seconds[name][0] - median, 0)}
        for name, median in medians.items()
    }


def batch(name: str) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    images = random.normal(size=(BATCH[name], *SHAPE[name])).astype("float32")
    return images, random.integers(10, size=BATCH[name])


def compiled(model: keras.Model, jit_compile: bool | str) -> keras.Model:
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile("adam", loss, metrics=["accuracy"], jit_compile=jit_compile)
    return model


def direct_flops(model: kc.models.Recognizer, shape: tuple[int, ...]) -> int:
    """Operations in the products of one image's training step, as stock Keras computes them."""
    total, shape = 0, (1, *shape)
    for number, stage in enumerate(model.stages):
        positions = math.prod(stage.encoder.compute_output_shape(shape)[1:3])
        passes = 3 if number else 2  # The image needs no gradient.
        products = passes * math.prod(stage.encoder.kernel.shape) + 3 * stage.encoder.units**2
        total, shape = total + 2 * positions * products, stage.compute_output_shape(shape)
    return total


def stock_twin(name: str, ours: kc.models.Recognizer) -> keras.Model:
    return getattr(stock_keras, name)(*(stage.encoder.connection_table for stage in ours.stages))


def compare(name: str, rounds: int) -> records.Record:
    x, y = batch(name)
    network = getattr(kc.models, f"{name}_network")
    ours = network()
    models = {"ours": compiled(ours, True), "stock_xla": compiled(stock_twin(name, ours), True)}
    models["ours_default"] = compiled(network(), "auto")
    if keras.backend.backend() == "tensorflow":
        own = keras.Sequential([keras.Input(SHAPE[name]), *network().steps()])
        models["sequential"] = compiled(own, "auto")
        models["stock_no_xla"] = compiled(stock_twin(name, ours), False)
    square = ops.ones((2048, 2048))
    steps = {key: functools.partial(model.train_on_batch, x, y) for key, model in models.items()}
    steps["product"] = lambda: float(ops.matmul(square, square)[0, 0])
    training = take_turns(steps, rounds)
    inference = {key: functools.partial(model.predict_on_batch, x) for key, model in models.items()}
    return {
        "peak_gflops": 2 * 2048**3 / training.pop("product")["seconds"] / 1e9,
        "direct_gflop": direct_flops(ours, SHAPE[name]) * len(x) / 1e9,
        "training": training,
        "inference": take_turns(inference, rounds),
    }


def kept_maps(name: str, rounds: int) -> records.Record:
    """The median CPU seconds of a training step that keeps its costliest maps, or makes them again.

    Keeping them exists only on TensorFlow with oneDNN.
    """

    def traced() -> keras.Model:
        steps = getattr(kc.models, f"{name}_network")().steps()
        model = compiled(keras.Sequential([keras.Input(SHAPE[name]), *steps]), "auto")
        model.train_on_batch(*batch(name))
        return model

    if not fusing._keeps_maps((1, 1)):
        raise SystemExit("Run this on TensorFlow with TF_ENABLE_ONEDNN_OPTS=1.")
    models = {"kept": traced()}
    with mock.patch.object(fusing, "_keeps_maps", return_value=False):
        models["recomputed"] = traced()
    data, seconds = batch(name), {way: [] for way in models}
    for _ in range(rounds):
        for way, model in models.items():
            start = time.process_time()
            model.train_on_batch(*data)
            seconds[way].append(time.process_time() - start)
    return {way: statistics.median(times) for way, times in seconds.items()}


def workload(name: str, scale: int) -> Callable[[], object]:
    random = np.random.default_rng(0)
    if name == "caltech101":
        model = compiled(kc.models.caltech101_network(), True)
        return functools.partial(model.train_on_batch, *batch(name))
    if name == "patches":
        x, atoms = random.normal(size=(10_000 * scale, 81)), random.normal(size=(256, 81)) / 9
        return functools.partial(kc.solvers.sparse_code, x.astype("float32"), atoms, 1.0)
    side = round(143 * math.sqrt(scale))
    x = random.normal(size=(4, side, side, 1)).astype("float32")
    stages = kc.models.caltech101_network(pooling="average").stages
    stages = [type(stage).from_config(stage.get_config()) for stage in stages]
    model = compiled(kc.models.Recognizer([*stages, kc.layers.PyramidAvgPool()], 10), True)
    return functools.partial(model.train_on_batch, x, np.zeros(len(x)))


def footprint(name: str, scale: int) -> records.Record:
    """Time and peak memory, in a process of their own."""
    command = [sys.executable, __file__, "--footprint", name, str(scale)]
    seconds, kibibytes = subprocess.check_output(command, text=True).split()[-2:]
    return {"seconds": float(seconds), "peak_gb": int(kibibytes) * 1024 / 1e9}


def main() -> None:
    parser = records.parser(__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--suffix", default="", help="of the records, for other environments")
    parser.add_argument("--footprint", nargs=2, help="measure one workload and print the result")
    parser.add_argument("--kept-maps", action="store_true", help="measure only what those gain")
    args = parser.parse_args()
    if args.footprint:
        timing = take_turns({"": workload(args.footprint[0], int(args.footprint[1]))}, 3)[""]
        print(timing["seconds"], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
        return
    folder, backend = args.results / "speed", keras.backend.backend()
    if args.kept_maps:
        for name, size in BATCH.items():
            settings = {"batch": size, "rounds": args.rounds}
            run = functools.partial(kept_maps, name, args.rounds)
            print(name, records.recorded(folder / f"{name}-kept-maps", settings, run))
        return
    # A child's peak memory starts from its parent's, so these come while the parent is small.
    if backend == "tensorflow":
        sizes = [("caltech101", 1), ("patches", 1), ("patches", 10), ("pixels", 1), ("pixels", 10)]
        records.recorded(
            folder / "footprints", {}, lambda: {f"{n}_{s}": footprint(n, s) for n, s in sizes}
        )
    for name in BATCH:
        settings = {"batch": BATCH[name], "rounds": args.rounds}
        settings |= {key: os.environ[key] for key in SWITCHES if key in os.environ}
        path = folder / f"{name}-{backend}{'-gpu' if records.gpu() else ''}{args.suffix}"
        records.recorded(path, settings, functools.partial(compare, name, args.rounds))


if __name__ == "__main__":
    main()
