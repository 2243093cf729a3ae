import keras
import numpy as np
import pytest
from support import array, normal

from keras_contrast.optimizers import Rprop

pytestmark = pytest.mark.on("tensorflow", "jax", "torch")


def test_steps_grow_shrink_and_stay_in_bounds():
    weight, optimizer, path = keras.Variable([0.0]), Rprop(1.5, min_step=0.6), []
    for gradient in (1e-9, 5, 7, -3, -3, 2, 2, 0):
        optimizer.apply([keras.ops.array([gradient], "float32")], [weight])
        path.append(array(weight).item())
    np.testing.assert_allclose(np.diff([0, *path]), [-1.5, -1.8, -2, 2, 1, -1, -0.6, 0], atol=1e-6)


def test_solves_a_badly_scaled_regression_and_is_saved(tmp_path):
    x = normal(50, 2) * [100, 0.1]
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    model.compile(Rprop(increase=1.3), "mse")
    for _ in range(200):
        model.train_on_batch(x, x @ [[0.5], [-3.0]])
    np.testing.assert_allclose(model.get_weights()[0].ravel(), [0.5, -3], atol=0.05)
    model.save(tmp_path / "model.keras")
    assert keras.saving.load_model(tmp_path / "model.keras").optimizer.increase == 1.3


def test_a_bad_factor():
    with pytest.raises(ValueError, match="decrease=2"):
        Rprop(decrease=2)


def test_a_learning_rate_that_would_be_ignored_is_refused():
    optimizer, weight = Rprop(), keras.Variable([1.0])
    scheduled = Rprop.from_config(Rprop(keras.optimizers.schedules.CosineDecay(1, 9)).get_config())
    with pytest.raises(ValueError, match="`learning_rate` must be one number"):
        scheduled.apply([keras.ops.ones(1)], [weight])
    optimizer.learning_rate = 0.5
    optimizer.apply([keras.ops.ones(1)], [weight])
    assert weight.numpy() == 0.5
    with pytest.raises(ValueError, match=r"learning_rate=0\.1"):
        optimizer.learning_rate = 0.1
