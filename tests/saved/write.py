"""Add the files that this folder lacks. Those that exist stay as they are, for good.

Run from `tests/`: python -m saved.write
"""

import contextlib
import shutil
import tempfile
from pathlib import Path

import keras
import numpy as np
from catalogue import IMAGES, LAYERS, SHAPE, make

import keras_contrast as kc
from keras_contrast.models.features import Functional

FOLDER = Path(__file__).parent
LABELS = np.arange(4) % 2
VECTORS = np.random.RandomState(0).laplace(size=(64, 3)).astype("float32")


def layers():
    inputs = keras.Input(SHAPE)
    outputs = [keras.layers.Flatten()(make(name)(inputs)) for name in LAYERS]
    model = keras.Model(inputs, keras.layers.Concatenate()(outputs))
    model.compile("adam", "mse")
    return model, IMAGES, np.zeros((4, model.output_shape[1]), "float32")


def contrastive(optimizer, **options):
    whitening = kc.layers.Whitening(method="zca")
    whitening.adapt(VECTORS)
    model = kc.models.ContrastiveNoise(4, whitening=whitening, **options)
    model.compile(optimizer)
    return model, VECTORS, None


def dpsd(encoder, classes, **options):
    model = kc.models.DPSD(encoder, classes, max_iterations=5, **options)
    model.compile("adam")
    return model, IMAGES, LABELS if classes else None


def recognizer():
    # The second stage and the classifier are wide enough for their weights to be stored scaled.
    second = kc.layers.TanhEncoder(160, 3, connections=16)
    first = kc.models.Stage(kc.layers.LISTAEncoder(18, 3), kc.layers.MaxPool(3, 2), pool_first=True)
    stages = [first, kc.models.Stage(second, kc.layers.PyramidAvgPool((1,)), lambda_l1=0.1)]
    model = kc.models.Recognizer(stages, 2, preprocessing=make("YUVContrastNorm"), dropout=0.1)
    model.compile("sgd")
    return model, IMAGES, LABELS


def novelty():
    model = kc.models.NoveltyDetector(24, reference="spots")
    model.compile("sgd", jit_compile=False)
    return model, IMAGES, None


def novelty_memory():
    scorer = keras.layers.Conv2D(1, 4, 4)
    model = kc.models.NoveltyDetector((16, 12), reference="spots", scorer=scorer)
    model.compile("sgd", jit_compile=False)
    model.adapt(np.random.RandomState(1).uniform(0, 4, (40, *SHAPE)))
    return model, IMAGES, None


def checkpointed_run(directory, callbacks=()):
    stage = kc.models.Stage(kc.layers.LISTAEncoder(2, 3), kc.layers.AvgPool(4))
    model, quick = kc.models.Recognizer([stage], 2), kc.training.Pretraining(patches=8, epochs=1)
    options = {"epochs": 2, "pretraining": quick, "checkpoint_dir": directory, "verbose": 0}
    kc.training.fit_protocol(model, IMAGES, LABELS, "D+", callbacks=callbacks, **options)
    return model


def watched_run(directory, killed=False):
    """With `killed`, it leaves the directory as it is before the last epoch."""

    def kill(epoch, logs):
        if killed and epoch:
            raise KeyboardInterrupt

    stopping = keras.callbacks.EarlyStopping("loss", patience=2, restore_best_weights=True)
    killer = keras.callbacks.LambdaCallback(on_epoch_begin=kill)
    return checkpointed_run(directory, [stopping, killer])


def pretrained(directory):
    steps = [kc.layers.PatchWhitening(2), kc.layers.LinearEncoder(2, 1)]
    model = keras.Sequential([keras.Input(SHAPE), *steps])
    kc.training.pretrain(model, IMAGES, patches=8, epochs=1, checkpoint_dir=directory, verbose=0)
    return model


# "checkpoint" is of format 1, and the others of format 2.
RUNS = {"checkpoint": checkpointed_run, "killed_run": watched_run, "pretrained": pretrained}


def unrolled():
    layer, inputs = make("UnrolledLISTA"), keras.Input(SHAPE)
    model = keras.Model(inputs, layer.decode(layer(inputs), SHAPE[:2]))
    model.compile("adam", "mse")
    return model, IMAGES, IMAGES


def feature_layers():
    names = "BoundedResizing RandomShift PatchWhitening LinearEncoder TwoSidedRectifier"
    names += " GaussianPool PowerNorm PyramidMaxPool InvariantProjection"
    model = keras.Sequential([keras.Input(SHAPE), *(LAYERS[name]() for name in names.split())])
    kc.training.pretrain(model, IMAGES, method="kmeans", verbose=0)
    model.compile("adam", "mse")
    return model, IMAGES, np.zeros((4, model.output_shape[1]), "float32")


def exemplars():
    model = keras.Sequential(
        [keras.Input(SHAPE), keras.layers.Dense(3), kc.layers.ExemplarSimilarity(6, threshold=0.3)]
    )
    model.layers[1].adapt(model.layers[0](IMAGES))
    model.compile("adam", "mse")
    return model, IMAGES, np.zeros((4, *model.output_shape[1:]), "float32")


