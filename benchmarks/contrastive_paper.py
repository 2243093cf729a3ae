"""Reproduce Section 4 of Gutmann and Hyvärinen, and draw its figures. Resumable."""

import argparse
import functools
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from matplotlib.figure import Figure
from parts import records
from scipy import special, stats
from sklearn.decomposition import FastICA

import keras_contrast as kc

PATCHES, SIZE, DIMENSIONS, VALIDATION_SETS = 80_000, 14, 49, 50
# The paper's samples have length 1 and ours √49, so our weights are 7 times smaller.
UNIT = DIMENSIONS**-0.5
FIXED = [
    "symmetric_logistic",
    "squared_threshold",
    "linear_threshold",
    "tanh",
    "logistic",
    "quadratic",
    "linear",
]
LEARNED_STARTS = [
    {"alpha": (1.0, 1.0), "beta": (2.0, -2.0), "eta": (2.0, 2.0)},
    {"alpha": (1.0, 0.0), "beta": (2.0, -2.0), "eta": (2.0, 2.0)},
    {"alpha": (1.0, -0.4), "beta": (1.4, 0.0), "eta": (1.7, 1.1)},
]
STARTS = {"learned": len(LEARNED_STARTS)} | dict.fromkeys(FIXED, 2)


def parser(description: str | None) -> argparse.ArgumentParser:
    parser = records.parser(description)
    parser.add_argument("photographs", help="the folder of Hyvärinen and Hoyer's 13 photographs")
    parser.add_argument("--figures", type=Path, default=Path("docs/figures"))
    return parser


