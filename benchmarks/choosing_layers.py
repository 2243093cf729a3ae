"""The package's layers beside the stock ones that they would replace, in small networks.

`python benchmarks/choosing_layers.py CIFAR10 EUROSAT`. A record holds one contestant of one trial,
with a figure for each seed. CIFAR-10's figures are from held-out training images.
"""

import functools
import random
from collections.abc import Callable

import keras
import numpy as np
from keras.layers import Conv2D, Flatten, Layer, ReLU, Rescaling
from parts import records
from parts.small_networks import Labelled, Slot, accuracy, deep, shallow, trained, two_stages

import keras_contrast as kc
from keras_contrast import layers

SEEDS, LABELS, HELD_OUT = range(3), 4000, 3000
Data = tuple[Labelled, Labelled]
Figures = dict[str, float]


def normalized(*activation: Layer, shift: float = 0.0) -> list[Layer]:
    beta = keras.initializers.Constant(shift)
    return [keras.layers.BatchNormalization(momentum=0.9, beta_initializer=beta), *activation]


def near_relu() -> Layer:
    return layers.LearnedNonlinearity((1, 0.3), (0, 0), (1.1, 1.1))


ACTIVATIONS: dict[str, Slot] = {
    "relu": lambda: normalized(ReLU()),
    "logistic": lambda: normalized(Rescaling(3, 3), layers.SymmetricLogistic(6), Rescaling(4)),
    "threshold": lambda: normalized(layers.ThresholdPower(0.25, 1.01)),
    "threshold-shifted": lambda: normalized(layers.ThresholdPower(1, 1.01), shift=1),
    "learned": lambda: normalized(near_relu()),
    "shrink-abs": lambda: normalized(layers.SmoothShrink(), layers.AbsRectifier()),
    "shrink-relu": lambda: normalized(layers.SmoothShrink(), ReLU()),
}
UNSUITED: dict[str, Slot] = {
    "logistic-paper": lambda: normalized(layers.SymmetricLogistic(8)),
    "threshold-paper": lambda: normalized(layers.ThresholdPower(2, 2)),
    "learned-paper": lambda: normalized(layers.LearnedNonlinearity((1, 1), (2, -2), (2, 2))),
    "shrink": lambda: normalized(layers.SmoothShrink()),
}
AGAINST_NOISE: dict[str, Callable[[], Layer]] = {
    "relu": ReLU,
    "logistic-paper": lambda: layers.SymmetricLogistic(8),
    "threshold-paper": lambda: layers.ThresholdPower(2, 2),
    "learned-paper": lambda: layers.LearnedNonlinearity((1, 1), (2, -2), (2, 2)),
    "threshold": lambda: layers.ThresholdPower(0.25, 1.01),
    "learned": near_relu,
}
STACKS: dict[str, tuple[type[Layer], Slot]] = {
    "tanh-auto": (layers.TanhEncoder, lambda: [layers.LocalContrastNorm()]),
    "tanh-mean": (layers.TanhEncoder, lambda: [layers.LocalContrastNorm(floor="mean")]),
    "tanh-one": (layers.TanhEncoder, lambda: [layers.LocalContrastNorm(floor=1)]),
    "lista-auto": (layers.LISTAEncoder, lambda: [layers.LocalContrastNorm()]),
    "lista-mean": (layers.LISTAEncoder, lambda: [layers.LocalContrastNorm(floor="mean")]),
    "conv": (Conv2D, lambda: [keras.layers.BatchNormalization(momentum=0.9)]),
}
POOLINGS: dict[str, tuple[Slot, Slot]] = {
    "pyramid": (list, lambda: [layers.PyramidAvgPool()]),
    "global": (list, lambda: [keras.layers.GlobalAveragePooling2D()]),
    "resized": (
        lambda: [keras.layers.Resizing(32, 32, antialias=True)],
        lambda: [keras.layers.AveragePooling2D(4, padding="same"), Flatten()],
    ),
}
FILTERS: dict[str, Slot] = {
    "lista": lambda: [layers.LISTAEncoder(32, 5), layers.AbsRectifier()],
    "conv": lambda: [Conv2D(32, 5, activation="relu")],
}
PENALTIES: dict[str, Callable[[], Layer]] = {
    "none": lambda: layers.SparseState(0.0),
    "state-0.3": lambda: layers.SparseState(0.3),
    "state-1": lambda: layers.SparseState(1.0),
}


def raw(data: Data, activation: Slot, front: Slot = list) -> Figures:
    """Also on pictures unlike those of training."""
    model, (x, y) = trained([*front(), *shallow(activation)], data[0], 6), data[1]
    noise = np.random.default_rng(0).normal(0, 0.15, x.shape).astype("float32")
    fading = np.linspace(0.2, 1, x.shape[2], dtype="float32")[:, None]
    changed = {"plain": x, "dim": x / 4, "fading": x * fading, "noisy": x + noise}
    return {name: accuracy(model, (images, y)) for name, images in changed.items()}


def contrast(data: Data, activation: Slot) -> Figures:
    return raw(data, activation, lambda: [layers.LocalContrastNorm()])


def eurosat(data: Data, activation: Slot) -> Figures:
    return {"plain": accuracy(trained(deep(activation), data[0], 12), data[1])}


