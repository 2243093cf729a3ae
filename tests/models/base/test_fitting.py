"""What `fit`, `evaluate` and `predict` do alike for every model."""

import keras
import numpy as np
import pytest
from support import array, normal, tensorflow_only

from keras_contrast import _backend, layers, models, training

pytestmark = pytest.mark.eager
X, Y = normal(16, 4), np.arange(16) % 2
MODELS = {
    "contrastive": lambda: (models.ContrastiveNoise(3), None),
    "dpsd": lambda: (models.DPSD(layers.TanhEncoder(3), 2, max_iterations=2), Y),
    "recognizer": lambda: (models.Recognizer([layers.TanhEncoder(3)], 2), Y),
}


@pytest.mark.parametrize("name", MODELS)
def test_callbacks_know_which_way_every_figure_improves(name, tmp_path):
    model, y = MODELS[name]()
    extra = {"metrics": ["accuracy", "auc"]} if name == "contrastive" else {}
    model.compile("sgd", run_eagerly=True, **extra)

    def fit(*callbacks):
        callbacks = [*callbacks, training.ParameterChangeStopping()]
        options = {"validation_data": (X, y), "callbacks": callbacks, "verbose": 0}
        return model.fit(X, y, **options).history

    callbacks = [
        callback
        for figure in fit()
        for callback in (
            keras.callbacks.EarlyStopping(figure),
            keras.callbacks.ReduceLROnPlateau(figure),
        )
    ]
    path = tmp_path / "best.weights.h5"
    fit(*callbacks, keras.callbacks.ModelCheckpoint(path, "parameter_change", 0, True, True))
    assert path.exists()
    for callback in callbacks:
        rises = callback.monitor.removeprefix("val_") in ("accuracy", "auc", "sparsity")
        assert bool(callback.monitor_op(1, 0)) == rises, callback.monitor
        assert np.isfinite(callback.best)


@pytest.mark.on("torch")
def test_a_checkpoint_keeps_the_epoch_with_the_highest_psnr(tmp_path):
    model, figures = MODELS["contrastive"]()[0], [20.0, 30.0, 25.0]
    model.compile("sgd", run_eagerly=True)
    log = keras.callbacks.LambdaCallback(on_epoch_end=lambda i, logs: logs.update(psnr=figures[i]))
    best = keras.callbacks.ModelCheckpoint(tmp_path / "best.keras", "psnr", save_best_only=True)
    model.fit(X, epochs=3, callbacks=[log, best], verbose=0)
    assert keras.saving.load_model(tmp_path / "best.keras").optimizer.iterations.numpy() == 2


def test_generators_of_bare_arrays():
    model = models.ContrastiveNoise(3)
    model.compile("sgd", run_eagerly=True)

    def batches():
        yield from np.split(X, 4)

    assert "val_loss" in model.fit(batches(), validation_data=batches(), verbose=0).history
    assert np.isfinite(model.evaluate(batches(), verbose=0)).all()
    np.testing.assert_allclose(
        model.predict(batches(), verbose=0), model.predict(X, verbose=0), atol=1e-5
    )


@tensorflow_only
def test_arrays_are_batched_without_the_autotuner(monkeypatch):
    untuned, original = [], _backend.without_autotuning
    monkeypatch.setattr(
        _backend, "without_autotuning", lambda *a: untuned.append(original(*a)) or untuned[-1]
    )
    model, y = MODELS["recognizer"]()
    model.compile("sgd", run_eagerly=True)
    model.fit(X, y, batch_size=6, shuffle=False, verbose=0)
    model.evaluate(X, y, 6, verbose=0)
    assert len(model.predict(X, 6, 0, 2)) == 12
    *labelled, _ = untuned
    assert len(labelled) == 2
    for batches in labelled:
        assert batches.options().autotune.enabled is False
        assert [labels.numpy().tolist() for _, labels in batches] == [[0, 1] * n for n in (3, 3, 2)]


