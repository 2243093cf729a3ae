import keras
import numpy as np
import pytest
import reference
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from support import XLA_MODES, array, assert_matches, gradients, normal, perturb

from keras_contrast import layers

X = 3 * normal(20, 5)
CASES = {
    "logistic": (
        lambda: layers.SymmetricLogistic(2.0, learn_u0=True),
        lambda x, u0: expit(x - u0) + expit(-x - u0),
    ),
    "squared": (
        lambda: layers.ThresholdPower(learn_u0=True),
        lambda x, u0: reference.hinge(x - u0, 2) + reference.hinge(-x - u0, 2),
    ),
    "linear": (
        lambda: layers.ThresholdPower(power=1.01),
        lambda x: reference.hinge(x - 2, 1.01) + reference.hinge(-x - 2, 1.01),
    ),
    "learned": (
        layers.LearnedNonlinearity,
        lambda x, a, b, e: (
            a[0] * reference.hinge(x - b[0], e[0]) + a[1] * reference.hinge(b[1] - x, e[1])
        ),
    ),
    "shrink": (
        lambda: layers.SmoothShrink(1.0, 2.0),
        lambda x, threshold, log_beta: reference.shrink(x, threshold, np.exp(log_beta)),
    ),
    "abs": (layers.AbsRectifier, np.abs),
    "energy": (lambda: layers.EnergyPooling(3), lambda x, p: np.log(0.01 + x**2 @ softmax(p, 0))),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("xla", XLA_MODES)
@pytest.mark.on("tensorflow", "jax", "torch")
def test_values_and_gradients(case, xla):
    create, formula = CASES[case]
    assert_matches(perturb(create(), X.shape), X, formula, xla)


@pytest.mark.parametrize("case", ["squared", "linear", "learned", "abs"])
@pytest.mark.on("tensorflow", "jax", "torch")
def test_gradients_at_and_inside_the_threshold_are_zero(case):
    x = np.array([[0.0] if case == "abs" else [-2.0, -1.0, 0.0, 2.0]], "float32")
    for slope in gradients(CASES[case][0](), x)[1]:
        assert_allclose(slope, 0)


@pytest.mark.parametrize("xla", XLA_MODES)
@example(threshold=0.0, beta=10.0)
@settings(max_examples=4)
@given(st.floats(0, 5), st.floats(0.1, 200))
@pytest.mark.on("jax", "torch")
def test_shrinkage_is_odd_monotone_and_exact_far_out(xla, threshold, beta):
    x = np.concatenate([np.linspace(0, 10, 50), [100, 1e4]]).astype("float32")[:, None]
    layer = layers.SmoothShrink(threshold, beta)
    y, slopes = gradients(layer, x, xla=xla)
    assert_allclose(y, reference.shrink(x.astype("float64"), threshold, beta), 1e-5, 1e-5)
    assert_allclose(array(layer(-x)), -y, 1e-5, 1e-6)
    assert y[0] == 0
    assert all(np.isfinite(slope).all() for slope in slopes)
    assert_allclose(slopes[0][0], np.exp(-beta * threshold), atol=1e-6)
    assert (slopes[0] >= 0).all()


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("xla", XLA_MODES)
@pytest.mark.on("jax", "torch")
def test_nan_stays_nan(case, xla):
    y, _ = gradients(CASES[case][0](), np.full((1, 16), np.nan, "float32"), xla=xla)
    assert np.isnan(y).all()


def test_a_threshold_pushed_below_zero_stays_valid():
    model = keras.Sequential([keras.Input((1,)), layer := layers.SmoothShrink(0.01)])
    model.compile(keras.optimizers.SGD(1.0), "mse")
    model.train_on_batch(np.ones((1, 1)), np.full((1, 1), 2.0))
    assert array(layer.weights[0]) < 0 <= array(layer.threshold)
    assert array(layer(np.zeros((1, 1)))) == 0


def test_exponents_stay_in_range_and_can_leave_a_bound():
    layer = layers.LearnedNonlinearity()
    layer.set_weights([np.ones(2), np.array([1, -1]), np.array([0.0, 9.0])])
    assert_allclose(array(layer.eta), [1.1, 4], 1e-6)
    assert gradients(layer, X)[1][-1].all()


@pytest.mark.parametrize(("reduction", "expected"), [("mean", 1.0), ("sum", 6.0)])
@pytest.mark.parametrize("batch", [1, 5])
def test_the_state_penalty_ignores_the_batch_size(reduction, expected, batch):
    model = keras.Sequential([layers.SparseState(0.5, reduction=reduction)])
    model.compile(loss="mse")
    x = np.full((batch, 2, 3), -2.0)
    assert model.evaluate(x, x, verbose=0) == pytest.approx(expected)
