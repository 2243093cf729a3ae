import keras
import numpy as np
import pytest
from support import array, normal

from keras_contrast import layers, models

pytestmark = pytest.mark.eager


@pytest.mark.on("tensorflow", "jax", "torch")
def test_the_logger_counts_the_zeros_of_every_layer_after_the_epoch():
    x, hidden = normal(8, 3), keras.layers.Dense(5, "relu")
    stage = models.Stage(hidden, None, rectifier=None, lambda_l1=1.0)
    model = keras.Sequential([layers.SparseState(0.0), stage])
    model.compile(keras.optimizers.SGD(1.0), "mse")
    model.build(x.shape)
    before = np.sum(array(hidden(x)) == 0)
    logs = model.fit(x, np.zeros((8, 5)), callbacks=[layers.SparseState.logger(x)], verbose=0)
    after = np.sum(array(hidden(x)) == 0)
    assert after > before
    assert logs.history["val_sparsity"] == [after / (8 * 3 + 8 * 5)]


@pytest.mark.on("torch")
def test_the_logger_needs_an_array_and_a_layer():
    x, model = normal(8, 3), keras.Sequential([keras.layers.Dense(3)])
    with pytest.raises(ValueError, match="`x` must be an array of inputs"):
        layers.SparseState.logger((x, x))
    model.compile("sgd", "mse")
    with pytest.raises(ValueError, match="has no SparseState"):
        model.fit(x, x, callbacks=[layers.SparseState.logger(x)], verbose=0)