def scaled_features():
    """Its outputs are those of bytes, which it converts to the floats that it learned from."""
    inputs, pixels = keras.Input(SHAPE), (255 * np.abs(IMAGES).clip(0, 1)).astype("uint8")
    outputs = kc.layers.LinearEncoder(2, 1)(kc.layers.PatchWhitening(2)(inputs))
    model = keras.Sequential([Functional(inputs, outputs), keras.layers.Dense(1)])
    kc.training.pretrain(model, pixels / 255, method="kmeans", verbose=0)
    model.compile("adam", "mse")
    return model, pixels, np.zeros((4, *model.output_shape[1:]), "float32")


def oriented():
    steps = [make("OrientedEncoder"), kc.layers.TwoSidedRectifier(), kc.layers.OrientationPool()]
    steps.append(kc.layers.LocalContrastNorm(3))
    model = keras.Sequential([keras.Input(SHAPE), *steps])
    model.compile("adam", "mse")
    return model, IMAGES, np.zeros((4, *model.output_shape[1:]), "float32")


def chosen():
    pools = {"mean": keras.layers.GlobalAvgPool2D(), "peak": keras.layers.GlobalMaxPool2D()}
    networks = {name: keras.Sequential([pool]) for name, pool in pools.items()}
    pixels = (60 * IMAGES).astype("uint8")
    features = kc.training.choose_features(networks, pixels / 255, np.arange(4)).network
    model = keras.Sequential([features, keras.layers.Dense(1)])
    model.compile("adam", "mse")
    return model, pixels, np.zeros((4, 1), "float32")


def classifier_head():
    model = keras.Sequential([keras.Input((3,)), make("ClassifierHead")])
    model.compile("adam", "sparse_categorical_crossentropy")
    return model, VECTORS[:4], LABELS


def denoiser():
    model = kc.models.Denoiser(6, 4, steps=3, noise_range=(0.05, 0.2))
    model.compile("adam")
    return model, IMAGES / 4, None


def denoiser_tuned():
    model, x, y = denoiser()
    for weight in model._tuning.weights:
        weight.assign(0.02 * np.random.RandomState(0).normal(size=weight.shape))
    return model, x, y


MODELS = {
    "feature_layers": feature_layers,
    "exemplars": exemplars,
    "scaled_features": scaled_features,
    "oriented": oriented,
    "chosen": chosen,
    "classifier_head": classifier_head,
    "layers": layers,
    "contrastive": lambda: contrastive(
        kc.optimizers.Rprop(), nonlinearity="learned", use_bias=True
    ),
    "contrastive_pooled": lambda: contrastive(
        "adam", scorer=kc.models.PooledScorer(4, 3, hidden=2), reference="marginals"
    ),
    "psd": lambda: dpsd(kc.layers.TanhEncoder(3), None),
    "dpsd": lambda: dpsd(kc.layers.LISTAEncoder(4, 3, connections=2), 2),
    "psd_steered": lambda: dpsd(
        kc.layers.LISTAEncoder(2, 3, steps=2, kernel_multiplier=0.5),
        None,
        sparsity=0.8,
        dictionary=IMAGES[:2, :3, :3],
    ),
    "recognizer": recognizer,
    "novelty": novelty,
    "novelty_memory": novelty_memory,
    "unrolled": unrolled,
    "denoiser": denoiser,
    "denoiser_tuned": denoiser_tuned,
}


def state(model):
    """Every stored number, in an order that does not depend on the backend."""
    variables = model.weights + model.optimizer.variables
    return np.sort([np.abs(keras.ops.convert_to_numpy(v)).sum(dtype="float64") for v in variables])


if __name__ == "__main__":
    keras.utils.set_random_seed(0)
    for name, create in MODELS.items():
        if not (FOLDER / f"{name}.keras").exists():
            model, x, y = create()
            model.fit(x, y, epochs=2, verbose=0)
            if hasattr(model, "calibrate"):
                model.calibrate(x[:, ::-1], 0.5)
            model.save(FOLDER / f"{name}.keras")
            outputs = keras.tree.flatten(model.predict(x, verbose=0))[0]
            arrays = {"x": x, "outputs": outputs, "state": state(model)}
            np.savez_compressed(FOLDER / f"{name}.npz", **arrays, **({} if y is None else {"y": y}))
    if not (FOLDER / "killed_run").exists():
        with contextlib.suppress(KeyboardInterrupt):
            watched_run(FOLDER / "killed_run", killed=True)
        with tempfile.TemporaryDirectory() as scratch:
            copy = shutil.copytree(FOLDER / "killed_run", Path(scratch, "run"))
            np.save(FOLDER / "killed_run.npy", watched_run(copy)(IMAGES))
    for name, run in RUNS.items():
        if not (FOLDER / name).exists():
            np.save(FOLDER / f"{name}.npy", run(FOLDER / name)(IMAGES))
