import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import ops
from lasso import as_matrix
from numpy.testing import assert_allclose
from support import array, normal

from keras_contrast import _sparse

tensor = ops.convert_to_tensor


@pytest.mark.parametrize("padding", ["valid", "full"])
@pytest.mark.parametrize(
    ("size", "taps", "strides"),
    [
        ((7, 6), (3, 4), (1, 1)),
        ((9, 8), (4, 3), (2, 2)),
        ((8, 9), (2, 5), (3, 1)),
        ((11,), (4,), (1,)),
        ((40,), (5,), (3,)),
    ],
)
def test_convolution_is_its_matrix(size, taps, strides, padding):
    atoms, x = normal(3, *taps, 2), normal(2, *size, 2, seed=1)
    matrix, code_size = as_matrix(atoms, size, padding, strides)
    operator = _sparse.Convolution(tensor(atoms), padding, strides)
    codes = normal(2, *code_size, 3, seed=2)
    assert operator.code_size(size) == code_size
    made = array(operator.synthesize(tensor(codes), size))
    assert_allclose(made, (codes.reshape(2, -1) @ matrix).reshape(x.shape), atol=1e-5)
    found = array(operator.analyze(tensor(x)))
    assert_allclose(found, (x.reshape(2, -1) @ matrix.T).reshape(codes.shape), atol=1e-5)
    assert operator.code_size(operator.synthesize(tensor(codes)).shape[1:-1]) == code_size
    here, anywhere = (array(operator.squared_norm_bound(known)) for known in (size, None))
    assert np.linalg.norm(matrix, 2) ** 2 <= min(here, anywhere) * 1.0001


@given(st.integers(0, 999))
def test_step_bounds_are_above_the_norm_and_close(seed):
    for atoms, size, slack in [
        (normal(9, 14, seed=seed), (), 1.05),
        (normal(3, 3, 2, 2, seed=seed), (9, 8), 1.3),
    ]:
        exact = np.linalg.norm(as_matrix(atoms, size)[0], 2) ** 2
        bound = _sparse.operator_for(tensor(atoms)).squared_norm_bound(size)
        assert 0.9999 < array(bound) / exact < slack


def test_the_norm_bound_for_any_size_is_close():
    # A box of 3×4 ones multiplies a constant by 12.
    bound = array(_sparse.Convolution(ops.ones((1, 3, 4, 1))).squared_norm_bound())
    assert 144 <= bound < 144 * 1.06


def test_a_step_traces_with_unknown_sizes():
    class Step(keras.layers.Layer):
        def call(self, x):
            fit = _sparse.LeastSquares(
                _sparse.Convolution(tensor(normal(3, 3, 4, 1)), "full", 2), x
            )
            codes = _sparse.proximal_step(None, fit, _sparse.L1(1.0), 0.1)
            return fit.residual(_sparse.proximal_step(codes, fit, _sparse.L1(1.0), 0.1))

        def compute_output_shape(self, shape):
            return shape

    model = keras.Sequential([keras.Input((None, None, 1)), Step()])
    for shape in [(1, 7, 8, 1), (2, 10, 5, 1)]:
        x = normal(*shape)
        assert_allclose(model.predict_on_batch(x), array(Step()(x)), atol=1e-5)


def groups():
    return _sparse.GroupL2(tensor([0.5, 2.0]), tensor(np.eye(2, dtype="float32")[[0, 1, 0, 1]]))


@pytest.mark.parametrize(
    ("make", "value", "lowest"),
    [
        (lambda: _sparse.L1(tensor([1.0, 0.0, 2.0, 0.5])), 11, -np.inf),
        (groups, 2.5, -np.inf),
        (lambda: _sparse.NonNegative(groups()), 2.5, 0),
        (lambda: _sparse.Ridge(_sparse.NonNegative(_sparse.L1(1.0)), 0.2), 12, 0),
        (lambda: _sparse.Ridge(groups(), 0.2), 7.5, -np.inf),
    ],
)
def test_a_proximal_map_minimises_its_objective(make, value, lowest):
    penalty, values = make(), normal(200, 4)
    assert_allclose(array(penalty.value(tensor([[3.0, 0.0, 4.0, 0.0]]))), [value], 1e-6)

    def objective(codes):
        return np.square(codes - values).sum(1) / 2 + 0.7 * array(penalty.value(tensor(codes)))

    best = array(penalty.prox(tensor(values), 0.7))
    assert best.min() >= lowest
    assert (best == 0).any()
    for seed in range(1, 9):
        nearby = (best + 0.02 * normal(200, 4, seed=seed)).clip(lowest)
        assert (objective(best) <= objective(nearby) + 1e-6).all()