def noise(data: Data, nonlinearity: Callable[[], Layer]) -> Figures:
    """The error in telling 8×8 grey patches from Gaussian noise of their covariance."""
    seen, unseen = (
        kc.data.extract_patches(x.mean(3, keepdims=True), 8, 30_000, 0) for x, _ in data
    )
    whitening = layers.Whitening(32, remove_dc=True)
    whitening.adapt(seen)
    # A bias gives ReLU a threshold, which the others have by themselves.
    options = {"whitening": whitening, "use_bias": nonlinearity is ReLU}
    model = kc.models.ContrastiveNoise(64, nonlinearity(), **options)
    model.compile(keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.05, 600)))
    model.fit(seen, batch_size=500, epochs=10, verbose=0)
    scores = model.evaluate(unseen, batch_size=500, return_dict=True, verbose=0)
    return {"error": 100 * scores["error_rate"]}


def stack(data: Data, parts: tuple[type[Layer], Slot]) -> Figures:
    network = [layers.LocalContrastNorm(), *two_stages(*parts)]
    model = trained(
        network, data[0], 3, keras.optimizers.Adam(1.5e-3), jit_compile=parts[0] != Conv2D
    )
    return {"plain": accuracy(model, data[1])}


def sizes(data: Data, parts: tuple[Slot, Slot]) -> Figures:
    """Trained on squares, and also scored on strips of full width and of full height."""
    (before, after), (x, y) = parts, data[1]
    filters = Conv2D(16, 5, 2), *ACTIVATIONS["relu"]()
    model = trained([keras.Input((None, None, 3)), *before(), *filters, *after()], data[0], 6)
    crops = {"plain": x, "wide": x[:, 4:-4], "tall": x[:, :, 4:-4]}
    return {name: accuracy(model, (images, y)) for name, images in crops.items()}


def frozen(data: Data, filters: Slot) -> Figures:
    """A ridge classifier on 300 labels. `pretrain` leaves a stock convolution as it was drawn."""
    (x, y), few = data[0], slice(300)
    features = [layers.LocalContrastNorm(), *filters(), layers.AvgPool(7), Flatten()]
    model = keras.Sequential([keras.Input(x.shape[1:]), *features, keras.layers.Dense(10)])
    if isinstance(features[1], layers.LISTAEncoder):
        kc.training.pretrain(model, x, patches=20_000, seed=random.randrange(1000), verbose=0)
    kc.training.fit_ridge_classifier(model, x[few], y[few], batch_size=100, verbose=0)
    figures = {"plain": accuracy(model, data[1])}
    features = [layers.LocalContrastNorm(), *filters(), layers.AvgPool(7), Flatten()]
    return figures | {"labels_alone": accuracy(trained(features, (x[few], y[few]), 20), data[1])}


def penalty(data: Data, state: Callable[[], Layer]) -> Figures:
    network = [Rescaling(4, -2)]
    for filters in 16, 32, 64:
        network += [Conv2D(filters, 3, activation="relu"), state(), keras.layers.MaxPool2D()]
    model, logs = trained([*network, Flatten()], data[0], 8), {}
    logger = layers.SparseState.logger(data[1][0])
    logger.set_model(model)
    logger.on_epoch_end(0, logs)
    return {"plain": accuracy(model, data[1]), "active": 100 * (1 - logs["val_sparsity"])}


TRIALS: dict[Callable[..., Figures], dict] = {
    noise: AGAINST_NOISE,
    raw: ACTIVATIONS | UNSUITED,
    contrast: ACTIVATIONS,
    eurosat: ACTIVATIONS,
    stack: STACKS,
    sizes: POOLINGS,
    frozen: FILTERS,
    penalty: PENALTIES,
}


@functools.cache
def load(source: str, counts: tuple[int, int]) -> Data:
    images = kc.data.LazyImages(source, labelled=True)
    rows = np.random.default_rng(0).permutation(len(images))[: sum(counts)]
    x, y = np.stack(list(images.read(rows))), np.asarray(images.labels)[rows]
    return tuple(zip(np.split(x, counts[:1]), np.split(y, counts[:1]), strict=True))


def over_seeds(trial: Callable[..., Figures], source: str, contestant: object) -> records.Record:
    data, runs = load(source, (1000, 2000) if trial is eurosat else (LABELS, HELD_OUT)), []
    for seed in SEEDS:
        keras.utils.set_random_seed(seed)
        runs.append(trial(data, contestant))
    return {key: [round(run[key], 2) for run in runs] for key in runs[0]}


if __name__ == "__main__":
    parser = records.parser(__doc__)
    parser.add_argument("cifar10")
    parser.add_argument("eurosat")
    parser.add_argument("--only", nargs="+", default=[""], help="how the records' names begin")
    args = parser.parse_args()
    for trial, contestants in TRIALS.items():
        source = args.eurosat if trial is eurosat else args.cifar10
        for name, contestant in contestants.items():
            if (name := f"{trial.__name__}-{name}").startswith(tuple(args.only)):
                run = functools.partial(over_seeds, trial, source, contestant)
                print(records.recorded(args.results / "layers" / name, {"seeds": len(SEEDS)}, run))
