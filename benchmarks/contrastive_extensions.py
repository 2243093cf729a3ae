"""Measure the extensions of contrastive learning: layers, references, u0, speed and reuse."""

import functools
import time
from pathlib import Path

import keras
import numpy as np
from contrastive_paper import (
    DIMENSIONS,
    PATCHES,
    SIZE,
    Patches,
    fit_full_batch,
    papers_model,
    parser,
    scores,
)
from parts import records

import keras_contrast as kc

MANY_PATCHES, EPOCHS, BATCH = 800_000, 2, 500
DEEPEST = {"scorer": {"units": 256, "pools": 256, "hidden": 128}, "rounds": 5, "rate": 0.01}
SIGNED = {"units": 256, "pools": 192, "signed": 64, "hidden": 128}


def recipe(model: keras.Model, epochs: int) -> keras.Model:
    schedule = keras.optimizers.schedules.CosineDecay(0.05, epochs * PATCHES // 1000)
    model.compile(keras.optimizers.Adam(schedule))
    return model


def error_rate(model: keras.Model, patches: np.ndarray) -> float:
    return model.evaluate(patches, batch_size=4000, verbose=0, return_dict=True)["error_rate"]


def deeper(
    patches: Patches, layers: int, reference: str, unseen: list, figure: Path
) -> records.Record:
    scorer = kc.models.PooledScorer(seed=0) if layers == 2 else None
    model = kc.models.ContrastiveNoise(
        whitening=patches.whitening, scorer=scorer, reference=reference, seed=0
    )
    steps = EPOCHS * MANY_PATCHES // BATCH
    model.compile(keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.02, steps)))
    start = time.perf_counter()
    model.fit(patches.draw(100, MANY_PATCHES), batch_size=BATCH, epochs=EPOCHS, verbose=0)
    result = {
        "fit_seconds": time.perf_counter() - start,
        "fresh": error_rate(model, patches.draw(1)),
    }
    if unseen:
        result["unseen"] = error_rate(model, kc.data.extract_patches(unseen, SIZE, PATCHES, 1))
    elif scorer and reference == "gaussian":
        pooling = keras.ops.convert_to_numpy(scorer.pooling)
        kc.plots.pooled_filters(model.features, pooling).savefig(figure, dpi=90)
    return result


def signed_scorer() -> keras.Model:
    """Energies cannot tell a dark line from a bright one, so some units keep their sign."""
    keras.utils.set_random_seed(0)
    x, dense = keras.Input((DIMENSIONS,)), functools.partial(keras.layers.Dense, activation="silu")
    start = keras.initializers.RandomNormal(stddev=DIMENSIONS**-0.5)
    filters = keras.layers.Dense(SIGNED["units"], use_bias=False, kernel_initializer=start)
    parts = [kc.layers.EnergyPooling(SIGNED["pools"])(filters(x)), dense(SIGNED["signed"])(x)]
    hidden = dense(SIGNED["hidden"])(keras.layers.Concatenate()(parts))
    return keras.Model(x, keras.layers.Dense(1)(hidden + dense(SIGNED["hidden"])(hidden)))


def deepest(patches: Patches, scorer: keras.layers.Layer) -> records.Record:
    """With the novelty detector's recipe: new data in every step, mirroring, and weight decay."""
    model = kc.models.ContrastiveNoise(whitening=patches.whitening, scorer=scorer, seed=0)
    steps = DEEPEST["rounds"] * MANY_PATCHES // BATCH
    rates = keras.optimizers.schedules.CosineDecay(
        0.0, steps - 200, warmup_target=DEEPEST["rate"], warmup_steps=200
    )
    model.compile(keras.optimizers.AdamW(rates, weight_decay=0.01, beta_2=0.99))
    start = time.process_time()
    for number in range(DEEPEST["rounds"]):
        x = patches.draw(100 + number, MANY_PATCHES)
        x[::4] = x[::4, :, ::-1]
        model.fit(x, batch_size=BATCH, verbose=2)
    return {
        "fit_cpu_seconds": time.process_time() - start,
        "validation": error_rate(model, patches.draw(2)),
        "fresh": error_rate(model, patches.draw(1)),
    }


def search_u0(patches: Patches, work: Path, figure: Path) -> records.Record:
    def build(u0: float) -> keras.Model:
        g = kc.layers.SymmetricLogistic(u0)
        return recipe(
            kc.models.ContrastiveNoise(nonlinearity=g, whitening=patches.whitening, seed=0), 8
        )

    tuner = kc.tuning.search(
        kc.tuning.ContrastiveNoiseHyperModel(build, [2, 4, 6, 8, 12, 16]),
        patches.train,
        directory=work / "u0",
        epochs=8,
        batch_size=1000,
        validation_data=(patches.draw(1),),
        validation_batch_size=8000,
        verbose=0,
    )
    values, errors = kc.tuning.trial_scores(tuner, "u0")
    best = values[errors.argmin()]
    curve = kc.plots.search_curve(values, errors, xlabel="u0", ylabel="Validation error", best=best)
    curve.savefig(figure, dpi=90)
    return {"u0": values, "error": errors}