class Watched(models.Recognizer):
    """Notes the rows of each batch that it trains on."""

    def __init__(self, seen, global_seed, **options):
        keras.utils.set_random_seed(global_seed)
        super().__init__([keras.layers.Identity()], 2, **options)
        self.note = lambda batch: seen.append(tuple(array(batch[0])[:, 0].tolist()))
        self.compile("sgd", run_eagerly=True)

    def train_step(self, *state_and_data):
        self.note(state_and_data[-1])
        return super().train_step(*state_and_data)


def orders(*fits, global_seed=0, seed=None):
    model = Watched(seen := [], global_seed, seed=seed)
    for options in fits:
        model.fit(np.arange(16.0)[:, None], Y, **{"batch_size": 16, "verbose": 0, **options})
    return seen


@pytest.mark.on("tensorflow", "jax", "torch")
@pytest.mark.parametrize("share", [0, 0.25])
def test_each_epoch_of_each_fit_has_its_own_order(share):
    found = orders(*({"epochs": epochs, "validation_split": share} for epochs in (2, 1, 1)))
    assert len(set(found)) == 4
    assert all(sorted(order) == list(range(12 if share else 16)) for order in found)


def test_the_order_follows_the_seed_of_the_model_or_else_that_of_keras():
    assert orders({}) == orders({}) != orders({}, global_seed=1)
    assert orders({}, seed=1) == orders({}, seed=1, global_seed=1) != orders({}, seed=2)
    assert len(set(orders({}, {}, seed=1))) == 2
    assert orders({"shuffle": False}) == [tuple(range(16))]


def test_a_resumed_fit_has_the_orders_of_an_unbroken_one():
    resumed = orders({"epochs": 2}, {"initial_epoch": 2, "epochs": 3}, seed=1)
    assert resumed == orders({"epochs": 3}, seed=1)


@pytest.mark.on("tensorflow", "jax", "torch")
def test_short_epochs_share_out_a_pass():
    found = orders({"batch_size": 4, "steps_per_epoch": 2, "epochs": 4})
    first, second = np.reshape(found, (2, 16)).tolist()
    assert first != second
    assert sorted(first) == sorted(second) == list(range(16))


@pytest.mark.parametrize("y", [Y, Y[:, None], np.eye(2)[Y]], ids=["flat", "column", "one-hot"])
def test_class_weights_are_those_of_the_samples_and_spare_the_validation(y):
    model = MODELS["recognizer"]()[0]
    model.compile(keras.optimizers.SGD(0.0), run_eagerly=True)
    logs = model.fit(X, y, class_weight={0: 3.0}, validation_split=0.25, verbose=0).history
    weighted = model.evaluate(X[:12], y[:12], sample_weight=3.0 - 2 * Y[:12], verbose=0)
    assert logs["loss"] == pytest.approx(weighted[:1], 1e-5)
    assert logs["val_loss"] == pytest.approx(model.evaluate(X[12:], y[12:], verbose=0)[:1], 1e-5)


@pytest.mark.on("torch")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample_weight": np.ones(3)}, r"lengths=\[16, 16, 3\]"),
        ({"validation_split": 0.99}, "splits 16 samples"),
        ({"class_weight": {0: 2}, "sample_weight": np.ones(16)}, "no `sample_weight`"),
    ],
)
def test_arrays_that_do_not_fit_together(options, message):
    with pytest.raises(ValueError, match=message):
        orders(options)


def test_a_validation_split_scores_the_last_rows_with_their_weights():
    model, weights = MODELS["recognizer"]()[0], np.arange(16.0)
    model.compile("sgd", run_eagerly=True)
    logs = model.fit(X, Y, sample_weight=weights, validation_split=0.25, verbose=0).history
    expected = model.evaluate(X[12:], Y[12:], sample_weight=weights[12:], return_dict=True)
    assert logs["val_loss"] == pytest.approx([expected["loss"]])