class Patches:
    """Patches of some photographs, and the whitening of the first 80,000."""

    def __init__(self, images: list[np.ndarray]) -> None:
        self.images = images
        self.train = self.draw(0)
        self.whitening = kc.layers.Whitening(DIMENSIONS, remove_dc=True)
        self.whitening.adapt(self.train)

    def draw(self, seed: int, count: int = PATCHES) -> np.ndarray:
        return kc.data.extract_patches(self.images, SIZE, count, seed)

    def white(self, patches: np.ndarray) -> np.ndarray:
        return keras.ops.convert_to_numpy(self.whitening(patches))

    def against_noise(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Whitened patches, then as many noise samples. Seed 0 is the training set."""
        noise = np.random.default_rng(seed).standard_normal((PATCHES, DIMENSIONS), "float32")
        labels = np.repeat(np.float32([1, 0]), PATCHES)
        return np.concatenate([self.white(self.draw(seed)), noise]), labels

    def dewhiten(self, weights: np.ndarray) -> np.ndarray:
        patterns = weights @ keras.ops.convert_to_numpy(self.whitening.inverse_matrix)
        return patterns.reshape(-1, SIZE, SIZE)


def scores(model: keras.Model, x: np.ndarray, y: np.ndarray) -> dict[str, float]:
    """In the paper's units: the cross-entropy is in base 10."""
    logits = model.predict_on_batch(x).ravel().astype("float64")
    entropy = np.logaddexp(0, logits * (1 - 2 * y)).mean() / np.log(10)
    return {"J": entropy, "error": np.mean((logits > 0) != y)}


def papers_model(name: str, start: int) -> kc.models.ContrastiveNoise:
    g = kc.layers.LearnedNonlinearity(**LEARNED_STARTS[start]) if name == "learned" else name
    model = kc.models.ContrastiveNoise(100, g, use_bias=name in ("tanh", "logistic"), seed=start)
    model.build((None, DIMENSIONS))
    model.compile(kc.optimizers.Rprop(min_step=1e-4 * UNIT, max_step=2 * UNIT))
    return model


def fit_full_batch(model: keras.Model, training: tuple, steps: int, *callbacks: object) -> int:
    stopping = kc.training.ParameterChangeStopping(1e-3 * UNIT)
    whole = tf.data.Dataset.from_tensors(training)
    history = model.fit(
        whole, epochs=steps, shuffle=False, callbacks=[stopping, *callbacks], verbose=0
    )
    return len(history.epoch)


def train(name: str, start: int, training: tuple, steps: int, path: Path) -> records.Record:
    model = papers_model(name, start)
    result = {"steps": fit_full_batch(model, training, steps), **scores(model, *training)}
    model.save(path)
    if name == "learned":
        for key in ("alpha", "beta", "eta"):
            result[key] = keras.ops.convert_to_numpy(getattr(model.nonlinearity, key))
    return result | {"offset": model.offset}


def validate(models: dict[str, keras.Model], patches: Patches) -> records.Record:
    results = {name: {"J": [], "error": []} for name in models}
    for seed in range(1, VALIDATION_SETS + 1):
        x, y = patches.against_noise(seed)
        for name, model in models.items():
            for key, value in scores(model, x, y).items():
                results[name][key].append(round(value, 6))
    p_values = {
        key: stats.ttest_rel(results["learned"][key], results["symmetric_logistic"][key]).pvalue
        for key in ("J", "error")
    }
    return {"sets": results, "p_values": p_values}


def gabor_likeness(models: dict[str, keras.Model], patches: Patches) -> records.Record:
    weights = {name: model.kernel.T for name, model in models.items()}
    weights["random"] = np.random.default_rng(0).normal(size=(100, DIMENSIONS))
    ica = FastICA(whiten=False, random_state=0, max_iter=500)
    weights["FastICA"] = ica.fit(patches.white(patches.train)).components_
    fits = {name: kc.analysis.fit_gabors(patches.dewhiten(w)) for name, w in weights.items()}
    return {name: np.median(fit.explained_variance) for name, fit in fits.items()}


def draw(models: dict, sets: records.Record, patches: Patches, folder: Path) -> None:
    def panels(number: int, height: float = 3.8) -> np.ndarray:
        figures[number] = Figure(figsize=(11, height), layout="constrained")
        return figures[number].subplots(1, 2)

    figures: dict[int, Figure] = {}
    pair = ["symmetric_logistic", "learned"]
    for number, names in ((1, FIXED[4::-1]), (4, pair)):
        for ax, key in zip(panels(number), ("J", "error"), strict=True):
            boxes = {name.replace("_", "\n"): sets[name][key] for name in names}
            label = "Cross-entropy (base 10)" if key == "J" else "Error rate"
            kc.plots.score_boxes(boxes, ylabel=label, ax=ax)
    x, y = patches.against_noise(1)
    for ax, name in zip(panels(2), ("logistic", "squared_threshold"), strict=True):
        r = special.expit(models[name].predict_on_batch(x).ravel())
        kc.plots.probability_histograms(r[y == 1], r[y == 0], title=name.replace("_", " "), ax=ax)
    for ax, name in zip(panels(3, 6.2), pair, strict=True):
        weights = models[name].kernel.T
        norms, title = np.linalg.norm(weights, axis=1), name.replace("_", " ")
        kc.plots.filter_sheet(patches.dewhiten(weights), norms=norms, title=title, ax=ax)
    left, right = panels(5)
    u, learned = np.linspace(-4, 4, 401, dtype="float32"), models["learned"]
    curve = keras.ops.convert_to_numpy(learned.nonlinearity(u)) + learned.offset / learned.units
    kc.plots.nonlinearity_curve(u, {"learned, plus γ/M": curve}, ax=left)
    kc.plots.similarity_histogram({n.replace("_", " "): models[n].kernel.T for n in pair}, ax=right)
    folder.mkdir(parents=True, exist_ok=True)
    for number, figure in figures.items():
        figure.savefig(folder / f"contrastive-{number}.png", dpi=90)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--steps", type=int, default=400, help="the most Rprop steps in a run")
    args = options.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    folder = args.results / "contrastive"
    patches = Patches(kc.data.load_images(args.photographs, grey=True))
    training, models = patches.against_noise(0), {}
    for name in ("learned", *FIXED):
        entropies = {}
        for start in range(STARTS[name]):
            path, record = args.work / f"{name}-{start}.keras", folder / f"train-{name}-{start}"
            if not path.exists():
                record.with_suffix(".json").unlink(missing_ok=True)
            settings = {"nonlinearity": name, "seed": start, "most_steps": args.steps}
            settings |= LEARNED_STARTS[start] if name == "learned" else {}
            run = functools.partial(train, name, start, training, args.steps, path)
            entropies[path] = records.recorded(record, settings, run)["J"]
        models[name] = keras.saving.load_model(min(entropies, key=entropies.get), compile=False)
    settings = {"starts": STARTS, "most_steps": args.steps}
    validation = records.recorded(
        folder / "validation", settings, lambda: validate(models, patches)
    )
    records.recorded(folder / "gabors", settings, lambda: gabor_likeness(models, patches))
    draw(models, validation["sets"], patches, args.figures)


if __name__ == "__main__":
    main()
