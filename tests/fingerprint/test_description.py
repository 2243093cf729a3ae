import argparse
import dataclasses
import functools
import json
import threading
import tracemalloc
import types

import keras
import numpy as np
import pytest
from PIL import Image
from sklearn.linear_model import LogisticRegression
from support import BACKEND

import keras_contrast as kc
from keras_contrast import _batches
from keras_contrast._fingerprint import describe, refuse_changed, steering

X = np.random.default_rng(0).normal(size=(600, 3, 3, 1)).astype("float32")


def changed(x, row=301):
    x = x.copy()
    x[row] += 1
    return x


def whitened(x):
    whitening = kc.layers.Whitening()
    whitening.adapt(x)
    return keras.Sequential([keras.Input((3, 3, 1)), whitening, keras.layers.Dense(2)])


def wired(swap):
    inputs = keras.Input((4,))
    first = keras.layers.Dense(4)(inputs)
    second = keras.layers.Dense(4)(first)
    inner = keras.Model(inputs, second - (first if swap else inputs))
    outer = keras.Input((4,))
    return keras.Model(outer, inner(inner(outer)))


def recognizer(preprocessing):
    stage = kc.models.Stage(kc.layers.LISTAEncoder(2, 2), kc.layers.AvgPool(2))
    model = kc.models.Recognizer([stage], 2, preprocessing=preprocessing)
    model.build((None, 4, 4, 1))
    return model


def reading(**flags):
    args = argparse.Namespace(**flags)
    return lambda model: model * args.ridge


def reading_a_global(ridge):
    return eval("lambda models: [RIDGE * model for model in models]", {"RIDGE": ridge})


class Subclassed(keras.Model):
    def __init__(self, options):
        super().__init__()
        self.dense = keras.layers.Dense(options.units)

    def call(self, x):
        return self.dense(x)


def loader(x):
    if BACKEND != "torch":
        pytest.skip("importing PyTorch is slow")
    from torch import from_numpy
    from torch.utils import data

    return data.DataLoader(data.TensorDataset(from_numpy(x)), batch_size=100, shuffle=True)


class Feed(keras.utils.PyDataset):
    def __init__(self, images, noise=0.0):
        super().__init__()
        self.x, self.noise = np.random.default_rng().permutation(images), noise

    def __len__(self):
        return 6

    def __getitem__(self, index):
        return self.x[index::6] + self.noise * np.random.default_rng().random()


def tensorflow():
    if BACKEND != "tensorflow":
        pytest.skip("one backend suffices")
    import tensorflow as tf

    return tf


def pipeline(x, scale=1.0, size=100):
    slices = tensorflow().data.Dataset.from_tensor_slices(x)
    return slices.shuffle(9).batch(size).map(lambda b: b * scale)


def reading_from(holder, ridge):
    holder.RIDGE = ridge
    return lambda model: model * holder.RIDGE


class Scorer:
    def __call__(self, model):
        return 1


def scorer(is_edited):
    return type("Scorer", (), {"__call__": lambda *_: 2})() if is_edited else Scorer()


Settings = dataclasses.make_dataclass("Settings", ["l1"])
KINDS = {
    "one row": (lambda x: x.copy(), X, changed(X)),
    "dtype": (lambda dtype: np.zeros(4, dtype), "int32", "float32"),
    "tensor": (keras.ops.convert_to_tensor, X, changed(X)),
    "list of images": (list, X, changed(X)),
    "texts": (lambda text: np.array([text * 2], object), "a", "b"),
    "class weights": (lambda weight: {0: 1.0, 1: weight}, float("nan"), 2.0),
    "dataclass": (Settings, 0.5, 0.6),
    "choice": (lambda r: kc.models.ContrastiveNoise(2, reference=r), "gaussian", "marginals"),
    "zero moved": (lambda p: keras.layers.ZeroPadding2D(p), (0, 1), (1, 0)),
    "dtype policy": (lambda d: keras.layers.Dense(2, dtype=d), "float32", "mixed_bfloat16"),
    "seed": (lambda seed: kc.layers.TanhEncoder(2, seed=seed), 0, 1),
    "adapted state": (whitened, X, 2 * X),
    "wiring": (wired, False, True),
    "preprocessing": (lambda s: recognizer(keras.layers.Rescaling(s)), 1.0, 0.5),
    "unseeded crop": (lambda side: keras.layers.RandomCrop(side, side), 2, 3),
    "lambda layer": (lambda s: keras.layers.Lambda(lambda x: x * s), 1.0, 2.0),
    "activation": (lambda s: keras.layers.Dense(2, activation=lambda x: x * s), 1.0, 2.0),
    "subclass": (lambda units: Subclassed(argparse.Namespace(units=units)), 2, 3),
    "optimizer": (lambda clip: keras.optimizers.Adam(clipnorm=clip), None, 1.0),
    "schedule": (
        lambda n: keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.1, n)),
        5,
        6,
    ),
    "callback": (lambda patience: keras.callbacks.EarlyStopping(patience=patience), 1, 2),
    "own callback": (lambda t: steering([kc.training.ParameterChangeStopping(t)]), 1.0, 2.0),
    "code": (lambda low: (lambda x: x + 1) if low else (lambda x: x + 2), True, False),
    "closure": (lambda x: lambda model: model(x.reshape(-1)), X, changed(X)),
    "flag": (lambda ridge: reading(ridge=ridge), 1.0, 2.0),
    "global in a comprehension": (reading_a_global, 1.0, 2.0),
    "object of a library": (lambda c: LogisticRegression(C=c), 1.0, 2.0),
    "own module": (lambda ridge: reading_from(types.ModuleType("settings"), ridge), 1.0, 2.0),
    "class of settings": (lambda ridge: reading_from(type("Settings", (), {}), ridge), 1.0, 2.0),
    "callable object": (scorer, False, True),
    "default switched off": (lambda a: keras.layers.LSTM(2, activation=a), None, "tanh"),
    "partial": (lambda row: functools.partial(changed, row=row), 1, 2),
    "PyDataset": (Feed, X, changed(X)),
    "DataLoader": (loader, X, changed(X)),
    "tf.data": (pipeline, X, changed(X)),
    "tf.data's batches": (lambda size: pipeline(X, size=size), 100, 200),
    "tf.data's texts": (lambda t: tensorflow().data.Dataset.from_tensors({"a": [t]}), "a", "b"),
    "tf.data's filter": (lambda s: pipeline(X).filter(lambda b: b[0, 0, 0, 0] > s), -99.0, 99.0),
    "tf.data's map": (lambda scale: pipeline(X, scale), 1.0, 2.0),
}