class Stopwatch(keras.callbacks.Callback):
    """The validation error after each epoch, against the time spent on training alone."""

    def __init__(self, validation: tuple) -> None:
        super().__init__()
        self.validation, self.seconds, self.errors = validation, [], []

    def on_epoch_begin(self, epoch: int, logs: dict) -> None:
        self.start = time.perf_counter()

    def on_epoch_end(self, epoch: int, logs: dict) -> None:
        self.seconds.append(time.perf_counter() - self.start)
        self.errors.append(scores(self.model, *self.validation)["error"])

    def time_to(self, error: float) -> records.Record:
        epochs = int(np.flatnonzero(np.array(self.errors) <= error)[0]) + 1
        typical = float(np.median(self.seconds))
        compiling = self.seconds[0] - typical
        seconds = sum(self.seconds[:epochs]) - compiling
        return {"epochs": epochs, "seconds": seconds, "compile_seconds": compiling}


def race(patches: Patches) -> records.Record:
    white, labels = patches.against_noise(1)
    paper = Stopwatch((white, labels))
    fit_full_batch(papers_model("symmetric_logistic", 0), patches.against_noise(0), 300, paper)
    noise = keras.ops.convert_to_numpy(patches.whitening.inverse(white[PATCHES:]))
    ours = Stopwatch((np.concatenate([patches.draw(1), noise]), labels))
    model = recipe(kc.models.ContrastiveNoise(whitening=patches.whitening, seed=0), 6)
    model.fit(patches.train, batch_size=1000, epochs=6, callbacks=[ours], verbose=0)
    goal = min(paper.errors)
    return {"goal": goal, "full_batch": paper.time_to(goal), "default": ours.time_to(goal)}


def constant_rate(patches: Patches) -> records.Record:
    model = kc.models.ContrastiveNoise(whitening=patches.whitening, seed=0)
    model.compile(keras.optimizers.Adam(0.02))
    model.fit(patches.train, batch_size=1000, epochs=25, verbose=0)
    return {"fresh": error_rate(model, patches.draw(1))}


def reuse(source: str, filters: str) -> records.Record:
    """One frozen stage of 64 unit-length 7×7 filters, under a linear classifier."""
    train, test = (kc.data.load_labelled(source, split=split) for split in ("train", "test"))
    preprocessing = kc.layers.YUVContrastNorm()
    preprocessing.adapt(train.images)
    images = keras.ops.convert_to_numpy(preprocessing(train.images[:10_000]))
    x = kc.data.extract_patches(images, 7, PATCHES, seed=0)
    if filters == "psd":
        learner = kc.models.DPSD(kc.layers.LISTAEncoder(64, 7, seed=0), l1=1.0, seed=0)
        learner.compile(keras.optimizers.Adam(0.01))
        learner.fit(x, batch_size=256, epochs=5, verbose=0)
    else:
        whitening = kc.layers.Whitening(64) if filters == "contrastive" else None
        learner = kc.models.ContrastiveNoise(64, whitening=whitening, seed=0)
        if whitening:
            whitening.adapt(x)
            learner.compile(keras.optimizers.Adam(0.02))
            learner.fit(x, batch_size=1000, epochs=25, verbose=0)
        else:
            learner.build(x.shape)
    stage = kc.models.Stage(
        kc.training.transfer_filters(learner, keras.layers.Conv2D(64, 7, use_bias=False), length=1),
        kc.layers.AvgPool(8, 6),
        normalization=kc.layers.LocalContrastNorm(floor="mean"),
    )
    model = kc.models.Recognizer([stage], 10, preprocessing=preprocessing, seed=0)
    kc.training.fit_protocol(model, *train[:2], "R", batch_size=250, learning_rate=0.01, verbose=0)
    return {"test_accuracy": model.evaluate(*test[:2], batch_size=250, verbose=0)[1]}


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--cifar10", default="cifar10", help="a data set name or an .npz file")
    args = options.parse_args()
    folder, images = args.results / "contrastive", kc.data.load_images(args.photographs, grey=True)
    patches, ten = Patches(images), Patches([im for i, im in enumerate(images) if i % 4 != 2])
    records.recorded(folder / "race", {"seed": 0}, lambda: race(patches))
    records.recorded(folder / "constant-rate", {"seed": 0}, lambda: constant_rate(patches))
    figure = args.figures / "contrastive-pools.png"
    for layers in (1, 2):
        for name, seen, reference, unseen in [
            ("gaussian", patches, "gaussian", []),
            ("marginals", patches, "marginals", []),
            ("held-out", ten, "gaussian", images[2::4]),
        ]:
            settings = {"patches": MANY_PATCHES, "epochs": EPOCHS, "batch": BATCH, "seed": 0}
            run = functools.partial(deeper, seen, layers, reference, unseen, figure)
            records.recorded(folder / f"layers-{layers}-{name}", settings, run)
    pooled = functools.partial(kc.models.PooledScorer, **DEEPEST["scorer"], seed=0)
    records.recorded(folder / "deepest", DEEPEST, lambda: deepest(patches, pooled()))
    settings = DEEPEST | {"scorer": SIGNED}
    records.recorded(folder / "signed", settings, lambda: deepest(patches, signed_scorer()))
    figure = args.figures / "contrastive-u0.png"
    records.recorded(folder / "u0", {"seed": 0}, lambda: search_u0(patches, args.work, figure))
    for filters in ("random", "psd", "contrastive"):
        run = functools.partial(reuse, args.cifar10, filters)
        records.recorded(folder / f"reuse-{filters}", {"seed": 0}, run)


if __name__ == "__main__":
    main()
