"""What every model must do, whatever it learns."""

import inspect

import keras
import numpy as np
import pytest
from catalogue import LAYERS, MODELS, PATCHES
from support import tensorflow_only

from keras_contrast import models

every_model = pytest.mark.parametrize(("create", "y"), MODELS.values(), ids=MODELS)


def test_the_catalogue_is_complete():
    classes = dict(inspect.getmembers(models, inspect.isclass))
    trainable = {name for name, kind in classes.items() if issubclass(kind, keras.Model)}
    assert trainable <= {*MODELS, *LAYERS}


# Other tests train the rest under TensorFlow's XLA.
ON_TENSORFLOW = {
    name: [pytest.mark.on("tensorflow")] for name in ("DPSD", "Denoiser", "Recognizer")
}


@pytest.mark.compiled
@pytest.mark.parametrize(
    ("create", "y"),
    [pytest.param(*MODELS[name], id=name, marks=ON_TENSORFLOW.get(name, ())) for name in MODELS],
)
@pytest.mark.on("jax", "torch")
def test_tf_data_with_validation_weights_and_callbacks(create, y, tmp_path):
    tf = pytest.importorskip("tensorflow")
    batches = tf.data.Dataset.from_tensor_slices
    training = batches(PATCHES if y is None else (PATCHES, y)).batch(16)
    weightless = batches((PATCHES, y, np.zeros(16, "float32"))).batch(16)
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


@every_model
@pytest.mark.on("torch")
def test_dictionary_records_are_refused_with_the_remedy(create, y):
    tf = pytest.importorskip("tensorflow")
    records, model = {"image": PATCHES}, create()
    model.compile("adam")
    for method in (model.fit, model.evaluate, model.predict):
        for x in (tf.data.Dataset.from_tensors(records), iter([records]), records):
            with pytest.raises(ValueError, match=r"as_supervised=True.*\['image'\]"):
                method(x, verbose=0)


@tensorflow_only
@pytest.mark.compiled
@every_model
@pytest.mark.on("tensorflow")
def test_xla_is_the_default_and_can_be_turned_off(create, y):
    model = create()
    model.compile("adam")
    assert model.jit_compile
    model.compile("adam", jit_compile=False)
    assert not model.jit_compile


@every_model
@pytest.mark.on("torch")
def test_predict_refuses_an_empty_array(create, y):
    with pytest.raises(ValueError, match="at least one"):
        create().predict(PATCHES[:0], verbose=0)


@every_model
@pytest.mark.on("torch")
def test_one_image_is_not_taken_for_a_batch_of_rows(create, y):
    model = create()
    model.build(PATCHES.shape)
    with pytest.raises(ValueError, match=r"shape|ndim"):
        model.predict(PATCHES[0], verbose=0)


@pytest.mark.on("torch")
def test_nor_is_it_by_a_keras_model_inside_a_recognizer():
    pooling = keras.Sequential([keras.Input((None, None, 1)), keras.layers.GlobalAvgPool2D()])
    model = models.Recognizer([pooling], 2)
    assert model.predict(PATCHES, verbose=0).shape == (16, 2)
    with pytest.raises(ValueError, match=r"image\[None\]"):
        model.predict(PATCHES[0], verbose=0)


@pytest.fixture
def mixed_float16():
    keras.config.set_dtype_policy("mixed_float16")
    yield
    keras.config.set_dtype_policy("float32")


@pytest.mark.eager
@pytest.mark.usefixtures("mixed_float16")
@every_model
def test_trains_in_mixed_precision(create, y):
    model = create()
    model.build(PATCHES.shape)
    # At the default scale the first steps overflow, and are skipped.
    model.compile(keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(), initial_scale=8.0))
    start = [weight.numpy().copy() for weight in model.trainable_weights]
    assert np.isfinite(model.fit(PATCHES, y, verbose=0).history["loss"]).all()
    assert all(np.isfinite(weight).all() for weight in model.get_weights())
    assert any((a != b.numpy()).any() for a, b in zip(start, model.trainable_weights, strict=True))