@pytest.mark.parametrize(("make", "one", "other"), KINDS.values(), ids=KINDS)
def test_twins_pass_and_a_change_is_refused(make, one, other):
    saved = json.loads(json.dumps(describe({"it": make(one)}), allow_nan=False))
    refuse_changed(saved, describe({"it": make(one)}), "directory", "runs")
    with pytest.raises(ValueError, match="differs in it"):
        refuse_changed(saved, describe({"it": make(other)}), "directory", "runs")


class Endless(Feed):
    num_batches = None

    def __getitem__(self, index):
        return self.x[:4]


UNKNOWABLE = {
    "generator": lambda: (batch for batch in [X]),
    "augmenting": lambda: Feed(X, noise=1.0),
    "endless": lambda: Endless(X),
    "repeated": lambda: pipeline(X).repeat(),
    "no pickle": threading.Lock,
    "in a long list": lambda: [*range(99), threading.Lock()],
    "read by a function": lambda: reading(ridge=np.random.default_rng()),
}


@pytest.mark.parametrize("make", UNKNOWABLE.values(), ids=UNKNOWABLE)
def test_what_cannot_be_described_is_never_passed_in_silence(make, monkeypatch):
    monkeypatch.setattr(_batches, "MOST_SAMPLES", 10)
    saved = describe({"it": make(), "epochs": 1})
    with pytest.warns(UserWarning, match="cannot be checked for changes in it"):
        refuse_changed(saved, describe({"it": make(), "epochs": 1}), "directory", "runs")
    with pytest.raises(ValueError, match="differs in epochs"):
        refuse_changed(saved, describe({"it": make(), "epochs": 2}), "directory", "runs")


def test_a_generator_is_not_read():
    describe(generator := iter([X]))
    assert next(generator) is X


def test_a_folder_that_keras_lists_in_random_order(tmp_path):
    def described(files):
        for number in range(files):
            (tmp_path / "ab"[number % 2]).mkdir(exist_ok=True)
            Image.new("L", (2, 2)).save(tmp_path / "ab"[number % 2] / f"{number}.png")
        return describe(keras.utils.image_dataset_from_directory(tmp_path, verbose=False))

    tensorflow()
    assert described(12) == described(12) != described(13)


def test_which_weights_count():
    assert describe(whitened(X), adapted=False) == describe(whitened(2 * X), adapted=False)


def test_what_a_run_leaves_behind_is_no_change():
    model = recognizer(keras.layers.BatchNormalization())
    lazy = keras.Sequential([keras.layers.Dense(1)])
    stopping = keras.callbacks.EarlyStopping("loss", min_delta=0.1)
    settings = [model, stopping, lazy]
    before = describe(settings)
    lazy(X)
    model.compile("sgd", "sparse_categorical_crossentropy", run_eagerly=True, jit_compile=False)
    model.fit(np.ones((2, 4, 4, 1)), np.arange(2), callbacks=[stopping], verbose=0)
    assert describe(settings) == before


def test_only_callbacks_that_steer_count():
    stopping = keras.callbacks.EarlyStopping()
    assert steering([keras.callbacks.History(), stopping]) == [stopping]
    assert steering(None) == []


def test_an_array_is_hashed_in_pieces_whatever_its_layout():
    large = np.broadcast_to(np.arange(1024, dtype="float32"), (8192, 1024))
    tracemalloc.start()
    description = describe(large)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < large.nbytes / 4
    assert description == describe(np.asfortranarray(large))
