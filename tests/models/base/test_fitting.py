"""What `fit`, `evaluate` and `predict` do alike for every model."""

import keras
import numpy as np
import pytest
from support import normal, tensorflow_only

from keras_contrast import _internals, layers, models, training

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
    untuned, original = [], _internals.tf_without_autotuning
    monkeypatch.setattr(
        _internals, "tf_without_autotuning", lambda data: untuned.append(data) or original(data)
    )
    model, y = MODELS["recognizer"]()
    model.compile("sgd", run_eagerly=True)
    model.fit(X, y, batch_size=6, shuffle=False, verbose=0)
    model.evaluate(X, y, 6, verbose=0)
    assert len(model.predict(X, 6, 0, 2)) == 12
    *labelled, _ = untuned
    assert len(labelled) == 2
    for batches in labelled:
        assert [labels.numpy().tolist() for _, labels in batches] == [[0, 1] * n for n in (3, 3, 2)]


@pytest.mark.parametrize("options", [{}, {"validation_split": 0.25}])
def test_each_epoch_has_its_own_order_and_a_seed_repeats_them(options):
    def orders():
        seen = []

        class Watched(models.Recognizer):
            def train_step(self, *state_and_data):
                seen.append(keras.ops.convert_to_numpy(state_and_data[-1][0])[:, 0].tolist())
                return super().train_step(*state_and_data)

        keras.utils.set_random_seed(0)
        model = Watched([keras.layers.Identity()], 2)
        model.compile("sgd", run_eagerly=True)
        model.fit(np.arange(16.0)[:, None], Y, batch_size=16, epochs=3, verbose=0, **options)
        return seen

    first = orders()
    assert len(set(map(tuple, first))) == 3
    assert all(sorted(order) == list(range(12 if options else 16)) for order in first)
    assert orders() == first


def test_a_validation_split_scores_the_last_rows_with_their_weights():
    model, weights = MODELS["recognizer"]()[0], np.arange(16.0)
    model.compile("sgd", run_eagerly=True)
    logs = model.fit(X, Y, sample_weight=weights, validation_split=0.25, verbose=0).history
    expected = model.evaluate(X[12:], Y[12:], sample_weight=weights[12:], return_dict=True)
    assert logs["val_loss"] == pytest.approx([expected["loss"]])
