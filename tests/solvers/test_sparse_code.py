import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from support import array, normal, tensorflow_only

from keras_contrast._ops import synthesis
from keras_contrast.solvers import ConvergenceWarning, _iterations, decode, sparse_code

every_method = pytest.mark.parametrize("method", ["admm", "fista", "ista"])
X, ATOMS = normal(6, 12), normal(20, 12, seed=1) * np.exp(normal(20, 1, seed=2))


def assert_optimal(result, x, atoms, l1, tolerance, mask=None):
    x, codes = x.reshape(len(x), -1).astype("float64"), result.codes.reshape(len(x), -1)
    mask = np.ones(x.shape) if mask is None else mask.reshape(x.shape)
    reached = np.square((x - codes @ atoms) * mask).sum(1) + l1 * np.abs(codes).sum(1)
    best = sum(
        reference.lasso_minimum(row, atoms, l1, seen) for row, seen in zip(x, mask, strict=True)
    )
    assert result.converged
    assert_allclose(result.objective, reached, 1e-4, 1e-6)
    assert reached.sum() / best - 1 < 1.5 * tolerance


@every_method
@pytest.mark.parametrize("tolerance", [1e-2, 1e-4])
@pytest.mark.parametrize("masked", [False, True])
def test_tolerance_bounds_the_excess(method, tolerance, masked):
    mask = normal(*X.shape, seed=3) > -0.5 if masked else None
    x = np.where(mask, X, np.nan) if masked else X
    result = sparse_code(
        x, ATOMS, 0.7, method=method, tolerance=tolerance, mask=mask, max_iterations=5000
    )
    assert_optimal(result, X, ATOMS, 0.7, tolerance, mask)


@pytest.mark.parametrize(
    ("method", "masked"), [("admm", False), ("admm", True), ("fista", True), ("ista", False)]
)
def test_images(method, masked):
    x, atoms = normal(2, 7, 6, 2), normal(3, 3, 4, 2, seed=1)
    mask = normal(*x.shape, seed=3) > -0.5 if masked else None
    result = sparse_code(x, atoms, 1.5, method=method, mask=mask)
    matrix = reference.synthesis_matrix(atoms, 7, 6)
    assert result.codes.shape == (2, 5, 3, 3)
    assert_optimal(result, x, matrix, 1.5, 1e-4, mask)
    assert_allclose(
        decode(result.codes, atoms).reshape(2, -1), result.codes.reshape(2, -1) @ matrix, atol=1e-5
    )


@given(st.integers(0, 999), st.floats(-2, 0.5), st.floats(-3, 3))
def test_any_penalty_at_any_scale(seed, log_l1, log_scale):
    x, atoms = normal(6, 12, seed=seed), normal(20, 12, seed=seed + 1) + 0.5
    scale, l1 = 10**log_scale, 10**log_l1
    result = sparse_code(x * scale, atoms, l1 * scale, max_iterations=5000)
    result = result._replace(codes=result.codes / scale, objective=result.objective / scale**2)
    assert_optimal(result, x, atoms, l1, 1e-4)


@every_method
def test_a_known_answer(method):
    assert sparse_code([[1]], [[10]], 2, method=method).codes.item() == pytest.approx(0.09, 1e-3)


def test_no_penalty_is_least_squares():
    result = sparse_code(X, ATOMS[:5], 0)
    assert result.converged
    assert_allclose(result.codes, X @ np.linalg.pinv(ATOMS[:5]), atol=1e-2)


@every_method
def test_degenerate_problems(method):
    atoms, x = ATOMS.copy(), X.copy()
    atoms[0], atoms[1], x[0] = 0, atoms[2], 0
    result = sparse_code(x, atoms, 1.0, method=method)
    assert_optimal(result, x, atoms, 1.0, 1e-4)
    assert not result.codes[:, 0].any()
    for nothing in (
        sparse_code(x, atoms, 1e9, method=method),
        sparse_code(x, 0 * atoms, 1, method=method),
    ):
        assert nothing.converged
        assert not nothing.codes.any()
    assert sparse_code(x[:0], atoms, 1).codes.shape == (0, 20)


@pytest.mark.parametrize("method", ["admm", "fista"])
@pytest.mark.parametrize("mask", [None, normal(*X.shape, seed=3) > -0.5])
def test_a_warm_start_saves_work(method, mask):
    cold = sparse_code(X, ATOMS, 0.1, method=method, tolerance=1e-6, mask=mask, max_iterations=9999)
    warm = sparse_code(X, ATOMS, 0.1, method=method, initial_codes=cold.codes, mask=mask)
    assert warm.iterations <= 30 < cold.iterations
    assert_allclose(warm.objective, cold.objective, 1e-4)


def test_reports_when_it_gives_up():
    with pytest.warns(ConvergenceWarning, match="max_iterations"):
        result = sparse_code(X, ATOMS, 0.01, method="ista", max_iterations=7)
    assert (result.converged, result.iterations) == (False, 7)


def test_pieces_join_up():
    x = normal(5000, 8)
    codes = sparse_code(x, np.eye(256, 8), 1.0, tolerance=1e-6).codes
    assert_allclose(codes[:, :8], np.sign(x) * np.maximum(np.abs(x) - 0.5, 0), atol=2e-3)


@tensorflow_only
def test_other_values_and_row_counts_reuse_the_compiled_code():
    sparse_code(X, ATOMS, 1.0)
    traces = _iterations.admm.experimental_get_tracing_count()
    sparse_code(normal(17, 12), 2 * ATOMS, 0.3, tolerance=1e-3)
    assert _iterations.admm.experimental_get_tracing_count() == traces


@given(st.integers(0, 999))
def test_step_bounds_are_above_the_norm_and_close(seed):
    matrix, atoms = normal(9, 14, seed=seed), normal(3, 3, 2, 2, seed=seed)
    ratio = array(synthesis.squared_norm_bound(matrix)) / np.linalg.norm(matrix, 2) ** 2
    assert 0.9999 < ratio < 1.05
    exact = np.linalg.norm(reference.synthesis_matrix(atoms, 9, 8), 2) ** 2
    assert 0.9999 < array(synthesis.convolution_norm_bound(atoms, 9, 8)) / exact < 1.3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"l1": -1}, "l1=-1"),
        ({"method": "lars"}, "method='lars'"),
        ({"x": X[:, :5]}, r"x.shape=\(6, 5\)"),
        ({"x": X * np.nan}, "`x` must be finite"),
        ({"mask": np.ones((2, 2))}, "mask.shape"),
        ({"initial_codes": np.ones((6, 3))}, "initial_codes.shape"),
        ({"x": normal(1, 3, 3, 1), "dictionary": normal(2, 4, 4, 1)}, "no larger than the images"),
    ],
)
def test_bad_arguments(change, message):
    with pytest.raises(ValueError, match=message):
        sparse_code(**{"x": X, "dictionary": ATOMS, "l1": 1.0, **change})
