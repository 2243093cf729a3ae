import keras
import numpy as np
import pytest
from support import normal, tensorflow_only

from keras_contrast import layers, models

X, Y = normal(16, 6, 6, 1), np.arange(16) % 2
MODELS = {
    "contrastive": (lambda: models.ContrastiveNoise(3, "tanh"), None),
    "psd": (lambda: models.DPSD(layers.LISTAEncoder(4), max_iterations=3), None),
    "dpsd": (lambda: models.DPSD(layers.TanhEncoder(4, 3), 2, max_iterations=3), Y),
    "recognizer": (lambda: models.Recognizer([models.Stage(layers.TanhEncoder(2, 3), None)], 2), Y),
}


@pytest.mark.parametrize("name", MODELS)
def test_tf_data_with_validation_weights_and_callbacks(name, tmp_path):
    tf = pytest.importorskip("tensorflow")
    create, y = MODELS[name]
    training = tf.data.Dataset.from_tensor_slices(X if y is None else (X, y)).batch(8)
    weightless = tf.data.Dataset.from_tensor_slices((X, y, np.zeros(16, "float32"))).batch(8)
    model, path = create(), tmp_path / "best.keras"
    model.compile("adam")
    callbacks = [keras.callbacks.ModelCheckpoint(path), keras.callbacks.EarlyStopping(patience=1)]
    history = model.fit(
        training,
        validation_data=weightless,
        epochs=9,
        callbacks=callbacks,
        shuffle=False,
        verbose=0,
    ).history
    assert history["val_loss"] == [0, 0]
    assert min(history["loss"]) > 0
    for saved, weight in zip(keras.saving.load_model(path).weights, model.weights, strict=True):
        np.testing.assert_array_equal(saved.numpy(), weight.numpy())


@tensorflow_only
@pytest.mark.parametrize("name", MODELS)
def test_xla_is_the_default_and_can_be_turned_off(name):
    create, y = MODELS[name]
    model = create()
    model.compile("adam")
    assert model.jit_compile
    model.compile("adam", jit_compile=False)
    assert np.isfinite(model.fit(X, y, batch_size=6, verbose=0).history["loss"]).all()
